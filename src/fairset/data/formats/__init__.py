"""One module per label format. Each can `read` a data set, `rewrite` its files with edits, and `write` any other."""

from dataclasses import replace
from itertools import islice
from types import ModuleType

from fairset.data.files import suffix, walk
from fairset.data.formats import coco, common, kitti, voc, yolo
from fairset.data.schema import Dataset
from fairset.data.source import Source
from fairset.errors import InputError

FORMATS: dict[str, ModuleType] = {"coco": coco, "yolo": yolo, "voc": voc, "kitti": kitti}
FILES_TRIED = 200


def _text_format(source: Source, files: list[str]) -> str | None:
    """KITTI's lines start with a name, YOLO's with a number."""
    votes = {"yolo": 0, "kitti": 0}
    label_files = common.text_label_files(files)
    for file in islice(label_files, 0, None, len(label_files) // FILES_TRIED + 1):
        with (source.root / file).open("rb") as stream:
            fields = stream.read(4096).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \r\n").split(b"\n")[0].split()
        if fields and fields[0][:1].isdigit():
            votes["yolo"] += 1
        elif len(fields) >= kitti.FIELDS:
            votes["kitti"] += 1
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def recognise(source: Source, files: list[str]) -> str | None:
    if source.path.is_file():
        return {".json": "coco", ".yaml": "yolo", ".yml": "yolo"}.get(suffix(source.path.name))
    if coco.label_files(source, files):
        return "coco"
    if "data.yaml" in files:
        return "yolo"
    if any(suffix(file) == ".xml" for file in files):
        return "voc"
    return _text_format(source, files)


def locate(source: Source) -> tuple[Source, list[str]]:
    """The source with absolute paths, and its files."""
    for path in filter(None, (source.path, source.images)):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
    source = replace(source, path=source.path.absolute(), images=source.images and source.images.absolute())
    return source, walk(source.root) if source.path.is_dir() or recognise(source, []) == "yolo" else []


def read_dataset(source: Source) -> Dataset:
    source, files = locate(source)
    if not (format := recognise(source, files)):
        raise InputError(
            f"{source.path} is in no format that Fairset knows. "
            "Give a COCO JSON file, or a folder of COCO, YOLO, VOC or KITTI labels."
        )
    return FORMATS[format].read(source, files)
