"""BDD100K and Scalabel: a JSON list of frames, or the older file for each image. Edges are taken as they stand."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import PurePosixPath
from typing import Any

from fairset.data import access
from fairset.data.box_styles import four_numbers
from fairset.data.builder import Builder
from fairset.data.class_map import class_name
from fairset.data.fields import Annotators, scalars
from fairset.data.files import parts
from fairset.data.formats import common
from fairset.data.formats.common import Edits, Files, is_set
from fairset.data.formats.listing import Listing, by_file
from fairset.data.json_files import Chunks, dump_json, load_in_chunks, load_json, next_id
from fairset.data.schema import EDGES, UNLISTED, Dataset, Edit
from fairset.data.source import Source

OPENING = re.compile(rb'"(box2d|poly2d|videoName|frames)"\s*:|^[^\[{]*\[\s*\{\s*"(name|url)"\s*:\s*"[^"]*\.\w{3,4}"')
COCO_WORDS = re.compile(rb'"(file_name|category_id)"\s*:')
FRAME_KEYS = frozenset({"name", "url", "size", "labels", "objects", "frames", "split"})
LABEL_KEYS = frozenset({"id", "category", "box2d"})
IGNORING = ("crowd", "ignored")


def label_files(source: Source, files: list[str]) -> list[str]:
    """The full download has folders for lanes and drivable areas too, which name the same images again."""
    files, found, with_boxes = common.with_suffixes(source, files, ".json"), [], set()
    for file, text in zip(files, common.openings(source, files), strict=True):
        if OPENING.search(text) and not COCO_WORDS.search(text):
            found.append(file)
            with_boxes |= {file.rpartition("/")[0]} if b'"box2d"' in text else set()
    return [file for file in found if file.rpartition("/")[0] in with_boxes] or found


def _is_single(document: Any) -> bool:
    """The older layout: the image's name at the top, and its `objects` in the one frame below."""
    return isinstance(document, dict) and "name" in document and "config" not in document


def _name(frame: Any) -> str:
    name = str(frame.get("name") or frame.get("url") or "") if isinstance(frame, dict) else ""
    return name if parts(name) else ""


def _labels_key(frame: dict[str, Any]) -> str:
    return "objects" if "objects" in frame else "labels"


def _read_labels(builder: Builder, row: int, labels: Any) -> None:
    if not isinstance(labels, list):
        builder.skip_label(row, builder.entries[row].image, "expected a list of labels")
        return
    annotators = Annotators()
    for position, label in enumerate(labels):
        try:
            if not (box := label.get("box2d")):
                builder.extras.add("labels without a box, such as lanes")
                continue
            numbers = four_numbers(*map(box.get, EDGES))
            if not (name := class_name(label.get("category") or "")):
                raise ValueError("it has no `category`")
            attributes = label.get("attributes") or {}
            ignore = any(is_set(attributes.get(flag)) for flag in IGNORING)
        except (AttributeError, ValueError) as error:
            cause = str(error) if isinstance(error, ValueError) else "it is not laid out as a Scalabel label"
            builder.skip_label(row, f"label {position + 1} of {builder.entries[row].image}", cause)
            continue
        outlined = bool(label.get("poly2d") or label.get("rle"))
        id = str(label.get("id", position + 1))
        builder.add_label(row, id, position, builder.class_of(name), numbers, ignore, outlined)
        annotators.add(row, label)
        others = (label.keys() - LABEL_KEYS) - ({"attributes"} if attributes.keys() <= {"crowd"} else set())
        builder.extras.update(f"`{key}`" for key in others if label[key])
    annotators.credit(row, builder.entries[row])


def _read_file(builder: Builder, listing: Listing, file: str, document: dict[str, Any], chunks: Chunks) -> None:
    first = next(chunks, [])
    if single := _is_single(document):
        first = [(first[0] if first and isinstance(first[0], dict) else {}) | document]
    named = [frame for frame in first if _name(frame)]
    names = [*map(_name, named), *(f"{f['videoName']}/{_name(f)}" for f in named if f.get("videoName"))]
    listing.open(file, names, like_last=single)
    config = document.get("config")
    for position, frame in enumerate(chain(first, *() if single else [chain.from_iterable(chunks)])):
        if not (name := _name(frame)):
            builder.skip(file, "malformed label", f"frame {position + 1} has no `name`")
            continue
        entry = listing.add(name, position, frame.get("split"), frame.get("videoName"))
        entry.fields = scalars(frame, FRAME_KEYS)
        size = frame.get("size") or (config.get("imageSize") if isinstance(config, dict) else None)
        if isinstance(size, dict):
            builder.declare_size(entry, size.get("width"), size.get("height"))
        _read_labels(builder, len(builder.entries) - 1, frame.get(_labels_key(frame)) or [])


