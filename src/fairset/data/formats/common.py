"""What the formats have in common, above all those with one label file for each image."""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import numpy as np

from fairset.data import access
from fairset.data.builder import MAX_BOXES_PER_IMAGE, Builder
from fairset.data.files import (
    Finder,
    Parser,
    decoded,
    is_image,
    read_each,
    read_label_bytes,
    read_lines,
    read_text,
    split_in,
    split_of,
    stem_key,
    suffix,
    walk,
    with_suffix,
)
from fairset.data.schema import Dataset, Edit, Entry
from fairset.data.source import Source
from fairset.errors import InputError

T = TypeVar("T")
# Files to write, by their path in the new data set.
Files = dict[str, bytes]
# Large files come as functions that write them to the path that they are given.
Writers = dict[str, bytes | Callable[[Path], None]]
Edits = Mapping[int, Sequence[Edit]]
SPLIT_LIST = re.compile(r"(^|/)[a-z]+\.txt$", re.I)
NOT_LABELS = re.compile(
    r"(^|/)(imagesets/.*|(readme|licen[cs]e|notes|requirements|_?classes|labelmap|label_colors)(\.\w+)?\.txt)$", re.I
)


def number(value: float, digits: int = 2) -> str:
    return f"{value:.{digits}f}".rstrip("0").rstrip(".")


def per_image(dataset: Dataset, values: Iterable[T]) -> Iterator[list[T]]:
    """Values for all labels, as a list for each image."""
    rest = iter(values)
    return (list(islice(rest, count)) for count in np.bincount(dataset.labels.image, minlength=len(dataset)).tolist())


def labelled(dataset: Dataset) -> Iterator[tuple[dict[str, Any], list[tuple[int, list[float], bool]]]]:
    """Each image's row, and the class and box of each of its labels, and whether it is ignored."""
    labels = dataset.labels
    boxes = zip(labels.label.tolist(), labels.xyxy.tolist(), labels.ignore.tolist(), strict=True)
    return zip(dataset.table.drop_columns("labels").to_pylist(), per_image(dataset, boxes), strict=True)


def is_set(flag: Any) -> bool:
    return flag == 1 or (isinstance(flag, str) and flag.strip().lower() in ("1", "1.0", "true", "yes"))


def take_box_style(builder: Builder, formats: Sequence[str]) -> None:
    """The field mapping's word on boxes, or else the formats that the numbers must decide between."""
    mapping = builder.source.field_map
    builder.box_formats = [mapping["box_format"]] if "box_format" in mapping else formats
    builder.relative = mapping["units"] == "shares" if "units" in mapping else None


def with_suffixes(source: Source, files: list[str], *suffixes: str) -> list[str]:
    """Of a folder's files, or of the one file that was given."""
    return [file for file in (files if source.is_folder else [source.path.name]) if suffix(file) in suffixes]


def openings(source: Source, files: list[str], count: int = 1 << 16) -> Iterator[bytes]:
    """The first bytes of each file, in which patterns also match UTF-16."""

    def opening(file: str) -> bytes:
        try:
            return access.opening(source.root / file, count).replace(b"\0", b"")
        except OSError as error:
            raise InputError(f"{source.root / file} can't be read: {access.cause(error)}.") from error

    return access.each(opening, files, source.root)


def split_lists(files: list[str]) -> dict[str, str]:
    """Text files that list a split's images, and that split. VOC's lists for other tasks are left out."""
    names = {file: PurePosixPath(file) for file in files if SPLIT_LIST.search(file)}
    lists = {
        file: split_in([name.stem])
        for file, name in names.items()
        if name.parent.name.lower() in ("", "main", "imagesets")
    }
    return {file: split for file, split in lists.items() if split}


def text_label_files(files: list[str]) -> list[str]:
    lists = split_lists(files)
    return [file for file in files if suffix(file) == ".txt" and not NOT_LABELS.search(file) and file not in lists]


