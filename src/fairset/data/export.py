"""Writes data sets: a copy in the input's own format with edits applied, or a conversion to another."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from fairset.data import access
from fairset.data.formats import FORMATS, coco
from fairset.data.formats.common import Files
from fairset.data.images import turn_boxes
from fairset.data.schema import Dataset, Edit
from fairset.data.source import Source
from fairset.data.storage import is_remote, new_folder
from fairset.errors import InputError


def refuse_inside(out: Path, *sources: Source) -> None:
    for path in (path for source in sources for path in (source.path, source.images) if path):
        target, given = (access.joined(place.resolve(), "") for place in (out, path))
        if target.startswith(given) or given.startswith(target):
            raise InputError(f"{out} overlaps the input {path}, which is never written to. Choose an --out elsewhere.")


def fill(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def write_files(out: Path, files: Files, copies: dict[str, str | Path], link: bool = False) -> None:
    with new_folder(out) as folder:
        fill(folder, files)
        for parent in {(folder / name).parent for name in copies}:
            parent.mkdir(parents=True, exist_ok=True)

        def place(name: str) -> None:
            # Label files are always copies: an editor would write through a link, into the input.
            if link and isinstance(copies[name], str) and not is_remote(copies[name]):
                (folder / name).symlink_to(copies[name])
            else:
                access.copy(copies[name], folder / name)

        list(access.each(place, copies.keys() - files.keys(), next(filter(is_remote, copies.values()), None)))


def edited_copy(
    dataset: Dataset, edits: Iterable[Edit] = (), dropped: Iterable[int] = ()
) -> tuple[Files, dict[str, str | Path]]:
    """The files to write and those to copy. Whatever no edit touches comes through as it was."""
    gone, by_image, turns = set(dropped), defaultdict(list), dataset.column("turn")
    for edit in (edit for edit in edits if edit.image not in gone):
        if edit.xyxy:
            stored = turn_boxes(edit.xyxy, dataset.sizes[edit.image], turns[edit.image], back=True)
            edit = replace(edit, xyxy=tuple(stored.tolist()))
        by_image[edit.image].append(edit)
    images = dataset.table.select(["path", "place", "source"]).to_pylist()
    kept = [image for row, image in enumerate(images) if row not in gone]
    files = FORMATS[dataset.format].rewrite(dataset, by_image, gone)
    unused = {images[row]["source"] for row in gone} - {image["source"] for image in kept}
    copies: dict[str, str | Path] = {file: dataset.source.root / file for file in dataset.files if file not in unused}
    return files, copies | {image["place"]: image["path"] for image in kept if image["path"]}


def convert(dataset: Dataset, to: str, out: Path) -> list[str]:
    """Writes the data set as `to`, and returns what that format could not carry."""
    refuse_inside(out, dataset.source)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not empty. Choose a new folder with --out.")
    if to == dataset.format != "coco":
        write_files(out, *edited_copy(dataset))
        return []
    files, places = coco.merge(dataset) if to == dataset.format else FORMATS[to].write(dataset)
    write_files(out, files, {place: path for place, path in zip(places, dataset.column("path"), strict=True) if path})
    return [] if to == dataset.format else _not_carried(dataset, to)


def _not_carried(dataset: Dataset, to: str) -> list[str]:
    lost = sorted(dataset.extras)
    if (ignored := dataset.labels.ignore.sum()) and to in ("yolo", "kitti"):
        lost.append(f"{'the classes of ' if to == 'kitti' else ''}{ignored} crowd, DontCare or difficult regions")
    if to == "kitti" and any(len(name.split()) > 1 for name in dataset.classes):
        lost.append("spaces in class names, which became underscores")
    if to in ("voc", "kitti") and (unused := len(dataset.classes) - len(set(dataset.labels.label))):
        lost.append(f"{unused} classes without a label")
    if skipped := sum(problem.skipped for problem in dataset.problems):
        lost.append(f"what could not be read in {skipped} places, which `fairset inspect` lists")
    return lost
