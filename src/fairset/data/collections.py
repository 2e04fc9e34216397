"""Image sets without boxes: folders of images, and Parquet files as Hugging Face writes them."""

from collections import Counter
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairset.data import access
from fairset.data.class_map import class_name, new_names
from fairset.data.files import is_image, parts, split_in, split_of, stem_key, suffix
from fairset.data.formats import FORMATS, locate, read_as, recognise, remedy
from fairset.data.parquet import checked_parquet, description, image_column, is_parquet
from fairset.data.parquet import image_bytes as image_bytes
from fairset.data.schema import IMAGES, Dataset, Problem
from fairset.data.source import Source
from fairset.errors import InputError

LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "category", "target")
# Folders that every image of a set may lie in, and which name no class.
PLAIN_FOLDERS = ("images", "data")


def _dataset(source: Source, format: str, columns: dict[str, list], labels: list[str | None]) -> Dataset:
    constant = {"width": 0, "height": 0, "turn": 1, "readable": True, "doubtful": False, "labels": []}
    values = columns | {"category": labels}
    table = pa.table({name: values.get(name, [constant.get(name)] * len(labels)) for name in IMAGES.names}, IMAGES)
    return Dataset(source, format, table, sorted(set(filter(None, labels))))


def _read_folder(source: Source, images: list[str]) -> Dataset:
    def label(image: str) -> str | None:
        return next((name for name in parts(image)[:-1] if not split_in([name]) and name not in PLAIN_FOLDERS), None)

    paths, splits = [access.joined(source.root, image) for image in images], list(map(split_of, images))
    return _dataset(
        source, "folder", {"image": images, "path": paths, "place": images, "split": splits}, list(map(label, images))
    )


def label_column(schema: pa.Schema) -> tuple[str | None, list[str]]:
    """The column of classes, and their names if it holds numbers."""
    simple = {field.name.lower(): field.name for field in schema if not pa.types.is_nested(field.type)}
    column = next((simple[name] for name in LABEL_COLUMNS if name in simple), None)
    features = description(schema).get("info", {}).get("features", {})
    return column, features.get(column, {}).get("names", [])


def _parquet_rows(source: Source, name: str) -> tuple[list[str | None], list[str | None]]:
    """Each row's own name and class."""
    with checked_parquet(source.root / name) as file:
        field = image_column(file)
        assert field
        column, classes = label_column(file.schema_arrow)
        names = labels = [None] * file.metadata.num_rows
        if pa.types.is_struct(field.type) and field.type.get_field_index("path") >= 0:
            names = pc.struct_field(file.read([f"{field.name}.path"])[0], "path").to_pylist()
        if column:
            labels = file.read([column])[0].to_pylist()
    # Hugging Face writes -1 where a class is withheld.
    named: dict[object, str | None] = {None: None, -1: None} | dict(enumerate(classes))
    return list(names), [named.get(label, str(label)) for label in labels]


def _read_parquet(source: Source, files: list[str]) -> Dataset:
    columns: dict[str, list] = {name: [] for name in ("image", "path", "source", "position", "split")}
    labels = []
    for file in files:
        names, classes = _parquet_rows(source, file)
        split = split_in([*parts(file)[:-1], *PurePosixPath(file).stem.split("-")])
        for name, value in {"path": str(source.root / file), "source": file, "split": split}.items():
            columns[name] += [value] * len(names)
        columns["image"] += names
        columns["position"] += range(len(names))
        labels += classes
    uses = Counter(columns["image"])
    rows = zip(columns["image"], columns["source"], columns["position"], strict=True)
    columns["image"] = columns["place"] = [
        name if name and uses[name] == 1 else f"{file}#{row}" for name, file, row in rows
    ]
    return _dataset(source, "parquet", columns, labels)


def _holds_images(path: Path) -> bool:
    with checked_parquet(path) as file:
        return image_column(file) is not None


def _unread_text(images: list[str], files: list[str]) -> str | None:
    stems = {stem_key(image)[-1] for image in images}
    file = next((file for file in files if suffix(file) in (".txt", ".xml") and stem_key(file)[-1] in stems), None)
    return file and f"Files such as {file} are not YOLO, KITTI or VOC labels, so the set is read as plain images."


def _with_mapped_classes(dataset: Dataset) -> Dataset:
    """An image whose class is ignored stays, without one."""
    if not dataset.source.class_map:
        return dataset
    names, unknown = new_names(list(map(class_name, dataset.classes)), dataset.source.class_map)
    new = {old: names[class_name(old)] for old in dataset.classes}
    categories = pa.array(map(new.get, dataset.column("category")), pa.string())
    table = dataset.table.set_column(IMAGES.get_field_index("category"), "category", categories)
    problems = [Problem("--class-map", "unknown class", unknown, skipped=False)] if unknown else []
    return replace(dataset, table=table, classes=sorted(set(filter(None, new.values()))), problems=problems)


def read_images(source: Source) -> Dataset:
    """Any set of images: with boxes, with classes, or with nothing."""
    located, files = locate(source)
    listed = files if located.is_folder else [located.path.name]
    if format := recognise(located, files):
        return read_as(format, located, files)
    if parquet := [file for file in listed if is_parquet(file) and _holds_images(located.root / file)]:
        return _with_mapped_classes(_read_parquet(located, parquet))
    if images := list(filter(is_image, listed)):
        dataset = _with_mapped_classes(_read_folder(located, images))
        if advice := remedy(located, files) or _unread_text(images, files):
            dataset.problems.append(Problem(located.path.name, "unread labels", advice, skipped=False))
        return dataset
    advice = remedy(located, files) or "Give a folder of images, a Parquet file or a detection data set."
    raise InputError(f"{source.path} holds no images, and no labels in a format that Fairset knows. {advice}")


def require_images(*datasets: Dataset) -> None:
    for dataset in datasets:
        if not dataset.present.any():
            raise InputError(
                f"No image of {dataset.source.path} was found and readable. Name their folder with --images."
            )


def categories(dataset: Dataset) -> np.ndarray:
    """Each image's class, or None. With boxes, it is the class that most of them have."""
    labels, result = dataset.labels[~dataset.labels.ignore], dataset.column("category").copy()
    kinds, counts = np.unique(np.stack([labels.image, labels.label], 1), axis=0, return_counts=True)
    for image, label in kinds[np.argsort(counts, kind="stable")].tolist():
        result[image] = dataset.classes[label]
    return result


def label_content(dataset: Dataset, row: int) -> str | None:
    """What an image is labelled as, in a form that two copies of it should agree on."""
    if dataset.format not in FORMATS:
        return dataset.table["category"][row].as_py()
    found = Counter(
        dataset.classes[label["label"]] for label in dataset.table["labels"][row].as_py() if not label["ignore"]
    )
    return ", ".join(f"{count} {name}" for name, count in sorted(found.items())) or "no boxes"
