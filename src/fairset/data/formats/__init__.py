"""One module per label format. Each can `read` a data set, `rewrite` its files with edits, and `write` any other."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

from fairset.data.builder import Builder
from fairset.data.files import suffix, walk
from fairset.data.formats import bdd, coco, common, cvat, huggingface, kitti, mapped_json, table, voc, yolo
from fairset.data.json_files import no_collections
from fairset.data.schema import Dataset
from fairset.data.source import Source
from fairset.errors import InputError

FORMATS: dict[str, ModuleType] = {
    "coco": coco,
    "yolo": yolo,
    "voc": voc,
    "kitti": kitti,
    "bdd": bdd,
    "cvat": cvat,
    "json": mapped_json,
    "table": table,
    "huggingface": huggingface,
}
FILES_TRIED = 200
KNOWN = "Give COCO, YOLO, VOC, KITTI, BDD100K or CVAT labels, a table of boxes, or Hugging Face's Parquet."
XML_ROOTS = {"voc": re.compile(rb"<annotation[\s>]"), "cvat": cvat.OPENING}
LINES = {
    "yolo": re.compile(rb"^(\xef\xbb\xbf|\xff\xfe)?[ \t]*\d[\d.]*([ \t,;]+-?[\d.][\d.e-]*){4}", re.M),
    "kitti": re.compile(rb"^[^\n:]{0,60}[^\s:]*[^\d\s:.-][^\s:]*([ \t]+-?\d[\d.,e+-]*){14,15}\s*$", re.M),
}


def _sample(source: Source, files: list[str]) -> Iterator[bytes]:
    openings = common.openings(source, files[:: len(files) // FILES_TRIED + 1], 4096)
    return (text.replace(b"\r", b"\n") for text in openings)


def _voted(openings: Iterator[bytes], patterns: dict[str, re.Pattern[bytes]]) -> str | None:
    votes = Counter(format for text in openings for format, pattern in patterns.items() if pattern.search(text))
    return max(votes, key=votes.__getitem__, default=None)


def _json_format(source: Source, files: list[str]) -> str | None:
    if mapped_json.fits(source, files):
        return "json"
    sample = common.with_suffixes(source, files, ".json")
    sample = sample[:: len(sample) // FILES_TRIED + 1]
    if bdd.label_files(source, sample):
        return "bdd"
    return "coco" if coco.label_files(source, sample) else None


def recognise(source: Source, files: list[str]) -> str | None:
    """By content, because a folder of plain images may hold JSON, XML and text files too."""
    if not source.is_folder and suffix(source.path.name) in (".yaml", ".yml"):
        return "yolo"
    if format := _json_format(source, files):
        return format
    if "data.yaml" in files:
        return "yolo"
    if format := _voted(_sample(source, common.with_suffixes(source, files, ".xml")), XML_ROOTS):
        return format if source.is_folder or format == "cvat" else None
    texts = common.text_label_files(files)
    if format := _voted(_sample(source, texts), LINES):
        # With numbers for classes, KITTI's lines look like YOLO's polygons.
        return "kitti" if any("label_2/" in file for file in texts) else format
    return next((name for name in ("huggingface", "table") if FORMATS[name].label_files(source, files)), None)


def locate(source: Source) -> tuple[Source, list[str]]:
    """The source with absolute paths, and its files."""
    for path in filter(None, (source.path, source.images)):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
    source = replace(source, path=source.path.absolute(), images=source.images and source.images.absolute())
    return source, walk(source.root) if source.is_folder or suffix(source.path.name) in (".yaml", ".yml") else []


def read_as(format: str, source: Source, files: list[str]) -> Dataset:
    builder = Builder(source, format)
    try:
        with no_collections():
            others = FORMATS[format].read(builder, files)
            builder.map_classes()
            return builder.build(others)
    except UnicodeEncodeError as error:
        raise InputError(f"{source.path} holds text that is not valid Unicode: {error.object[:60]!a}.") from error
    except MemoryError as error:
        raise InputError(f"The labels of {source.path} do not fit in memory. Read a part of them.") from error


def remedy(source: Source, files: list[str]) -> str | None:
    """How to have the files read that may be labels in no known format."""
    if found := common.with_suffixes(source, files, ".json"):
        return mapped_json.remedy(source, found[0])
    if found := common.with_suffixes(source, files, *table.SUFFIXES):
        return table.remedy(source, found[0])
    return None


def read_dataset(source: Source) -> Dataset:
    source, files = locate(source)
    if not (format := recognise(source, files)):
        raise InputError(f"{source.path} is in no format that Fairset knows. {remedy(source, files) or KNOWN}")
    return read_as(format, source, files)
