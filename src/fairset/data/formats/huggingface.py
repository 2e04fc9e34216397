"""Detection Parquet as Hugging Face writes it: a row for each image, with its bytes and the lists of its objects."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from operator import itemgetter
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fairset.data.box_styles import BOX_FORMATS, four_numbers
from fairset.data.builder import Builder
from fairset.data.class_map import class_name
from fairset.data.fields import Annotators, scalars
from fairset.data.files import is_image, parts, read_text, split_in, split_named
from fairset.data.formats import common
from fairset.data.formats.common import Edits, Writers
from fairset.data.formats.listing import Listing, by_file
from fairset.data.formats.table_columns import first_of
from fairset.data.images import extension, header_or_cause
from fairset.data.json_files import key, next_id
from fairset.data.parquet import ROWS_AT_ONCE, checked_parquet, description, fitted, image_bytes, image_column
from fairset.data.schema import EDGES, Dataset, Edit, Entry
from fairset.data.source import Source
from fairset.errors import InputError

BOX_NAMES = ("bbox", "bboxes", "box", "boxes")
CLASS_NAMES = ("category", "categories", "label", "labels", "class", "classes", "category_id", "class_id", "name")
FILE_NAMES = ("file_name", "image", "image_path")
ID_NAMES = ("id", "bbox_id")
IGNORING = ("iscrowd", "is_crowd", "ignore", "difficult")
Object = dict[str, Any]


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _named(names: list[str], given: str | None, usual: tuple[str, ...]) -> str | None:
    return None if (place := first_of(names, [given] if given else usual)) is None else names[place]


@dataclass(frozen=True)
class Shape:
    """Where a file keeps its objects: in a column of lists by key, a column of objects, or a column for each key."""

    image: str
    objects: str | None
    is_list: bool
    keys: list[str]
    box: str
    label: str | None

    @classmethod
    def of(cls, file: pq.ParquetFile, mapping: dict[str, str]) -> "Shape | None":
        schema, embedded = file.schema_arrow, image_column(file)
        image = embedded.name if embedded else _named(schema.names, mapping.get("image"), FILE_NAMES)
        groups = {f.name: f.type.value_type if _is_list(f.type) else f.type for f in schema}
        options = {name: [f.name for f in kind] for name, kind in groups.items() if pa.types.is_struct(kind)}
        lists = [field.name for field in schema if _is_list(field.type)]
        for column, keys in (*options.items(), (None, lists)):
            box = _named(keys, mapping.get("box"), BOX_NAMES) or _named(keys, None, BOX_NAMES)
            if image and box and (column or _is_list(groups[box])):
                label = _named(keys, mapping.get("class"), CLASS_NAMES) or _named(keys, None, CLASS_NAMES)
                return cls(image, column, bool(column) and _is_list(schema.field(column).type), keys, box, label)
        return None

    @property
    def columns(self) -> list[str]:
        return [self.objects] if self.objects else self.keys

    def objects_of(self, row: dict[str, Any]) -> list[Object]:
        held: Any = (row[self.objects] if self.objects else row) or {}
        if self.is_list:
            return [item or {} for item in held]
        length = len(held.get(self.box) or ())
        lists = {key: held[key] for key in self.keys if isinstance(held.get(key), list) and len(held[key]) == length}
        return [{key: values[n] for key, values in lists.items()} for n in range(length)]

    def put(self, row: dict[str, Any], objects: list[Object]) -> None:
        if self.is_list:
            row[str(self.objects)] = objects
            return
        held = (row[self.objects] if self.objects else row) or {key: [] for key in self.keys}
        length = len(held.get(self.box) or ())
        aligned = [key for key in self.keys if isinstance(held[key], list | None) and len(held[key] or ()) == length]
        held |= {key: [item.get(key) for item in objects] for key in aligned}
        row |= {self.objects: held} if self.objects else {}


def _class_features(about: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """The part of a file's description that names the classes. Where it lies differs by version of the library."""

    def search(part: Any, inside: bool) -> Iterator[dict[str, Any]]:
        if isinstance(part, dict) and inside and isinstance(part.get("names"), list):
            yield part
        for name, value in (
            part.items() if isinstance(part, dict) else enumerate(part if isinstance(part, list) else ())
        ):
            yield from search(value, inside or name == shape.label)

    features = about.get("info", {}).get("features", {})
    return next(search(features.get(shape.objects) if shape.objects else features, False), {})


