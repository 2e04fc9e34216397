"""Tells from a table's header which column holds what."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fairset.data.box_styles import BOX_FORMATS
from fairset.data.sheets import column_key

# Names as `column_key` gives them, the surest first.
NAMES = {
    "image": "filename imagename imagepath filepath imagefile image imgname imgpath img file path imageid frame",
    "class": "class classname label labelname category categoryname name classid categoryid labelid classes labels",
    "width": "imagewidth imgwidth imgw width",
    "height": "imageheight imgheight imgh height",
    "split": "split subset set",
    "ignore": "ignore iscrowd crowd difficult isgroupof",
    "id": "annotationid bboxid boxid id",
}
# The columns of a box, and what they may mean.
BOXES = {
    **dict.fromkeys(("xmin ymin xmax ymax", "x1 y1 x2 y2", "left top right bottom", "xtl ytl xbr ybr"), ("xyxy",)),
    **dict.fromkeys(("minx miny maxx maxy", "x0 y0 x1 y1", "bboxx1 bboxy1 bboxx2 bboxy2"), ("xyxy",)),
    **{
        f"{start} {size}": formats
        for start, formats in {
            **dict.fromkeys(("xmin ymin", "left top", "bboxx bboxy", "x1 y1"), ("xywh",)),
            **dict.fromkeys(("xcenter ycenter", "centerx centery", "cx cy", "xc yc"), ("cxcywh",)),
            "x y": ("xywh", "cxcywh"),
        }.items()
        for size in ("w h", "bboxwidth bboxheight", "bboxw bboxh", "boxwidth boxheight", "width height")
    },
    **dict.fromkeys(("bbox", "box", "bboxes", "boxes"), BOX_FORMATS),
}


def first_of(header: Sequence[str], names: Iterable[str], taken: Iterable[int] = ()) -> int | None:
    places = {column_key(name): place for place, name in reversed(list(enumerate(header))) if place not in taken}
    return next((places[key] for key in map(column_key, names) if key in places), None)


def box_columns(header: Sequence[str], mapping: Mapping[str, str]) -> tuple[list[int], Sequence[str]] | None:
    """The one or four columns of a box, and the formats that it may be in."""
    options = [(names.split(), formats) for names, formats in BOXES.items()]
    if "box" in mapping:
        named = mapping["box"].split(",")
        options = [(named, BOXES.get(" ".join(map(column_key, named)), BOX_FORMATS))]
    keys = list(map(column_key, header))
    for names, formats in options:
        if all(column_key(name) in keys for name in names):
            return [keys.index(column_key(name)) for name in names], formats
    return None


@dataclass(frozen=True)
class Columns:
    header: list[str]
    box: list[int]
    box_formats: Sequence[str]
    roles: dict[str, int]  # By the keys of NAMES.

    @classmethod
    def of(cls, header: list[str], mapping: Mapping[str, str]) -> "Columns | None":
        """None unless there is a column of images and a box."""
        if not (box := box_columns(header, mapping)):
            return None
        roles: dict[str, int] = {}
        for role in sorted(NAMES, key=lambda role: role not in mapping):
            names = [mapping[role]] if role in mapping else NAMES[role].split()
            if (place := first_of(header, filter(None, names), [*box[0], *roles.values()])) is not None:
                roles[role] = place
        return cls(header, *box, roles) if "image" in roles else None

    @property
    def others(self) -> list[int]:
        used = {*self.box, *self.roles.values()}
        # pandas leaves its index in a column without a name.
        named = (n for n, name in enumerate(self.header) if name.strip() and not name.startswith(("Unnamed:", "__")))
        return [place for place in named if place not in used]
