"""Pascal VOC: an XML file per image. Edges are taken as they stand, as labelling tools write them."""

from collections.abc import Iterable
from operator import itemgetter
from pathlib import PurePosixPath
from typing import Any

from lxml import etree
from lxml.builder import E

from fairset.data.box_styles import decimals
from fairset.data.builder import Builder
from fairset.data.class_map import class_name
from fairset.data.fields import scalars
from fairset.data.files import suffix, with_suffix
from fairset.data.formats import common
from fairset.data.formats.common import Edits, Files, Layout
from fairset.data.schema import Dataset
from fairset.data.xml_files import dump_xml, parse_xml, text_of

TAGS = ("xmin", "ymin", "xmax", "ymax")
EDGES_OF = itemgetter(*TAGS)
IMAGE_TAGS = frozenset({"filename", "path", "segmented"})
KNOWN = frozenset({"name", "bndbox", "difficult"})
ANNOTATION = """<annotation>
  <filename>{}</filename>
  <size><width>{}</width><height>{}</height><depth>3</depth></size>
{}</annotation>
"""
OBJECT = """  <object>
    <name>{}</name>
    <difficult>{:d}</difficult>
    <bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>
  </object>
"""


def _parse(content: bytes, name: str, encoding: str) -> etree._Element:
    return parse_xml(content, name, encoding, "annotation")


def read(builder: Builder, files: list[str]) -> list[str]:
    layout = Layout(builder, files)
    layout.pair_all(
        [file for file in files if suffix(file) == ".xml"], lambda *file: text_of(_parse(*file), "filename")
    )
    for row, root in layout.contents(layout.add_images(), _parse):
        _read_file(builder, row, root)
    builder.sort_classes()
    return layout.files


def _texts(element: Iterable[etree._Element]) -> dict[Any, str]:
    """By tag. One pass over the children takes a fraction of the time of a search for each."""
    return {child.tag: child.text or "" for child in element}


def _read_object(builder: Builder, row: int, position: int, element: etree._Element) -> None:
    children = {child.tag: child for child in element}
    try:
        name = class_name(children["name"].text or "")
        box = decimals(EDGES_OF(_texts(children["bndbox"])))
        if not name:
            raise KeyError("name")
    except (KeyError, ValueError) as error:
        cause = f"it has no <{error.args[0]}>" if isinstance(error, KeyError) else f"in <bndbox>, {error}"
        builder.skip_label(row, f"object {position + 1}", cause)
        return
    difficult = "difficult" in children and common.is_set(children["difficult"].text)
    builder.add_label(row, str(position + 1), position, builder.class_of(name), box, difficult, "polygon" in children)
    if not KNOWN.issuperset(children):
        builder.extras.update([f"<{tag}>" for tag in children.keys() - KNOWN if isinstance(tag, str)])


def _read_file(builder: Builder, row: int, root: etree._Element) -> None:
    entry, objects, size = builder.entries[row], [], {}
    fields: dict[str, Any] = {}
    for child in root.iterchildren(etree.Element):
        if (tag := str(child.tag)) == "object":
            objects.append(child)
        elif tag == "size":
            size = _texts(child)
        elif not len(child):
            fields[tag] = child.text
        elif tag in ("source", "owner"):
            fields[tag] = _texts(child.iterchildren(etree.Element))
        elif any(str(inner.tag).lower().endswith("xmin") for inner in child.iter()):
            cause = f"it has a box in <{tag}>, and VOC has each in an <object> of the <annotation>"
            builder.skip_image(entry, str(entry.source), "malformed label file", cause)
            return
    builder.declare_size(entry, size.get("width"), size.get("height"))
    entry.fields = scalars(fields, IMAGE_TAGS)
    for position, element in enumerate(objects):
        _read_object(builder, row, position, element)


def _text(text: str) -> str:
    """Escaped by lxml, which also refuses characters that XML can't hold."""
    return etree.tostring(E.a(text), encoding="unicode").removeprefix("<a>").removesuffix("</a>")


def _annotation(name: str, width: int, height: int, objects: str = "") -> bytes:
    return ANNOTATION.format(_text(name), width, height, objects).encode()


def _whole_pixels(xyxy: tuple[float, ...]) -> list[str]:
    """Many VOC readers take integers only."""
    x1, y1, x2, y2 = map(round, xyxy)
    return [str(edge) for edge in (x1, y1, max(x2, x1 + 1), max(y2, y1 + 1))]


def rewrite(dataset: Dataset, edits: Edits, dropped: set[int]) -> Files:
    files, new_file = (
        common.without_dropped(dataset, common.image_lists(dataset), dropped),
        common.beside(dataset, ".xml"),
    )
    for row, changes, file, original in common.originals(dataset, edits):
        place = dataset.table["place"][row].as_py()
        root = (
            _parse(original, file, dataset.source.encoding)
            if file
            else etree.fromstring(_annotation(PurePosixPath(place).name, *dataset.sizes[row]))
        )
        elements = root.findall("object")
        for edit in changes:
            if edit.position is None:
                root.append(element := etree.fromstring(OBJECT.format("", 0, *[""] * 4)))
                element.find("name").addnext(E.truncated("0"))  # type: ignore[union-attr]
                element.find("name").addnext(E.pose("Unspecified"))  # type: ignore[union-attr]
            else:
                element = elements[edit.position]
            if edit.deletes:
                root.remove(element)
            values = {} if edit.label is None else {"name": dataset.classes[edit.label]}
            if edit.xyxy:
                values |= dict(zip((f"bndbox/{tag}" for tag in TAGS), _whole_pixels(edit.xyxy), strict=True))
            for path, value in values.items():
                element.findall(path)[0].text = value
        files[file or new_file(place)] = dump_xml(root, dataset.source.encoding)
    return files


def write(dataset: Dataset) -> tuple[Files, list[str]]:
    names, classes = common.flat_names(dataset), list(map(_text, dataset.classes))
    files = common.write_split_lists(dataset, names, "ImageSets/Main")
    for name, (image, labels) in zip(names, common.labelled(dataset), strict=True):
        objects = "".join(
            OBJECT.format(classes[label], ignore, *[common.number(edge, 4) for edge in xyxy])
            for label, xyxy, ignore in labels
        )
        files[f"Annotations/{with_suffix(name, '.xml')}"] = _annotation(name, image["width"], image["height"], objects)
    return files, [f"JPEGImages/{name}" for name in names]
