"""Writes data sets: a copy in the input's own format with edits applied, or a conversion to another."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fairset.data import access
from fairset.data.formats import FORMATS, coco, kitti
from fairset.data.formats.common import Writers
from fairset.data.images import turn_boxes
from fairset.data.json_files import no_collections
from fairset.data.overview import damaged_images
from fairset.data.parquet import image_bytes, is_parquet
from fairset.data.schema import Dataset, Edit
from fairset.data.source import Source
from fairset.data.storage import is_remote, new_folder
from fairset.errors import InputError

# Files to copy, by their path in the new data set. Images come as text, and only they may be linked.
Copies = dict[str, str | Path]


def refuse_inside(out: Path, *sources: Source) -> None:
    for path in (path for source in sources for path in (source.path, source.images) if path):
        target, given = (access.joined(place.resolve(), "") for place in (out, path))
        if target.startswith(given) or given.startswith(target):
            raise InputError(f"{out} overlaps the input {path}, which is never written to. Choose an --out elsewhere.")


def _make_folders(folder: Path, files: Iterable[str]) -> None:
    for parent in {file.rpartition("/")[0] for file in files}:
        (folder / parent).mkdir(parents=True, exist_ok=True)


def fill(folder: Path, files: Mapping[str, bytes | Callable[[Path], None]]) -> None:
    _make_folders(folder, files)
    for name, content in files.items():
        if callable(content):
            content(folder / name)
        else:
            with open(f"{folder}/{name}", "wb") as file:  # noqa: PTH123 (a Path takes as long again)
                file.write(content)


def write_files(
    out: Path, files: Mapping[str, bytes | Callable[[Path], None]], copies: Copies, link: bool = False
) -> None:
    with new_folder(out) as folder:
        fill(folder, files)
        _make_folders(folder, copies)

        def place(name: str) -> None:
            # Label files are always copies: an editor would write through a link, into the input.
            if link and isinstance(copies[name], str) and not is_remote(copies[name]):
                (folder / name).symlink_to(copies[name])
            else:
                access.copy(copies[name], folder / name)

        list(access.each(place, copies.keys() - files.keys(), next(filter(is_remote, copies.values()), None)))


def _by_image(dataset: Dataset, edits: Iterable[Edit], gone: set[int]) -> dict[int, list[Edit]]:
    """In the pixels that each image was labelled in, and with the changes that the class mapping asks for."""
    changes = dataset.class_change.labels.tolist() if dataset.class_change else []
    mapped = {(image, position): label for image, position, label in changes}
    by_image, turns = defaultdict(list), dataset.column("turn")
    for edit in edits:
        if (label := mapped.pop((edit.image, edit.position), None)) is not None and edit.xyxy and edit.label is None:
            edit = replace(edit, label=label)
        if edit.xyxy:
            stored = turn_boxes(edit.xyxy, dataset.sizes[edit.image], turns[edit.image], back=True)
            edit = replace(edit, xyxy=tuple(stored.tolist()))
        by_image[edit.image].append(edit)
    for (image, position), label in mapped.items():
        by_image[image].append(Edit(image, position, None if label < 0 else label))
    return {image: changes for image, changes in by_image.items() if image not in gone}


def edited_copy(dataset: Dataset, edits: Iterable[Edit] = (), dropped: Iterable[int] = ()) -> tuple[Writers, Copies]:
    """The files to write and those to copy. Whatever no edit touches comes through as it was."""
    gone = set(dropped)
    images = dataset.table.select(["path", "place", "source"]).to_pylist()
    kept = [image for row, image in enumerate(images) if row not in gone]
    files = FORMATS[dataset.format].rewrite(dataset, _by_image(dataset, edits, gone), gone)
    unused = {images[row]["source"] for row in gone} - {image["source"] for image in kept}
    copies: Copies = {file: dataset.source.root / file for file in dataset.files if file not in unused}
    return files, copies | {i["place"]: i["path"] for i in kept if i["path"] and not is_parquet(i["path"])}


def with_images(dataset: Dataset, labels: Mapping[str, Any], places: list[str]) -> tuple[Writers, Copies]:
    """New label files, and the images at their new places. Those in Parquet files are unpacked."""

    def unpack(path: str, position: int, target: Path) -> None:
        target.write_bytes(image_bytes(path, position))

    files, copies = dict(labels), Copies()
    for place, image in zip(places, dataset.table.select(["path", "position"]).to_pylist(), strict=True):
        if place and image["path"] and is_parquet(image["path"]):
            files[place] = partial(unpack, image["path"], image["position"])
        elif place and image["path"]:
            copies[place] = image["path"]
    return files, copies


def _convertible(dataset: Dataset, to: str) -> np.ndarray:
    """An image whose labels could not be read would pass for background in the new format."""
    needs_size = to == "yolo" or dataset.box_style.relative
    kept = dataset.column("readable") & (dataset.sizes.all(1) | (not needs_size))
    kept[list(damaged_images(dataset))] = False
    if len(dataset) and not kept.any():
        raise InputError(f"No image of {dataset.source.path} was found and readable. Name their folder with --images.")
    return kept


@no_collections()
def convert(dataset: Dataset, to: str, out: Path, link: bool = False, labels_only: bool = False) -> list[str]:
    """Writes the data set as `to`, and returns what that format could not carry."""
    refuse_inside(out, dataset.source)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not empty. Choose a new folder with --out.")
    if to == "json" != dataset.format:
        raise InputError(
            "--to json keeps the layout of a data set that has a JSON file for each image. Choose another."
        )
    if labels_only and to == "huggingface":
        raise InputError("Hugging Face's Parquet holds the images, so it can't go with --labels-only.")
    lost = _left_out(dataset)
    try:
        if to != dataset.format:
            kept = _convertible(dataset, to)
            lost += _not_carried(dataset, to, kept)
            dataset = dataset if kept.all() else replace(dataset, table=dataset.table.filter(kept))
        if to == dataset.format != "coco":
            files, copies = edited_copy(dataset)
            copies = {name: file for name, file in copies.items() if isinstance(file, Path) or not labels_only}
        else:
            merged = to == dataset.format
            labels, places = (
                coco.merge(dataset, _by_image(dataset, (), set())) if merged else FORMATS[to].write(dataset)
            )
            files, copies = (Writers(labels), {}) if labels_only else with_images(dataset, labels, places)
        write_files(out, files, copies, link)
    except (OSError, ValueError) as error:  # Such as a name that the file system or XML can't hold.
        raise InputError(f"{out} can't be written: {error}") from error
    return lost


def _left_out(dataset: Dataset) -> list[str]:
    count = (dataset.class_change.labels[:, 2] < 0).sum() if dataset.class_change else 0
    return [f"{count} labels of the classes that --class-map ignores"] if count else []


def _not_carried(dataset: Dataset, to: str, kept: np.ndarray) -> list[str]:
    lost = sorted(dataset.extras)
    if dataset.fields and to in ("yolo", "voc", "kitti", "cvat"):
        lost.append(f"the images' {', '.join(f'`{name}`' for name in sorted(dataset.fields))}")
    if (ignored := dataset.labels.ignore.sum()) and to in ("yolo", "kitti"):
        lost.append(f"{'the classes of ' if to == 'kitti' else ''}{ignored} crowd, DontCare or difficult regions")
    if to == "kitti" and any(kitti.spelt(name) != name for name in dataset.classes):
        lost.append("spaces in class names, which became underscores")
    if to in ("voc", "kitti", "bdd", "table") and (
        unused := len(dataset.classes) - len(np.unique(dataset.labels.label))
    ):
        lost.append(f"{unused} classes without a label")
    if len(names := np.array(dataset.names, object)[~kept]):
        lost.append(f"{len(names)} images that are unreadable or have unreadable labels, such as {names[0]}")
    if skipped := sum(problem.skipped for problem in dataset.problems):
        lost.append(f"what could not be read in {skipped} places, which `fairset inspect` lists")
    return lost