def label_files(source: Source, files: list[str]) -> list[str]:
    def has_boxes(name: str) -> bool:
        with checked_parquet(source.root / name) as file:
            return Shape.of(file, source.field_map) is not None

    return list(filter(has_boxes, common.with_suffixes(source, files, ".parquet")))


class _Reader:
    def __init__(self, builder: Builder, files: list[str]) -> None:
        self.builder, self.listing = builder, Listing(builder, files)
        self.areas: Counter[str] = Counter()  # For each format, the boxes whose stated area it explains.
        self.embedded: list[Entry] = []

    def _add_embedded(self, file: str, position: int, name: str, content: bytes) -> Entry:
        path = PurePosixPath(file)
        place = parts(name)[-1] if is_image(name) else f"{path.stem}-{position}{extension(content)}"
        split = split_in(path.parent.parts) or split_named(path.name)
        entry = Entry(name, str(self.builder.source.root / file), f"images/{place}", file, position, split)
        self.builder.headers[self.builder.add_image(entry)] = header_or_cause(content)
        self.embedded.append(entry)
        return entry

    def _read_objects(self, row: int, objects: list[Object], shape: Shape, names: list[str]) -> None:
        builder, annotators = self.builder, Annotators()
        for position, item in enumerate(objects):
            try:
                numbers, label = four_numbers(item.get(shape.box)), item.get(str(shape.label))
                if label is None or (names and label not in range(len(names))):
                    raise ValueError(f"its class is {label}, and {len(names)} are named")
            except ValueError as error:
                builder.skip_label(row, f"object {position + 1} of {builder.entries[row].image}", str(error))
                continue
            a, b, c, d = numbers
            if isinstance(area := item.get("area"), int | float):
                areas = {"xywh": c * d, "xyxy": (c - a) * (d - b)}
                self.areas.update(name for name in areas if abs(areas[name] - area) <= 0.02 * area + 1)
            id = next((item[name] for name in ID_NAMES if item.get(name) is not None), position + 1)
            ignore = any(common.is_set(item.get(flag)) for flag in IGNORING)
            label = builder.class_of(names[int(label)] if names else class_name(label))
            builder.add_label(row, str(id), position, label, numbers, ignore, bool(item.get("segmentation")))
            annotators.add(row, item)
            self.areas["all"] += 1
        annotators.credit(row, builder.entries[row])

    def read(self, name: str, file: pq.ParquetFile, shape: Shape) -> list[str]:
        """Returns the names that the file gives its classes."""
        builder = self.builder
        names = list(map(class_name, _class_features(description(file.schema_arrow), shape).get("names", ())))
        if not shape.label:
            raise InputError(f"{name} has no classes among {', '.join(shape.keys)}. Name them with --field-map.")
        builder.class_ids |= {str(id): builder.class_of(label) for id, label in enumerate(names)}
        known = {shape.box, shape.label, *ID_NAMES, "area", *IGNORING}
        builder.extras |= {f"`{key}`" for key in shape.keys if key not in known}
        used, is_open = {shape.image, *shape.columns, "width", "height", "image_id", "split"}, False
        rows = (row for batch in file.iter_batches(ROWS_AT_ONCE, use_threads=False) for row in batch.to_pylist())
        for position, row in enumerate(rows):
            image = row[shape.image]
            image = image if isinstance(image, dict) else {"path" if isinstance(image, str) else "bytes": image}
            if image.get("bytes") or not parts(image.get("path") or ""):
                given = image.get("path") or row.get("file_name") or ""
                entry = self._add_embedded(name, position, str(given), image.get("bytes") or b"")
            else:
                if not is_open:
                    self.listing.open(name, [image["path"]])
                entry, is_open = self.listing.add(image["path"], position), True
            entry.split, entry.fields = split_named(row.get("split")) or entry.split, scalars(row, used)
            entry.id = key(row["image_id"]) if "image_id" in row else None
            if "width" in row:
                builder.declare_size(entry, row["width"], row.get("height"))
            self._read_objects(len(builder.entries) - 1, shape.objects_of(row), shape, names)
        return names

    def settle_names(self) -> None:
        """A row's own name, if no other row has it."""
        names = Counter(entry.image for entry in self.builder.entries)
        places = Counter(entry.place for entry in self.builder.entries)
        for row, entry in enumerate(self.embedded):
            entry.image = entry.image if entry.image and names[entry.image] == 1 else f"{entry.source}#{entry.position}"
            entry.place = entry.place if places[entry.place] == 1 else entry.place.replace("/", f"/{row}_")