class Layout:
    """The images of a data set, paired with their label files."""

    def __init__(self, builder: Builder, files: list[str]) -> None:
        self.builder, self.source = builder, builder.source
        self.image_root = self.source.images or self.source.root
        self.images = [file for file in (walk(self.image_root) if self.source.images else files) if is_image(file)]
        self.finder = Finder(self.image_root, self.images)
        self.label_file: dict[str, str] = {}
        self.splits: dict[str, str] = {}
        self.files = files

    def pair(self, label_file: str, *other_names: str) -> str | None:
        """The image that a label file belongs to, found by the file's own name or else by one that it gives."""
        found = next(filter(None, map(self.finder.candidates, (label_file, *other_names))), [])
        if len(found) != 1:
            cause = f"it fits several images: {', '.join(found[:3])}" if found else "no image has its name"
            self.builder.skip(label_file, "missing image", cause)
        elif found[0] in self.label_file:
            self.builder.skip(label_file, "repeated image", f"{self.label_file[found[0]]} labels {found[0]} already")
        else:
            self.label_file[found[0]] = label_file
            return found[0]
        return None

    def pair_all(self, label_files: list[str], name_in: Parser[str]) -> None:
        """For label files that also name their image. Those whose own name finds one choose first."""
        unsure = []
        for file in label_files:
            if self.finder.find(file):
                self.pair(file)
            else:
                unsure.append(file)
        for file, given in zip(unsure, read_each(self.source, unsure, name_in), strict=True):
            given = "" if isinstance(given, InputError) else given
            self.pair(file, *([str(PurePosixPath(file).parent / given), given] if given else []))

    def text_label_files(self) -> list[str]:
        """An image may well be called train.jpg or notes.jpg."""
        usual = set(text_label_files(self.files))
        others = (file for file in self.files if file not in usual and suffix(file) == ".txt")
        folders = {file.rpartition("/")[0] for file in usual}
        return sorted(
            usual | {file for file in others if file.rpartition("/")[0] in folders and self.finder.find(file)}
        )

    def read_split_list(self, file: str, split: str) -> None:
        for line in read_lines(self.source.root / file, self.source.encoding):
            found = self.finder.candidates(line)
            found = [image for image in found if image in self.label_file] or found
            if len(found) == 1:
                self.splits[found[0]] = split

    def add_images(self) -> dict[str, int]:
        """Rows by label file. Images without one are background, unless their folder holds masks, plots or the like."""
        paired = set(self.label_file.values())
        for file, name in split_lists(self.files).items():
            if file not in paired:
                self.read_split_list(file, name)
        folders = {image.rpartition("/")[0] for image in (*self.label_file, *self.splits)}
        rows, used = {}, set()
        for image in self.images:
            folder = image.rpartition("/")[0]
            if folder not in folders and len(stem_key(image)) > image.count("/"):
                continue
            source = self.label_file.get(image)
            split = self.splits.get(image) or split_of(image) or split_of(source or "")
            place = f"images/{image}" if self.source.images and len(stem_key(image)) > image.count("/") else image
            row = self.builder.add_image(Entry(image, self.finder.path(image), place, source, split=split))
            used.add(image)
            if source:
                rows[source] = row
        if not rows and not self.label_file and not used:
            raise InputError(
                f"No image for the labels in {self.source.path} was found. Name their folder with --images."
            )
        self.files = [file for file in self.files if file not in used]
        return rows

    def contents(self, rows: dict[str, int], parse: Parser[T]) -> Iterator[tuple[int, T]]:
        """Image row and content of every label file that can be read."""
        for (file, row), content in zip(rows.items(), read_each(self.source, rows, parse), strict=True):
            if isinstance(content, InputError):
                self.builder.skip_image(self.builder.entries[row], file, "malformed label file", str(content))
            else:
                yield row, content

    def lines(self, rows: dict[str, int]) -> Iterator[tuple[int, int, list[str]]]:
        """Image row, line number and fields of every line in the label files."""
        for row, text in self.contents(rows, decoded):
            lines = text.splitlines()
            if (
                len(lines) > MAX_BOXES_PER_IMAGE
                and (count := sum(map(bool, map(str.strip, lines)))) > MAX_BOXES_PER_IMAGE
            ):
                self.builder.skip_crowded(self.builder.entries[row], count)
                continue
            for position, line in enumerate(lines):
                if (fields := line.split()) and not fields[0].startswith("#"):
                    yield row, position, fields


def encode_like(text: str, original: bytes, source: Source) -> bytes:
    return (codecs.BOM_UTF8 if original.startswith(codecs.BOM_UTF8) else b"") + text.encode(source.encoding)


def originals(dataset: Dataset, edits: Edits) -> Iterator[tuple[int, Sequence[Edit], str | None, bytes]]:
    """Each edited image's row and edits, and the name and content of its label file, if it has one."""
    sources, root = dataset.column("source"), dataset.source.root
    contents = access.each(lambda row: read_label_bytes(root / sources[row]) if sources[row] else b"", edits, root)
    for (row, changes), content in zip(edits.items(), contents, strict=True):
        yield row, changes, sources[row], content


