"""A JSON file for each image, as AI Hub ships its sets. A field mapping says where the file keeps what."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path, PurePosixPath
from typing import Any

from fairset.data.box_styles import BOX_FORMATS, four_numbers, numbers_in, respelt
from fairset.data.builder import Builder
from fairset.data.class_map import class_name
from fairset.data.fields import Annotators, scalars
from fairset.data.files import MAX_PER_IMAGE_FILE_BYTES, with_suffix
from fairset.data.formats import common
from fairset.data.formats.common import Edits, Files, Layout
from fairset.data.json_files import dump_json, load_json, next_id, parse_json
from fairset.data.schema import Dataset, Edit
from fairset.data.source import Source
from fairset.errors import InputError

FILES_TRIED = 20
PATHS_SHOWN = 20
ABOUT_IMAGE = ("image", "width", "height", "size", "objects")


def _step(item: Any, step: str) -> Any:
    """The key or index that a step of a path stands for. Sets spell one key in several ways from file to file."""
    if isinstance(item, list):
        return int(step) if step.isdecimal() and int(step) < len(item) else None
    if not isinstance(item, dict) or step in item:
        return step if isinstance(item, dict) else None
    return next((key for key in item if key.casefold().strip(". ") == step.casefold().strip(". ")), None)


def get(item: Any, path: str | None) -> Any:
    """What lies at a path such as `image/size/0`, or None."""
    for step in (path or "").split("/"):
        if (key := _step(item, step)) is None:
            return None
        item = item[key]
    return item


def _put(item: Any, path: str, value: Any) -> None:
    *steps, last = path.split("/")
    for step in steps:
        item = item.setdefault(step, {}) if (key := _step(item, step)) is None else item[key]
    item[last if (key := _step(item, last)) is None else key] = value


def _box_paths(mapping: Mapping[str, str]) -> list[str]:
    return [path.strip() for path in mapping["box"].split(",")]


def _load(source: Source, path: Path) -> Any:
    return load_json(path, source.encoding, MAX_PER_IMAGE_FILE_BYTES)


def _sample(source: Source, files: list[str]) -> Iterator[Any]:
    files = common.with_suffixes(source, files, ".json")
    for file in files[:: len(files) // FILES_TRIED + 1]:
        with suppress(InputError):
            yield _load(source, source.root / file)


def fits(source: Source, files: list[str]) -> bool:
    """A job has one mapping for all its data sets, and some of them may be in other formats."""
    mapping = source.field_map
    if not source.is_folder or "objects" not in mapping:
        return False
    return any(
        isinstance(get(document, mapping["objects"]), list)
        and ("image" not in mapping or isinstance(get(document, mapping["image"]), str))
        for document in _sample(source, files)
    )


def _paths(item: Any, depth: int = 4) -> list[str]:
    if depth and isinstance(item, list) and item and isinstance(item[0], dict):
        return [f"[{', '.join(item[0])}]"]
    if depth and isinstance(item, dict):
        return [
            f"{key}/{path}".rstrip("/").replace("/[", " [") for key in item for path in _paths(item[key], depth - 1)
        ]
    return [""]


def remedy(source: Source, file: str) -> str:
    try:
        held = f"{file} holds {'; '.join(_paths(_load(source, source.root / file))[:PATHS_SHOWN])}."
    except InputError as error:
        held = str(error)
    advice = "The --field-map does not fit" if source.field_map else "A JSON file for each image needs a --field-map"
    return f"{advice}: {held}"


def _read_objects(builder: Builder, row: int, objects: list[Any]) -> None:
    mapping, annotators = builder.source.field_map, Annotators()
    paths = _box_paths(mapping)
    used = {path.split("/")[0] for path in (*paths, mapping["class"])} | {"id", "image_id"}
    for position, item in enumerate(objects):
        values = [get(item, path) for path in paths]
        if isinstance(item, dict) and all(value in (None, []) for value in values):
            builder.extras.add("labels without a box")
            continue
        try:
            numbers, name = four_numbers(*values), get(item, mapping["class"])
            if isinstance(name, list | dict | None) or not class_name(name):
                raise ValueError(f"expected a class in `{mapping['class']}`, got {str(name)[:60]}")
        except ValueError as error:
            builder.skip_label(row, f"object {position + 1}", str(error))
            continue
        ignore = common.is_set(get(item, mapping.get("ignore")))
        id = position + 1 if get(item, "id") is None else get(item, "id")
        builder.add_label(row, str(id), position, builder.class_of(class_name(name)), numbers, ignore)
        if isinstance(item, dict):
            annotators.add(row, item)
            builder.extras.update(f"`{key}`" for key in item.keys() - used if item[key])
    annotators.credit(row, builder.entries[row])


def _read_document(builder: Builder, row: int, document: Any) -> None:
    mapping, entry = builder.source.field_map, builder.entries[row]
    objects = get(document, mapping["objects"])
    if not isinstance(objects, list | None) or (objects is None and get(document, mapping.get("image")) is None):
        cause = f"it has no list at `{mapping['objects']}`"
        builder.skip_image(entry, str(entry.source), "malformed label file", cause)
        return
    if "size" in mapping or "width" in mapping:
        size = [get(document, mapping.get(name)) for name in ("width", "height")]
        with suppress(TypeError, ValueError, OverflowError):
            size = [*numbers_in(get(document, mapping.get("size"))), 0, 0]
        builder.declare_size(entry, size[0], size[1])
    used = {mapping[name].replace("/", ".") for name in ABOUT_IMAGE if name in mapping}
    entry.fields = scalars(document, used) if isinstance(document, dict) else None
    _read_objects(builder, row, objects or [])


def read(builder: Builder, files: list[str]) -> list[str]:
    source, layout = builder.source, Layout(builder, files)
    if missing := [name for name in ("class", "box") if not source.field_map.get(name)]:
        raise InputError(f"The --field-map needs `{missing[0]}`: where an object keeps its {missing[0]}.")
    common.take_box_style(builder, BOX_FORMATS)
    layout.pair_all(
        common.with_suffixes(source, files, ".json"),
        lambda *file: str(get(parse_json(*file), source.field_map.get("image")) or ""),
    )
    for row, document in layout.contents(layout.add_images(), parse_json):
        _read_document(builder, row, document)
    if not builder.classes and "labels without a box" in builder.extras:
        example = next(iter(layout.label_file.values()))
        raise InputError(f"No object has a box at `{source.field_map['box']}`. {remedy(source, example)}")
    builder.sort_classes()
    return layout.files


class _Editor:
    """Changes documents, and makes new documents and objects in the shape of those that the data set has."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.mapping = dataset, dataset.source.field_map
        self.paths = _box_paths(self.mapping)
        self.example: Any = {}
        if len(labels := dataset.labels):
            file = dataset.column("source")[labels.image[0]]
            with suppress(InputError, TypeError, IndexError):  # The image may come from another data set.
                objects = get(_load(dataset.source, dataset.source.root / file), self.mapping["objects"])
                self.example = objects[labels.position[0]]

    def new_document(self, name: str, size: list[int]) -> Any:
        document: dict[str, Any] = {}
        values = {"image": name, "width": size[0], "height": size[1], "size": size, "objects": []}
        for role in (role for role in ABOUT_IMAGE if role in self.mapping):
            _put(document, self.mapping[role], values[role])
        return document

    def change(self, item: Any, label: int | None, numbers: list[float] | None) -> Any:
        if label is not None:
            name, path = self.dataset.classes[label], self.mapping["class"]
            _put(item, path, int(name) if isinstance(get(self.example, path), int) and name.isdecimal() else name)
        if numbers:
            rest, plain = iter(numbers), [0.0] * 4 if len(self.paths) == 1 else 0.0
            for path in self.paths:
                known = [value for value in (get(item, path), get(self.example, path)) if value is not None]
                _put(item, path, respelt([*known, plain][0], rest))
        return item

    def new_object(self, objects: list[Any]) -> Any:
        """Attributes are not copied: they would be claims about an object that nobody has looked at."""
        roots = {_step(self.example, path.split("/")[0]) for path in self.paths}
        item = {key: deepcopy(self.example[key]) for key in roots if isinstance(key, str)}
        item |= {"id": next_id(objects)} if isinstance(get(self.example, "id"), int) else {}
        return item | ({"image_id": objects[0]["image_id"]} if objects and "image_id" in objects[0] else {})

    def apply(self, document: Any, edits: list[Edit]) -> Any:
        objects = get(document, self.mapping["objects"]) or []
        for edit in edits:
            objects += [self.new_object(objects)] if edit.position is None else []
            item = objects[-1 if edit.position is None else edit.position]
            self.change(item, edit.label, self.dataset.spelt(edit.image, edit.xyxy) if edit.xyxy else None)
        deleted = {edit.position for edit in edits if edit.deletes}
        _put(document, self.mapping["objects"], [item for n, item in enumerate(objects) if n not in deleted])
        return document