def read(builder: Builder, files: list[str]) -> list[str]:
    source, listing, singles = builder.source, Listing(builder, files), set()
    found = label_files(source, files)
    loaded = access.each(lambda file: load_in_chunks(source.root / file, source.encoding, "frames"), found, source.root)
    for file, (document, chunks) in zip(found, loaded, strict=True):
        _read_file(builder, listing, file, document, chunks)
        singles |= {file} if _is_single(document) else set()
    if source.is_folder or not singles:
        for entry in listing.add_unlisted():
            entry.source = None if entry.source in singles else entry.source
    builder.sort_classes()
    return listing.finish()


def _box(xyxy: Sequence[float]) -> dict[str, float]:
    return {edge: round(value, 4) for edge, value in zip(EDGES, xyxy, strict=True)}


def _apply(dataset: Dataset, frames: list[Any], edits: list[Edit]) -> None:
    positions, ids = dataset.column("position").copy(), dataset.table["id"]
    every = [label for f in frames if isinstance(f, dict) for label in f.get(_labels_key(f)) or []]
    spell = int if any(isinstance(label, dict) and isinstance(label.get("id"), int) for label in every[:1]) else str
    new_id, deleted = next_id(every), defaultdict(set)
    for edit in edits:
        if positions[edit.image] == UNLISTED:
            positions[edit.image] = len(frames)
            frames.append({"name": ids[edit.image].as_py()})
        frame = frames[positions[edit.image]]
        labels = frame[_labels_key(frame)] = frame.get(_labels_key(frame)) or []
        if edit.position is None:
            labels.append({"id": spell(new_id), "attributes": {}})
            new_id += 1
        elif edit.deletes:
            deleted[positions[edit.image]].add(edit.position)
        label = labels[-1 if edit.position is None else edit.position]
        label |= {} if edit.label is None else {"category": dataset.classes[edit.label]}
        label |= {"box2d": label.get("box2d", {}) | _box(edit.xyxy)} if edit.xyxy else {}
    for position, gone in deleted.items():
        labels = frames[position][_labels_key(frames[position])]
        labels[:] = [label for number, label in enumerate(labels) if number not in gone]


def _mapped(categories: list[Any], names: dict[str, str | None]) -> list[Any]:
    """The categories of a config, some of which may have no label."""
    kept: dict[str | None, Any] = {}
    for category in categories:
        if isinstance(category, dict) and category.get("subcategories"):
            category = category | {"subcategories": _mapped(category["subcategories"], names)}
        old = class_name(category.get("name") if isinstance(category, dict) else category)
        new = names.get(old, old)
        kept.setdefault(new, category | {"name": new} if isinstance(category, dict) else new)
    return [category for name, category in kept.items() if name is not None]


def rewrite(dataset: Dataset, edits: Edits, dropped: set[int]) -> Files:
    files, encoding, positions = {}, dataset.source.encoding, dataset.column("position")
    for file, changes, gone in by_file(dataset, edits, dropped):
        document = load_json(dataset.source.root / file, encoding)
        if _is_single(document):
            if gone:
                continue
            document["frames"] = document.get("frames") or ([] if "labels" in document else [{"objects": []}])
        frames = document if isinstance(document, list) else document.setdefault("frames", [])
        _apply(dataset, [document] if _is_single(document) and "labels" in document else frames, changes)
        unwanted = {int(positions[row]) for row in gone}
        frames[:] = [frame for position, frame in enumerate(frames) if position not in unwanted]
        config = document.get("config") if isinstance(document, dict) else None
        if dataset.class_change and isinstance(config, dict) and isinstance(config.get("categories"), list):
            config["categories"] = _mapped(config["categories"], dataset.class_change.names)
        files[file] = dump_json(document, encoding)
    sources, new_file = dataset.column("source"), common.beside(dataset, ".json")
    for row in (row for row in edits if not sources[row]):
        _apply(dataset, frames := [], list(edits[row]))
        document = {"name": PurePosixPath(frames[0]["name"]).stem, "frames": [{"objects": frames[0]["labels"]}]}
        files[new_file(dataset.table["place"][row].as_py())] = dump_json(document, encoding)
    return files


def write(dataset: Dataset) -> tuple[Files, list[str]]:
    frames, places, count = defaultdict(list), [], 0
    for name, (image, own) in zip(common.flat_names(dataset), common.labelled(dataset), strict=True):
        labels = [
            {
                "id": str(id),
                "category": dataset.classes[label],
                "attributes": {"crowd": ignore},
                "box2d": _box(xyxy),
            }
            for id, (label, xyxy, ignore) in enumerate(own, count + 1)
        ]
        count += len(labels)
        size = {"size": {"width": image["width"], "height": image["height"]}} if image["width"] else {}
        frame = {"name": name, **size, "attributes": dict(image["fields"] or ()), "labels": labels}
        frames[image["split"] or "labels"].append(frame)
        places.append("/".join(filter(None, ("images", image["split"], name))))
    return {f"{split}.json": dump_json(content) for split, content in frames.items()}, places