def rewrite_lines(
    dataset: Dataset,
    edits: Edits,
    new_file: Callable[[str], str],
    edited: Callable[[list[str] | None, Edit], list[str]],
) -> Files:
    """Label files with one label a line. Lines without an edit keep every byte."""
    files = {}
    for row, changes, file, original in originals(dataset, edits):
        lines = original.decode(dataset.source.encoding).removeprefix("\ufeff").splitlines(keepends=True)
        ending = "\r\n" if b"\r\n" in original else "\n"
        for edit in changes:
            if edit.position is None:
                last = next((n for n in reversed(range(len(lines))) if lines[n]), None)
                if last is not None and not lines[last].endswith(("\n", "\r")):
                    lines[last] += ending
                lines.append(" ".join(edited(None, edit)) + ending)
            else:
                lines[edit.position] = (
                    "" if edit.deletes else " ".join(edited(lines[edit.position].split(), edit)) + ending
                )
        files[file or new_file(dataset.table["place"][row].as_py())] = encode_like(
            "".join(lines), original, dataset.source
        )
    return files


def beside(dataset: Dataset, ending: str) -> Callable[[str], str]:
    """Names a new label file for an image, in the folder where its neighbours have theirs."""
    pairs = zip(dataset.table["place"].to_pylist(), dataset.table["source"].to_pylist(), strict=True)
    folders = {PurePosixPath(place).parent: PurePosixPath(source).parent for place, source in pairs if source}

    def name(place: str) -> str:
        image = PurePosixPath(place)
        return str(folders.get(image.parent, image.parent) / (image.stem + ending))

    return name


def without_dropped(dataset: Dataset, lists: Iterable[str], dropped: set[int]) -> Files:
    """Lists of images, less the lines that name a dropped one."""
    if not dropped:
        return {}
    finder, gone = Finder(dataset.source.root, dataset.names), {dataset.names[row] for row in dropped}

    def is_gone(line: str) -> bool:
        # VOC's lists for one class put a flag behind the name.
        found = finder.candidates(line) or finder.candidates(re.sub(r"\s+-?[01]\s*$", "", line))
        return bool(found) and gone.issuperset(found)

    files = {}
    for file in lists:
        lines = read_text(dataset.source.root / file, dataset.source.encoding).splitlines(keepends=True)
        files[file] = "".join(line for line in lines if not is_gone(line)).encode(dataset.source.encoding)
    return files


def image_lists(dataset: Dataset) -> set[str]:
    return {
        *split_lists(dataset.files),
        *(f for f in dataset.files if "imagesets/" in f.lower() and suffix(f) == ".txt"),
    }


def flat_names(dataset: Dataset) -> list[str]:
    """File names for one folder: an image's own, or with its folders in front where two would share a label file."""
    places = dataset.table["place"].to_pylist()
    names, rows = [place.rpartition("/")[2] for place in places], defaultdict(list)
    for row, name in enumerate(names):
        rows[stem_key(name)].append(row)
    for row in (row for shared in rows.values() if len(shared) > 1 for row in shared):
        names[row] = with_suffix(places[row].replace("/", "_"), f"_{row}{PurePosixPath(places[row]).suffix}")
    return names


def write_split_lists(dataset: Dataset, names: list[str], folder: str) -> Files:
    lists = defaultdict(list)
    for name, split in zip(names, dataset.table["split"].to_pylist(), strict=True):
        if split:
            lists[f"{folder}/{split}.txt"].append(with_suffix(name, "\n"))
    return {file: "".join(lines).encode() for file, lines in lists.items()}


def relocated_lists(dataset: Dataset, lists: Iterable[str], changed: Files) -> Files:
    """Lists of image paths, with every path leading into the copy and not back to the input."""
    finder, places = (
        Finder(dataset.source.root, dataset.names),
        dict(zip(dataset.names, dataset.column("place"), strict=True)),
    )
    files = {}
    for file in lists:
        text = changed.get(file, read_label_bytes(dataset.source.root / file)).decode(dataset.source.encoding)
        up = "../" * file.count("/") or "./"
        lines = (
            up + places[name] if (name := finder.find(line)) else line for line in text.lstrip("\ufeff").splitlines()
        )
        files[file] = "".join(f"{line}\n" for line in lines).encode(dataset.source.encoding)
    return files