def rewrite(dataset: Dataset, edits: Edits, dropped: set[int]) -> Files:
    editor, new_file, encoding = _Editor(dataset), common.beside(dataset, ".json"), dataset.source.encoding
    files = common.without_dropped(dataset, common.image_lists(dataset), dropped)
    for row, changes, file, original in common.originals(dataset, edits):
        place = dataset.table["place"][row].as_py()
        if file:
            document = parse_json(original, file, encoding)
        else:
            document = editor.new_document(PurePosixPath(place).name, dataset.sizes[row].tolist())
        files[file or new_file(place)] = dump_json(editor.apply(document, list(changes)), encoding, like=original)
    return files


def write(dataset: Dataset) -> tuple[Files, list[str]]:
    """In the layout of the data set's own field mapping."""
    editor, files, places = _Editor(dataset), {}, []
    for name, (image, labels), size in zip(
        common.flat_names(dataset), common.labelled(dataset), dataset.sizes, strict=True
    ):
        document, objects = editor.new_document(name, size.tolist()), list[Any]()
        for label, xyxy, ignore in labels:
            numbers = dataset.box_style.numbers(xyxy, size)
            objects.append(editor.change(editor.new_object(objects), label, numbers))
            if "ignore" in editor.mapping:
                _put(objects[-1], editor.mapping["ignore"], int(ignore))
        _put(document, editor.mapping["objects"], objects)
        folder = f"{image['split']}/" if image["split"] else ""
        files[f"{folder}labels/{with_suffix(name, '.json')}"] = dump_json(document, dataset.source.encoding)
        places.append(f"{folder}images/{name}")
    return files, places