def read(builder: Builder, files: list[str]) -> list[str]:
    source, reader, named = builder.source, _Reader(builder, files), False
    found = label_files(source, files)
    for name in found:
        with checked_parquet(source.root / name) as file:
            named |= bool(reader.read(name, file, Shape.of(file, source.field_map)))  # type: ignore[arg-type]
    if not named:
        builder.sort_classes()
    explaining = [format for format in ("xywh", "xyxy") if reader.areas[format] > reader.areas["all"] / 2]
    common.take_box_style(builder, explaining if len(explaining) == 1 else BOX_FORMATS)
    if not reader.embedded:
        return reader.listing.finish()
    reader.settle_names()
    places = {entry.place for entry in builder.entries}
    return [file for file in files if file not in places] if source.is_folder else found


def _edited_rows(dataset: Dataset, shape: Shape, rows: list[Any], edits: list[Edit], names: list[str]) -> None:
    positions, objects = dataset.column("position"), list(map(shape.objects_of, rows))
    every = [item for items in objects for item in items]
    new_ids = {name: count(next_id(every, name)) for name in ID_NAMES if every and isinstance(every[0].get(name), int)}
    for edit in edits:
        items = objects[positions[edit.image]]
        if edit.position is None:
            items.append(dict.fromkeys(IGNORING, False) | {name: next(ids) for name, ids in new_ids.items()})
        item = items[-1 if edit.position is None else edit.position]
        item["deleted"] = edit.deletes
        if edit.label is not None:
            name = dataset.classes[edit.label]
            item[str(shape.label)] = names.index(name) if names else name
        if edit.xyxy:
            x1, y1, x2, y2 = edit.xyxy
            item |= {shape.box: dataset.spelt(edit.image, edit.xyxy), "area": (x2 - x1) * (y2 - y1)}
    for item in every if not names and shape.label else ():
        item[str(shape.label)] = None if item.get(str(shape.label)) is None else class_name(item[str(shape.label)])
    for row, items in zip(rows, objects, strict=True):
        if items:
            shape.put(row, [item for item in items if not item.get("deleted")])


def _with_text(field: pa.Field, label: str | None, inside: bool = False) -> pa.Field:
    """The field with text for its classes, for numbers that a class mapping gave names."""
    kind, inside = field.type, inside or field.name == label
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct([_with_text(own, label) for own in kind]))
    if _is_list(kind) and (inside or pa.types.is_struct(kind.value_type)):
        return field.with_type(pa.list_(_with_text(kind.value_field, label, inside)))
    return field.with_type(pa.string()) if inside else field


def _edited_schema(dataset: Dataset, schema: pa.Schema, shape: Shape) -> tuple[pa.Schema, list[str]]:
    """With the names of its classes, if its description has those."""
    about = description(schema)
    if not (given := _class_features(about, shape)):
        if dataset.class_change and not all(map(str.isdecimal, dataset.classes)):
            # The description would still say that they are numbers, so it goes.
            return pa.schema([_with_text(f, shape.label) if f.name in shape.columns else f for f in schema]), []
        return schema, []
    own = [] if dataset.class_change else list(map(class_name, given["names"]))
    given["names"] = own + [name for name in dataset.classes if name not in own]
    return schema.with_metadata({"huggingface": json.dumps(about)}), given["names"]


