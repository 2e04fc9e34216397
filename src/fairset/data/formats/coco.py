"""COCO: one JSON file for the whole set, or one for each split."""

import gc
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from fairset.data.builder import Builder, Entry
from fairset.data.fields import Annotators, scalars
from fairset.data.files import Finder, is_image, parts, read_text, split_in, split_of, suffix
from fairset.data.formats.common import Edits, Files, openings
from fairset.data.schema import EDGES, Dataset
from fairset.data.source import Source
from fairset.errors import InputError

KNOWN = frozenset({"id", "image_id", "category_id", "bbox", "area", "iscrowd"})
IMAGE_KEYS = frozenset({"id", "file_name", "width", "height", "split"})
NAMES_TRIED = 50
OPENING = re.compile(rb'"(categories|licenses|file_name|category_id)"')


def load_json(path: Path, encoding: str, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    collecting = gc.isenabled()
    gc.disable()  # Collections take half of the time on a million boxes, and find nothing.
    try:
        return json.loads(read_text(path, encoding), object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid JSON: {error}.") from error
    finally:
        if collecting:
            gc.enable()


def key(value: Any) -> str:
    """An id, the same whether it was written as 7, 7.0 or "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def label_files(source: Source, files: list[str]) -> list[str]:
    """The JSON files that open like COCO. Its captions and key points describe the same images again."""
    if not source.is_folder:
        return [source.path.name] if suffix(source.path.name) == ".json" else []
    files = [file for file in files if suffix(file) == ".json"]
    found = [file for file, text in zip(files, openings(source, files, 1 << 16), strict=True) if OPENING.search(text)]
    return [file for file in found if PurePosixPath(file).name.startswith("instances")] or found


def _top_finder(source: Source, files: list[str]) -> Finder:
    """The folder that holds all images, however deep."""
    if source.images:
        return Finder(source.images)
    if source.root.name.lower() == "annotations":
        return Finder(source.root.parent)
    return Finder(source.root, list(filter(is_image, files)) if source.is_folder else None)


def _image_finder(source: Source, top: Finder, file: str, names: list[str]) -> tuple[Finder, str, bool]:
    """The folder that the file's names start from, its place in a copy, and whether it may be searched."""
    *folders, file_name = parts(file)
    above = not source.images and top.root != source.root
    folders = [source.root.name] * above + folders
    subset = file_name.split(".")[0].removeprefix("instances_")
    homes = [folders, *[folders[:-1]] * (folders[-1:] != [] and folders[-1].lower() == "annotations")]
    homes += [[]] * bool(source.images)
    tails = (subset, f"images/{subset}", f"{subset}/images", "", "images", "data", "JPEGImages")
    places = ["/".join(filter(None, (*home, tail))) for home in homes for tail in tails]
    sample = names[:: len(names) // NAMES_TRIED + 1]
    hits = [sum(map(bool, map(top.within(place).exact, sample))) for place in places]
    place = places[hits.index(max(hits))] if max(hits) else "/".join(homes[-1])
    inside = f"{place}/".removeprefix(f"{source.root.name}/" * above)
    prefix = inside.lstrip("/") if source.is_folder and not (above and inside == f"{place}/") else ""
    return top.within(place), prefix, bool(max(hits) or source.images or source.is_folder)


def _classes(builder: Builder, file: str, categories: list[Any]) -> dict[str, int]:
    """Class by category id."""
    if not all(isinstance(category, dict) and "id" in category for category in categories):
        raise InputError(f"Every category in {file} needs an `id`.")
    if repeated := [id for id, count in Counter(key(c["id"]) for c in categories).items() if count > 1]:
        raise InputError(f"{file} has several categories with the id {repeated[0]}. Give each its own.")
    return {key(c["id"]): builder.class_of(_class_name(c)) for c in categories}


def _class_name(category: dict[str, Any]) -> str:
    return unicodedata.normalize("NFC", str(category.get("name") or category["id"]).strip())


def _read_images(builder: Builder, top: Finder, file: str, images: list[Any]) -> dict[str, int]:
    """Row by image id."""
    source = builder.source
    named = {
        n: image
        for n, image in enumerate(images)
        if isinstance(image, dict) and parts(str(image.get("file_name") or ""))
    }
    for position in sorted(set(range(len(images))) - set(named)):
        builder.skip(file, "malformed label", f"image {position + 1} has no `file_name`")
    finder, prefix, may_search = _image_finder(source, top, file, [str(image["file_name"]) for image in named.values()])
    folders = [*parts(file)[:-1], *re.split(r"[_. -]", PurePosixPath(file).stem)]
    file_split = split_in(folders if source.is_folder else [*folders, source.root.name])
    uses = Counter(key(image.get("id")) for image in named.values())
    rows = {}
    for position, image in named.items():
        name = str(image["file_name"])
        found = finder.exact(name) or (finder.find(name) if may_search else None)
        split = split_in([str(image.get("split"))]) or file_split or split_of(name)
        place = prefix + (found or "/".join(parts(name)))
        entry = Entry(name, found and finder.path(found), place, file, position, split)
        entry.width, entry.height = builder.declared_size(entry, image.get("width"), image.get("height"))
        entry.fields = scalars(image, IMAGE_KEYS)
        entry.id = id = key(image.get("id"))
        rows[id] = builder.add_image(entry)
        if uses[id] > 1:
            builder.skip_image(entry, file, "repeated id", f"{name} shares the id {id}, so its labels are not known")
        elif not found:
            builder.skip(name, "missing image", "the file was not found")
    return rows


def _read_file(builder: Builder, top: Finder, file: str) -> None:
    extras: set[str] = set()
    annotators = Annotators()

    def slim(item: dict[str, Any]) -> Any:
        """Annotations become tuples as they are parsed, so that masks are never all in memory."""
        if "image_id" not in item or "file_name" in item:
            return item
        get = item.get
        if not KNOWN.issuperset(item):
            extras.update(name for name in item.keys() - KNOWN if item[name])
            annotators.add(key(item["image_id"]), item)
        ignore = get("iscrowd") in (1, "1") or get("ignore") in (1, "1")
        return (
            get("id"),
            item["image_id"],
            get("category_id"),
            get("bbox"),
            ignore,
            bool(get("segmentation") or get("keypoints")),
        )

    content = load_json(builder.source.root / file, builder.source.encoding, slim)
    if not isinstance(content, dict) or not isinstance(content.get("images"), list):
        raise InputError(f"{file} is not a COCO data set: it has no list of `images`.")
    classes = _classes(builder, file, content.get("categories") or [])
    builder.class_ids |= classes
    rows = _read_images(builder, top, file, content["images"])
    for entry in (builder.entries[row] for row in rows.values()):
        annotators.credit(entry.id, entry)
    builder.extras |= {f"`{name}`" for name in extras}
    annotations = content.get("annotations") or []
    for position, annotation in enumerate(annotations):
        annotations[position] = None  # Frees it while the columns grow.
        if not isinstance(annotation, tuple):
            builder.skip(file, "malformed label", f"annotation {position + 1} has no `image_id`")
            continue
        id, image_id, category, box, ignore, outlined = annotation
        id, row = (
            str(position + 1 if id is None else id),
            rows.get(str(image_id) if type(image_id) is int else key(image_id)),
        )
        label = classes.get(str(category) if type(category) is int else key(category))
        if row is None:
            builder.skip(file, "missing image", f"annotation {id}: no image has the id {image_id}")
        elif label is None:
            builder.skip_label(row, f"annotation {id}", f"no category has the id {category}")
        else:
            try:
                x, y, w, h = map(float, box)
                builder.add_label(row, id, position, label, [x, y, x + w, y + h], ignore, outlined)
            except (TypeError, ValueError, OverflowError):
                builder.skip_label(row, f"annotation {id}", f"expected 4 numbers in `bbox`, got {str(box)[:60]}")


def read(source: Source, files: list[str]) -> Dataset:
    builder, found = Builder(source, "coco"), label_files(source, files)
    top = _top_finder(source, files)
    for file in found:
        _read_file(builder, top, file)
    builder.settle_names()
    places = {entry.place for entry in builder.entries}
    return builder.build([file for file in files if file not in places] if source.is_folder else found)


def _box(xyxy: tuple[float, ...], digits: int) -> dict[str, Any]:
    x1, y1, x2, y2 = xyxy
    return {
        "bbox": [round(v, digits) for v in (x1, y1, x2 - x1, y2 - y1)],
        "area": round((x2 - x1) * (y2 - y1), digits),
    }


def _next_id(items: list[Any]) -> int:
    ids = (key(item.get("id")) for item in items if isinstance(item, dict))
    return max((int(id) for id in ids if id.isdecimal()), default=0) + 1


def _rewrite_file(dataset: Dataset, file: str, edits: Edits, dropped: set[int]) -> bytes:
    content = load_json(dataset.source.root / file, dataset.source.encoding)
    images, annotations = content["images"], content.get("annotations") or []
    categories, positions = content.setdefault("categories", []), dataset.column("position")
    category_ids = {_class_name(category): category["id"] for category in categories}
    next_id, deleted = _next_id(annotations), set()
    has_masks = any(isinstance(item, dict) and "segmentation" in item for item in annotations[:1])
    for edit in (edit for changes in edits.values() for edit in changes):
        if edit.position is None:
            annotations.append({"id": next_id, "image_id": images[positions[edit.image]]["id"], "iscrowd": 0})
            annotations[-1] |= {"segmentation": []} if has_masks else {}
            next_id += 1
        elif edit.deletes:
            deleted.add(edit.position)
        annotation = annotations[-1 if edit.position is None else edit.position]
        if edit.label is not None:
            if (name := dataset.classes[edit.label]) not in category_ids:
                category_ids[name] = _next_id(categories)
                categories.append({"id": category_ids[name], "name": name})
            annotation["category_id"] = category_ids[name]
        if edit.xyxy:
            annotation |= _box(edit.xyxy, 2)
    gone = {int(positions[row]) for row in dropped}
    gone_ids = {key(images[position].get("id")) for position in gone}
    content["images"] = [image for position, image in enumerate(images) if position not in gone]
    content["annotations"] = [
        item
        for position, item in enumerate(annotations)
        if position not in deleted and not (isinstance(item, dict) and key(item.get("image_id")) in gone_ids)
    ]
    return json.dumps(content, ensure_ascii=False).encode(dataset.source.encoding)


def rewrite(dataset: Dataset, edits: Edits, dropped: set[int]) -> Files:
    sources = dataset.column("source")
    return {
        file: _rewrite_file(
            dataset,
            file,
            {row: edits[row] for row in edits if sources[row] == file},
            {r for r in dropped if sources[r] == file},
        )
        for file in {sources[row] for row in (*edits, *dropped)}
    }


def write(dataset: Dataset) -> tuple[Files, list[str]]:
    images, annotations = [], list[dict[str, Any]]()
    for id, image in enumerate(dataset.table.to_pylist(), 1):
        images.append({"id": id, "file_name": image["place"], "width": image["width"], "height": image["height"]})
        images[-1] |= {"split": image["split"]} if image["split"] else {}
        for label in image["labels"]:
            ids = {"id": len(annotations) + 1, "image_id": id, "category_id": label["label"] + 1}
            annotations.append(ids | _box(tuple(label[edge] for edge in EDGES), 4) | {"iscrowd": int(label["ignore"])})
    categories = [{"id": id, "name": name} for id, name in enumerate(dataset.classes, 1)]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    return {"labels.json": json.dumps(content).encode()}, dataset.table["place"].to_pylist()


def merge(dataset: Dataset) -> tuple[Files, list[str]]:
    """A COCO set as one file, with every field kept. Ids are renewed only if there were several files."""
    entries = dataset.table.select(["source", "position", "place", "split"]).to_pylist()
    contents = {
        file: load_json(dataset.source.root / file, dataset.source.encoding)
        for file in dict.fromkeys(entry["source"] for entry in entries)
    }
    for entry in entries:
        image = contents[entry["source"]]["images"][entry["position"]]
        image |= {"file_name": entry["place"]} | ({"split": entry["split"]} if entry["split"] else {})
    merged: dict[str, Any] = next(iter(contents.values()), {"images": [], "annotations": [], "categories": []})
    if len(contents) > 1:
        merged = merged | _renumbered(list(contents.values()))
    return {"labels.json": json.dumps(merged).encode()}, [entry["place"] for entry in entries]


def _renumbered(contents: list[dict[str, Any]]) -> dict[str, list[Any]]:
    categories: dict[str, Any] = {}
    images: list[Any] = []
    annotations: list[Any] = []
    for content in contents:
        category_ids, image_ids = {}, dict[str, int]()
        for category in content.get("categories") or []:
            kept = categories.setdefault(_class_name(category), category | {"id": len(categories) + 1})
            category_ids[key(category["id"])] = kept["id"]
        for image in (image for image in content["images"] if isinstance(image, dict)):
            images.append(image | {"id": image_ids.setdefault(key(image.get("id")), len(images) + 1)})
        for item in (item for item in content.get("annotations") or [] if isinstance(item, dict)):
            image_id, category_id = (
                image_ids.get(key(item.get("image_id"))),
                category_ids.get(key(item.get("category_id"))),
            )
            annotations.append(item | {"id": len(annotations) + 1, "image_id": image_id, "category_id": category_id})
    return {"images": images, "annotations": annotations, "categories": list(categories.values())}
