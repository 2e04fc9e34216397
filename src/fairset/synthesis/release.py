"""Writes the folder that may be shared, from what a run has stored."""

import hashlib
import json
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa

from fairset.data import export, storage
from fairset.data.builder import Builder, Entry
from fairset.data.collections import image_bytes
from fairset.data.formats import FORMATS
from fairset.data.images import UnreadableImage, decode, probe
from fairset.data.schema import EDGES, Labels
from fairset.data.source import Source
from fairset.errors import InputError
from fairset.synthesis import pictures

NOTICE = "Every image in this set is synthetic: a model generated it."


def box_table(labels: Labels, names: list[str], classes: list[str]) -> pa.Table:
    """A run's `boxes.parquet`. `names` has each label's image."""
    edges = dict(zip(EDGES, labels.xyxy.T.astype(float).round(3), strict=True))
    columns = {"image": pa.array(names, pa.string()), "label": pa.array(classes, pa.string()).take(labels.label)}
    return pa.table(columns | edges | {"ignore": labels.ignore}, metadata={"classes": json.dumps(classes)})


def _checked_content(image: dict[str, Any]) -> bytes:
    try:
        content = image_bytes(image["path"], image["position"])
    except UnreadableImage as error:
        raise InputError(f"{image['path']} can't be read, so nothing was released: {error}.") from None
    if hashlib.sha256(content).hexdigest() != image["sha256"]:
        raise InputError(
            f"{image['image']} has changed since it was checked, so nothing was released. Start a new run."
        )
    return content


def _label_files(
    run: Path, images: list[dict[str, Any]], places: list[str], format: str
) -> tuple[dict[str, bytes], list[str]]:
    boxes, builder = storage.read_table(run / "boxes.parquet"), Builder(Source(run), format)
    for name in json.loads(boxes.schema.metadata[b"classes"]):
        builder.class_of(name)
    rows = {}
    for image, place in zip(images, places, strict=True):
        width, height, _ = probe(_checked_content(image))
        rows[image["image"]] = builder.add_image(Entry(place, None, place, width=width, height=height))
    for box in boxes.to_pylist():
        if box["image"] in rows:
            edges = [box[edge] for edge in EDGES]
            builder.add_label(rows[box["image"]], "", 0, builder.class_of(box["label"]), edges, box["ignore"])
    files, places = FORMATS[format].write(builder.build([]))
    if format == "coco":
        marked = json.loads(files["labels.json"]) | {"info": {"description": NOTICE, "synthetic": True}}
        files["labels.json"] = json.dumps(marked).encode()
    return files, places


def write_release(
    run: Path, out: Path, exclude: Collection[str] = (), moved: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The accepted images but those named in `exclude`. Returns each one's path in the release.

    `moved` gives the new paths of images that no longer lie where they were checked.
    """
    header = json.loads((run / "run.json").read_bytes())
    rows = storage.read_table(run / "images.parquet", columns=["image", "accepted", "path", "position", "sha256"])
    images = [image for image in rows.to_pylist() if image["accepted"] and image["image"] not in exclude]
    if header["command"] == "synth":  # They lie in the run, wherever that has gone.
        images = [image | {"path": str(run / image["image"])} for image in images]
    images = [image | {"path": (moved or {}).get(image["image"], image["path"])} for image in images]
    files, places = dict[str, bytes](), [f"images/synthetic_{number:06d}.png" for number in range(len(images))]
    if (run / "boxes.parquet").exists():
        files, places = _label_files(run, images, places, header["settings"]["format"])
    with storage.new_folder(out) as folder, ThreadPoolExecutor() as pool:

        def write(image: dict[str, Any], place: str) -> None:
            pictures.save(decode(_checked_content(image)), folder / place, synthetic=True)

        export.fill(folder, files | {"README.txt": f"{NOTICE}\n".encode()})
        list(pool.map(write, images, places))
    return {image["image"]: place for image, place in zip(images, places, strict=True)}
