"""Small data sets in every format, spelt out as the tools that make them do."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from helpers import coco, encoded, kitti, photo, voc

from fairset.data.formats import read_dataset
from fairset.jobs.settings.reading import ReadSettings

EXAMPLES = Path(__file__).parents[1] / "examples"
SIZE = (100, 50)
CAR, BUS = ("car", 10, 10, 30, 40), ("bus", 60, 5, 90, 25)
PICTURE = encoded(photo(0, SIZE))


def load(path, **options):
    return read_dataset(ReadSettings.checked(dataset=path, **options).source())


def parquet(table, group=2):
    pq.write_table(table, buffer := pa.BufferOutputStream(), row_group_size=group)
    return buffer.getvalue().to_pybytes()


def bdd_label(name, x1, y1, x2, y2, **more):
    return {"id": "0", "category": name, "box2d": {"x1": x1, "y1": y1, "x2": x2, "y2": y2}} | more


def cvat_box(name, x1, y1, x2, y2, more="", inner=""):
    return f'<box label="{name}" occluded="0" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}" {more}>{inner}</box>'


def cvat(body, meta="<task><labels><label><name>car</name></label><label><name>bus</name></label></labels></task>"):
    return f"<annotations>\n<version>1.1</version>\n<meta>{meta}</meta>\n{body}\n</annotations>\n"


def huggingface(rows, names=("car", "bus")):
    objects = {"feature": {"category": {"names": list(names), "_type": "ClassLabel"}}, "_type": "Sequence"}
    about = {"info": {"features": {"image": {"_type": "Image"}, "objects": objects}}}
    return parquet(pa.Table.from_pylist(rows).replace_schema_metadata({"huggingface": json.dumps(about)}))


def sample(format, labels, name="a.jpg", size=SIZE, picture=PICTURE):
    """The files of a set with one image, as it is declared. Labels are (class, x1, y1, x2, y2)."""
    width, height = size
    classes = list(dict.fromkeys(["car", "bus", *(label[0] for label in labels)]))
    xywh = [(classes.index(c), x1, y1, x2 - x1, y2 - y1) for c, x1, y1, x2, y2 in labels]
    stem, declared = Path(name).stem, {"width": width, "height": height}
    if format == "huggingface":
        objects = {"bbox": [box for _, *box in xywh], "category": [c for c, *_ in xywh]}
        row = {"image": {"bytes": picture, "path": f"images/{name}"}, "objects": objects} | declared
        return {"data/images.parquet": huggingface([row], classes)}
    header = ["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"]
    rows = [[f"images/{name}", *size, *label] for label in labels]
    files = {
        "coco": {
            "labels.json": coco(
                [{"file_name": f"images/{name}"} | declared], [(1, c + 1, b) for c, *b in xywh], classes
            )
        },
        "yolo": {
            "data.yaml": f"names: [{', '.join(classes)}]\n",
            f"labels/{stem}.txt": "".join(
                f"{c} {(x + w / 2) / 100} {(y + h / 2) / 50} {w / 100} {h / 50}\n" for c, x, y, w, h in xywh
            ),
        },
        "voc": {f"annotations/{stem}.xml": voc(*labels, size=size)},
        "kitti": {f"labels/{stem}.txt": "".join(kitti(*label) for label in labels)},
        "bdd": {
            "det.json": [{"name": f"images/{name}", "size": declared, "labels": [bdd_label(*one) for one in labels]}]
        },
        "cvat": {
            "annotations.xml": cvat(
                f'<image id="0" name="images/{name}" width="{width}" height="{height}">'
                + "".join(cvat_box(*label) for label in labels)
                + "</image>"
            )
        },
        "json": {
            f"labels/{stem}.json": {
                "image": {"filename": name, "imsize": list(size)},
                "annotation": [{"class": c, "box": box} for c, *box in labels],
            }
        },
        "table": {"labels.csv": "".join(",".join(map(str, row)) + "\n" for row in (header, *rows))},
        "parquet table": {
            "labels.parquet": parquet(pa.Table.from_pylist([dict(zip(header, row, strict=True)) for row in rows]))
        },
    }[format]
    return files | {f"images/{name}": picture}


def options(format):
    mappings = {"json": EXAMPLES / "aihub_traffic_lights.yaml", "huggingface": "box_format: xywh"}
    return {"field_map": mappings[format]} if format in mappings else {}


TEXT_FORMATS = ["coco", "yolo", "voc", "kitti", "bdd", "cvat", "json", "table"]
ALL_FORMATS = [*TEXT_FORMATS, "parquet table", "huggingface"]
WITH_SIZES = [format for format in ALL_FORMATS if format not in ("yolo", "kitti")]
