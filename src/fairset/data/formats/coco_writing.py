"""Writes COCO: an edited copy of its files, all of them as one, or any other data set."""

import json
from itertools import count
from typing import Any

import msgspec
import numpy as np

from fairset.data.boxes import area, extent
from fairset.data.class_map import class_name
from fairset.data.formats.common import Edits, Files
from fairset.data.formats.listing import by_file
from fairset.data.json_files import dump_json, key, load_json, next_id
from fairset.data.schema import Dataset, Edit

IMAGE_KEYS = frozenset({"id", "file_name", "width", "height", "split"})


class _Annotation(msgspec.Struct):
    id: int
    image_id: int
    category_id: int
    bbox: list[float]
    area: float
    iscrowd: int


def _in_ascii(content: Any) -> msgspec.Raw:
    """pycocotools opens a file in the system's own encoding."""
    return msgspec.Raw(json.dumps(content))


def category_name(category: dict[str, Any]) -> str:
    return class_name(category.get("name") or category["id"])


def _box(xyxy: tuple[float, ...]) -> dict[str, Any]:
    x1, y1, x2, y2 = xyxy
    return {
        "bbox": [round(v, 2) for v in (x1, y1, x2 - x1, y2 - y1)],
        "area": round((x2 - x1) * (y2 - y1), 2),
    }


def _mapped(categories: list[Any], names: dict[str, str | None]) -> list[Any]:
    """A merged class keeps the id of the category that has its name, or else that of its first."""
    given = list(map(category_name, categories))
    taken, kept = {name for name in given if names[name] == name}, []
    for category, old in zip(categories, given, strict=True):
        if (new := names[old]) == old:
            kept.append(category)
        elif new is not None and new not in taken:
            kept.append(category | {"name": new})
            taken.add(new)
    return kept


def _edited(dataset: Dataset, file: str, edits: list[Edit], dropped: set[int]) -> dict[str, Any]:
    content = load_json(dataset.source.root / file, dataset.source.encoding)
    images, annotations = content["images"], content.get("annotations") or []
    categories, positions = content.get("categories") or [], dataset.column("position")
    content["categories"] = categories = _mapped(categories, c.names) if (c := dataset.class_change) else categories
    category_ids = {category_name(category): category["id"] for category in categories}
    new_id, deleted = next_id(annotations), set()
    has_masks = any(isinstance(item, dict) and "segmentation" in item for item in annotations[:1])
    for edit in edits:
        if edit.position is None:
            annotations.append({"id": new_id, "image_id": images[positions[edit.image]].get("id"), "iscrowd": 0})
            annotations[-1] |= {"segmentation": []} if has_masks else {}
            new_id += 1
        elif edit.deletes:
            deleted.add(edit.position)
        annotation = annotations[-1 if edit.position is None else edit.position]
        if edit.label is not None:
            if (name := dataset.classes[edit.label]) not in category_ids:
                category_ids[name] = next_id(categories)
                categories.append({"id": category_ids[name], "name": name})
            annotation["category_id"] = category_ids[name]
        if edit.xyxy:
            annotation |= _box(edit.xyxy)
    gone = {int(positions[row]) for row in dropped}
    gone_ids = {key(images[position].get("id")) for position in gone}
    content["images"] = [image for position, image in enumerate(images) if position not in gone]
    content["annotations"] = [
        item
        for position, item in enumerate(annotations)
        if position not in deleted and not (isinstance(item, dict) and key(item.get("image_id")) in gone_ids)
    ]
    return content


def rewrite(dataset: Dataset, edits: Edits, dropped: set[int]) -> Files:
    changes = by_file(dataset, edits, dropped)
    return {change[0]: dump_json(_edited(dataset, *change), dataset.source.encoding) for change in changes}


def write(dataset: Dataset) -> tuple[Files, list[str]]:
    images, labels = [], dataset.labels
    rows = dataset.table.select(["place", "width", "height", "split", "fields"]).to_pylist()
    for id, image in enumerate(rows, 1):
        images.append({"id": id, "file_name": image["place"], "width": image["width"], "height": image["height"]})
        images[-1] |= {"split": image["split"]} if image["split"] else {}
        images[-1] |= {name: value for name, value in image["fields"] or () if name not in IMAGE_KEYS}
    boxes = np.hstack([labels.xyxy[:, :2], extent(labels.xyxy)]).round(4)
    columns = (labels.image + 1, labels.label + 1, boxes, area(labels.xyxy).round(4), labels.ignore.astype(int))
    content = {
        "info": {},
        "images": _in_ascii(images),
        "annotations": list(map(_Annotation, count(1), *(column.tolist() for column in columns))),
        "categories": _in_ascii([{"id": id, "name": name} for id, name in enumerate(dataset.classes, 1)]),
    }
    return {"labels.json": msgspec.json.encode(content)}, dataset.table["place"].to_pylist()


def merge(dataset: Dataset, edits: Edits) -> tuple[Files, list[str]]:
    """A COCO set as one file, with every field kept. Ids are renewed only where they would clash."""
    entries = dataset.table.select(["source", "position", "place", "split"]).to_pylist()
    own_edits = {file: changes for file, changes, _ in by_file(dataset, edits, set())}
    files = dict.fromkeys(entry["source"] for entry in entries)
    contents = {file: _edited(dataset, file, own_edits.get(file, []), set()) for file in files}
    for entry in entries:
        image = contents[entry["source"]]["images"][entry["position"]]
        image |= {"file_name": entry["place"]} | ({"split": entry["split"]} if entry["split"] else {})
    merged: dict[str, Any] = next(iter(contents.values()), {"images": [], "annotations": [], "categories": []})
    if len(contents) > 1:
        merged = merged | _renumbered(list(contents.values()))
    annotations = [item for item in merged["annotations"] if isinstance(item, dict)]
    if len({key(item.get("id")) for item in annotations}) < len(annotations):  # pycocotools would keep one of each.
        for id, item in enumerate(annotations, 1):
            item["id"] = id
    return {"labels.json": json.dumps(merged).encode()}, [entry["place"] for entry in entries]


def _renumbered(contents: list[dict[str, Any]]) -> dict[str, list[Any]]:
    categories: dict[str, Any] = {}
    images: list[Any] = []
    annotations: list[Any] = []
    for content in contents:
        category_ids, image_ids = {}, dict[str, int]()
        for category in content["categories"]:
            kept = categories.setdefault(category_name(category), category | {"id": len(categories) + 1})
            category_ids[key(category["id"])] = kept["id"]
        for image in (image for image in content["images"] if isinstance(image, dict)):
            images.append(image | {"id": image_ids.setdefault(key(image.get("id")), len(images) + 1)})
        for item in (item for item in content["annotations"] if isinstance(item, dict)):
            image_id = image_ids.get(key(item.get("image_id")))
            category_id = category_ids.get(key(item.get("category_id")))
            annotations.append(item | {"id": len(annotations) + 1, "image_id": image_id, "category_id": category_id})
    return {"images": images, "annotations": annotations, "categories": list(categories.values())}
