"""COCO: one JSON file for the whole set, or one for each split."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, repeat
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.data.box_styles import four_numbers
from fairset.data.builder import Builder
from fairset.data.fields import ANNOTATOR_KEYS, Annotators, scalars
from fairset.data.files import parts
from fairset.data.formats.coco_writing import IMAGE_KEYS, category_name, merge, rewrite, write
from fairset.data.formats.common import is_set, openings, with_suffixes
from fairset.data.formats.listing import Listing
from fairset.data.json_files import key, load_in_chunks
from fairset.data.source import Source
from fairset.errors import InputError

__all__ = ["label_files", "merge", "read", "rewrite", "write"]

KNOWN = frozenset({"id", "image_id", "category_id", "bbox", "area", "iscrowd"})
WHOLE = re.compile(r"0|[1-9][0-9]{0,18}")
OPENING = re.compile(rb'[^\[{]*\{.*?"(categories|licenses|file_name|category_id)"', re.S)


def label_files(source: Source, files: list[str]) -> list[str]:
    """The JSON files that open like COCO. Its captions and key points describe the same images again."""
    files = with_suffixes(source, files, ".json")
    if not source.is_folder:
        return files
    found = [file for file, text in zip(files, openings(source, files), strict=True) if OPENING.match(text)]
    return [file for file in found if PurePosixPath(file).name.startswith("instances")] or found


def _classes(builder: Builder, file: str, categories: Any) -> dict[str, int]:
    """Class by category id."""
    if not isinstance(categories, list) or not all(isinstance(c, dict) and "id" in c for c in categories):
        raise InputError(f"Every category in {file} needs an `id`.")
    if repeated := [id for id, count in Counter(key(c["id"]) for c in categories).items() if count > 1]:
        raise InputError(f"{file} has several categories with the id {repeated[0]}. Give each its own.")
    return {key(c["id"]): builder.class_of(category_name(c)) for c in categories}


def _read_images(builder: Builder, listing: Listing, file: str, images: list[Any]) -> dict[str, int]:
    """Row by image id."""
    named = {}
    for position, image in enumerate(images):
        if isinstance(image, dict) and parts(name := str(image.get("file_name") or "")):
            named[position] = name
        else:
            builder.skip(file, "malformed label", f"image {position + 1} has no `file_name`")
    listing.open(file, list(named.values()))
    start = len(builder.entries)
    for position, name in named.items():
        image = images[position]
        entry = listing.add(name, position, image.get("split"))
        builder.declare_size(entry, image.get("width"), image.get("height"))
        entry.fields = None if IMAGE_KEYS.issuperset(image) else scalars(image, IMAGE_KEYS)
        entry.id = key(image.get("id"))
    entries = builder.entries[start:]
    rows = {str(entry.id): row for row, entry in enumerate(entries, start)}
    if len(rows) < len(entries):
        uses = Counter(entry.id for entry in entries)
        for entry in (entry for entry in entries if uses[entry.id] > 1):
            cause = f"{entry.image} shares the id {entry.id}, so its labels are not known"
            builder.skip_image(entry, file, "repeated id", cause)
    return rows


class _Ids:
    """Numbers by id, however the id is spelt, and -1 for one that is not known."""

    def __init__(self, numbers: dict[str, int]) -> None:
        self._by_text = numbers
        self._by_int = {int(id): number for id, number in numbers.items() if WHOLE.fullmatch(id)}

    def of(self, ids: list[Any]) -> np.ndarray:
        with suppress(KeyError, TypeError):
            return np.fromiter(map(self._by_int.__getitem__, ids), np.int64, len(ids))
        return np.array([self._by_text.get(key(id), -1) for id in ids], np.int64)


def _box_numbers(boxes: list[Any]) -> tuple[np.ndarray, dict[int, str]]:
    """Four numbers for each box, and by row why some have none."""
    with suppress(TypeError, ValueError, OverflowError):
        if set(map(type, boxes)) == {list} and set(map(len, boxes)) == {4}:
            return np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(boxes)).reshape(-1, 4), {}
    numbers, faults = np.zeros((len(boxes), 4)), {}
    for row, box in enumerate(boxes):
        try:
            numbers[row] = four_numbers(box)
        except ValueError as error:
            faults[row] = str(error)
    return numbers, faults


def _id_texts(ids: list[Any], start: int) -> tuple[pa.Array, np.ndarray]:
    """As text, and as numbers that are equal where the ids are."""
    with suppress(OverflowError):
        if set(map(type, ids)) == {int}:
            return pa.array(numbers := np.array(ids, np.int64)).cast(pa.string()), numbers
    texts = [str(number if id is None else id) for number, id in enumerate(ids, start + 1)]
    return pa.array(texts, pa.string()), np.array(list(map(hash, texts)))


class _Annotations:
    """Takes a file's annotations a column at a time, which is several times faster than one by one."""

    def __init__(self, builder: Builder, file: str, rows: dict[str, int], classes: dict[str, int]) -> None:
        self.builder, self.file, self.rows, self.classes = builder, file, _Ids(rows), _Ids(classes)
        self.annotators, self.ids, self.start = Annotators(), [np.zeros(0, np.int64)], 0

    def add(self, chunk: list[Any]) -> None:
        items = chunk if set(map(type, chunk)) == {dict} else [i if isinstance(i, dict) else {} for i in chunk]
        keys: set[str] = set().union(*items)

        def column(name: str) -> list[Any]:
            return list(map(dict.get, items, repeat(name)))

        def either(names: Iterable[str], test: Any) -> np.ndarray:
            columns = filter(any, map(column, keys.intersection(names)))
            flags = [np.fromiter(map(test, values), bool) for values in columns]
            return np.any([np.zeros(len(items), bool), *flags], axis=0)

        self.builder.extras |= {f"`{name}`" for name in keys - KNOWN if any(map(dict.get, items, repeat(name)))}
        image, label = self.rows.of(column("image_id")), self.classes.of(column("category_id"))
        ids, id_numbers = _id_texts(column("id"), self.start)
        numbers, faults = _box_numbers(column("bbox"))
        sound = (image >= 0) & (label >= 0)
        sound[list(faults)] = False
        for row in np.flatnonzero(~sound).tolist():
            self._skip(items[row], f"annotation {ids[row]}", int(image[row]), faults.get(row))
        if "attributes" in keys or keys & ANNOTATOR_KEYS:
            for owner, item in zip(image.tolist(), items, strict=True):
                self.annotators.add(owner, item if owner >= 0 else {})
        flags = either(("iscrowd", "ignore"), is_set), either(("segmentation", "keypoints"), bool)
        facts = np.column_stack([image, self.start + np.arange(len(items)), label, *flags])
        self.builder.add_labels(ids if sound.all() else ids.filter(sound), numbers[sound], facts[sound])
        self.ids.append(id_numbers)
        self.start += len(items)

    def _skip(self, item: dict[str, Any], where: str, image: int, fault: str | None) -> None:
        if "image_id" not in item:
            self.builder.skip(self.file, "malformed label", f"{where} has no `image_id`")
        elif image < 0:
            self.builder.skip(self.file, "missing image", f"{where}: no image has the id {item['image_id']}")
        else:
            self.builder.skip_label(image, where, fault or f"no category has the id {item.get('category_id')}")

    def finish(self) -> None:
        for row in self.annotators.images():
            self.annotators.credit(row, self.builder.entries[row])
        if repeats := (np.diff(np.sort(np.concatenate(self.ids))) == 0).sum():
            self.builder.note(self.file, "repeated id", f"{repeats} annotations have an earlier one's id; all are read")


def read(builder: Builder, files: list[str]) -> list[str]:
    source, listing = builder.source, Listing(builder, files)
    builder.box_formats = ("xywh",)
    for file in label_files(source, files):
        content, chunks = load_in_chunks(source.root / file, source.encoding, "annotations")
        if not isinstance(content.get("images"), list):
            raise InputError(
                f"{file} is not a COCO data set: it has no list of `images`. "
                "For one JSON file for each image, give the folder and a --field-map."
            )
        if odd := [name for name in content if name.strip().lower() in ("annotations", "annotation")]:
            raise InputError(f"{file} has `{odd[0]}` where COCO has `annotations`. Rename it.")
        classes = _classes(builder, file, content.get("categories") or [])
        builder.class_ids |= classes
        rows = _read_images(builder, listing, file, content.pop("images"))
        annotations = _Annotations(builder, file, rows, classes)
        for chunk in chunks:
            annotations.add(chunk)
        annotations.finish()
    listing.note_unlisted()
    return listing.finish()
