"""One module per label format. Each can `read` a data set, `rewrite` its files with edits, and `write` any other."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

from fairset.data.files import suffix, walk
from fairset.data.formats import coco, common, kitti, voc, yolo
from fairset.data.schema import Dataset
from fairset.data.source import Source
from fairset.errors import InputError

FORMATS: dict[str, ModuleType] = {"coco": coco, "yolo": yolo, "voc": voc, "kitti": kitti}
FILES_TRIED = 200
VOC_ROOT = re.compile(rb"<annotation[\s>]")
LINES = {
    "yolo": re.compile(rb"^(\xef\xbb\xbf|\xff\xfe)?[ \t]*\d[\d.]*([ \t,;]+-?[\d.][\d.e-]*){4}", re.M),
    "kitti": re.compile(rb"^[^\d\n:]{1,60}[^\s:]*([ \t]+-?\d[\d.e+-]*){14,15}\s*$", re.M),
}


def _openings(source: Source, files: list[str]) -> Iterator[bytes]:
    return common.openings(source, files[:: len(files) // FILES_TRIED + 1], 4096)


def recognise(source: Source, files: list[str]) -> str | None:
    """By content, because a folder of plain images may hold XML and text files too."""
    if not source.is_folder:
        return {".json": "coco", ".yaml": "yolo", ".yml": "yolo"}.get(suffix(source.path.name))
    if coco.label_files(source, files):
        return "coco"
    if "data.yaml" in files:
        return "yolo"
    if any(VOC_ROOT.search(text) for text in _openings(source, [file for file in files if suffix(file) == ".xml"])):
        return "voc"
    texts = _openings(source, common.text_label_files(files))
    votes = Counter(format for text in texts for format, line in LINES.items() if line.search(text))
    return max(votes, key=votes.__getitem__, default=None)


def locate(source: Source) -> tuple[Source, list[str]]:
    """The source with absolute paths, and its files."""
    for path in filter(None, (source.path, source.images)):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
    source = replace(source, path=source.path.absolute(), images=source.images and source.images.absolute())
    return source, walk(source.root) if source.is_folder or recognise(source, []) == "yolo" else []


def read_dataset(source: Source) -> Dataset:
    source, files = locate(source)
    if not (format := recognise(source, files)):
        raise InputError(
            f"{source.path} is in no format that Fairset knows. "
            "Give a COCO JSON file, or a folder of COCO, YOLO, VOC or KITTI labels."
        )
    return FORMATS[format].read(source, files)