def _write_edited(dataset: Dataset, name: str, edits: list[Edit], dropped: set[int], target: Path) -> None:
    with checked_parquet(dataset.source.root / name) as file:
        shape = Shape.of(file, dataset.source.field_map)
        assert shape
        schema, names = _edited_schema(dataset, file.schema_arrow, shape)
        rows = file.read(shape.columns, use_threads=False).to_pylist()
        _edited_rows(dataset, shape, rows, edits, names)
        kinds = {column: schema.field(column).type for column in shape.columns}
        columns = {c: pa.array([fitted(row[c], kind) for row in rows], kind) for c, kind in kinds.items()}
        start, gone = 0, set(dataset.column("position")[list(dropped)].tolist())
        with pq.ParquetWriter(target, schema) as writer:
            for batch in file.iter_batches(ROWS_AT_ONCE, use_threads=False):
                arrays = [columns[c][start : start + len(batch)] if c in columns else batch[c] for c in schema.names]
                kept = [start + n not in gone for n in range(len(batch))]
                writer.write(pa.table(arrays, schema=schema).filter(kept))
                start += len(batch)


def rewrite(dataset: Dataset, edits: Edits, dropped: set[int]) -> Writers:
    files: Writers = {
        change[0]: partial(_write_edited, dataset, *change) for change in by_file(dataset, edits, dropped)
    }
    if dropped or dataset.class_change:
        # The library refuses a set whose rows or classes differ from those in its card.
        if "README.md" in dataset.files:
            card = read_text(dataset.source.root / "README.md", "utf-8")
            files["README.md"] = re.sub(r"^dataset_info:.*\n((?!---)[ -].*\n)*", "", card, count=1, flags=re.M).encode()
        files |= {"dataset_infos.json": b"{}"} if "dataset_infos.json" in dataset.files else {}
    return files


def _write_split(dataset: Dataset, images: pa.Table, target: Path) -> None:
    fields = [name for name in dataset.fields if name not in ("image", "width", "height", "objects", "split")]
    lists = {"bbox": pa.list_(pa.float64()), "area": pa.float64(), "category": pa.int64(), "iscrowd": pa.bool_()}
    features = {
        "image": {"_type": "Image"},
        "objects": {
            "bbox": [[{"dtype": "float64", "_type": "Value"}]],
            "area": [{"dtype": "float64", "_type": "Value"}],
            "category": [{"names": dataset.classes, "_type": "ClassLabel"}],
            "iscrowd": [{"dtype": "bool", "_type": "Value"}],
        },
    }
    columns = {
        "image": pa.struct({"bytes": pa.binary(), "path": pa.string()}),
        "width": pa.int64(),
        "height": pa.int64(),
        "objects": pa.struct({name: pa.list_(kind) for name, kind in lists.items()}),
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    schema = pa.schema(columns | dict.fromkeys(fields, pa.string()), metadata)

    def row(image: dict[str, Any]) -> dict[str, Any]:
        boxes = [[x1, y1, x2 - x1, y2 - y1] for x1, y1, x2, y2 in map(itemgetter(*EDGES), image["labels"])]
        objects = {
            "bbox": boxes,
            "area": [width * height for *_, width, height in boxes],
            "category": [label["label"] for label in image["labels"]],
            "iscrowd": [label["ignore"] for label in image["labels"]],
        }
        content = image["path"] and image_bytes(image["path"], image["position"])
        own = {"image": {"bytes": content, "path": image["place"]}, "objects": objects}
        return dict(image["fields"] or ()) | own | {"width": image["width"], "height": image["height"]}

    with pq.ParquetWriter(target, schema) as writer:
        for batch in images.to_batches(ROWS_AT_ONCE):
            writer.write(pa.Table.from_pylist(list(map(row, batch.to_pylist())), schema))


def write(dataset: Dataset) -> tuple[Writers, list[str]]:
    """The images go into the files, and so get no place."""
    splits, files = dataset.column("split"), Writers()
    for split in dict.fromkeys(splits):
        name = "validation" if split == "val" else split or "images"
        rows = dataset.table.filter([own == split for own in splits])
        files[f"data/{name}-00000-of-00001.parquet"] = partial(_write_split, dataset, rows)
    return files, [""] * len(dataset)
