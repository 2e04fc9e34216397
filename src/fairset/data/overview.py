"""What `fairset inspect` shows: counts, classes, box sizes and problems."""

from collections import Counter
from typing import Any

import numpy as np

from fairset.data import access
from fairset.data.boxes import Boxes, side
from fairset.data.images import UnreadableImage, damage
from fairset.data.parquet import image_bytes, is_parquet
from fairset.data.schema import Dataset, Problem

# COCO's size bands, with the smallest split in two: distant pedestrians are often under 16 pixels.
SIZE_BANDS = {"under 16 px": 0, "16 to 32 px": 16, "32 to 96 px": 32, "96 px and up": 96}


def size_band(xyxy: np.ndarray) -> np.ndarray:
    return np.searchsorted(list(SIZE_BANDS.values()), side(xyxy), "right") - 1


def class_counts(labels: Boxes, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """For each class, its labels and the images that hold one."""
    pairs = np.sort(labels.image * classes + labels.label)
    present = pairs[np.diff(pairs, prepend=-1) > 0] % max(1, classes)
    return np.bincount(labels.label, minlength=classes), np.bincount(present, minlength=classes)


def damaged_images(dataset: Dataset) -> dict[int, str]:
    """By row, why an image with a sound header can't be decoded."""
    paths, positions = dataset.column("path"), dataset.column("position")
    rows, packed = np.flatnonzero(dataset.present).tolist(), dataset.format in ("huggingface", "parquet")

    def cause(row: int) -> str | None:
        try:
            return damage(image_bytes(paths[row], positions[row]) if packed and is_parquet(paths[row]) else paths[row])
        except UnreadableImage as error:
            return str(error)

    # A Parquet file is read from its first row to its last.
    where = None if packed else dataset.source.images or dataset.source.path
    return {row: found for row, found in zip(rows, access.each(cause, rows, where), strict=True) if found}


def overview(dataset: Dataset) -> dict[str, Any]:
    labels = dataset.labels[~dataset.labels.ignore] if dataset.labels.ignore.any() else dataset.labels
    boxes, images = class_counts(labels, len(dataset.classes))
    whole = Counter(dataset.column("category"))
    images += np.array([whole[name] for name in dataset.classes], int)
    damaged = [
        Problem(dataset.names[row], "unreadable image", cause, True) for row, cause in damaged_images(dataset).items()
    ]
    return {
        "format": dataset.format,
        "images": len(dataset),
        "boxes": len(labels),
        "ignored_regions": len(dataset.labels) - len(labels),
        "images_without_boxes": int((np.bincount(labels.image, minlength=len(dataset)) == 0).sum()),
        "splits": dict(Counter(split for split in dataset.column("split") if split)),
        "classes": {name: {"boxes": int(boxes[n]), "images": int(images[n])} for n, name in enumerate(dataset.classes)},
        "box_sizes": dict(zip(SIZE_BANDS, np.bincount(size_band(labels.xyxy), minlength=4).tolist(), strict=True)),
        "fields": {name: len(set(column) - {None}) for name, column in dataset.fields.items()},
        "problems": [vars(problem) for problem in dataset.problems + damaged],
    }
