"""What `fairset inspect` shows: counts, classes, box sizes and problems."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import numpy as np

from fairset.data.access import REQUESTS_AT_ONCE
from fairset.data.boxes import Boxes, side
from fairset.data.images import UnreadableImage, decode
from fairset.data.schema import Dataset, Problem
from fairset.data.storage import is_remote

# COCO's size bands, with the smallest split in two: distant pedestrians are often under 16 pixels.
SIZE_BANDS = {"under 16 px": 0, "16 to 32 px": 16, "32 to 96 px": 32, "96 px and up": 96}


def size_band(xyxy: np.ndarray) -> np.ndarray:
    return np.searchsorted(list(SIZE_BANDS.values()), side(xyxy), "right") - 1


def class_counts(labels: Boxes, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """For each class, its labels and the images that hold one."""
    present = np.unique(labels.image * classes + labels.label) % max(1, classes)
    return np.bincount(labels.label, minlength=classes), np.bincount(present, minlength=classes)


def _damaged_images(dataset: Dataset) -> list[Problem]:
    def problem(row: int) -> Problem | None:
        try:
            decode(dataset.table["path"][row].as_py(), pixels=1)
        except UnreadableImage as error:
            return Problem(dataset.names[row], "unreadable image", str(error), skipped=True)
        return None

    with ThreadPoolExecutor(
        REQUESTS_AT_ONCE if is_remote(dataset.source.images or dataset.source.path) else None
    ) as pool:
        return list(filter(None, pool.map(problem, np.flatnonzero(dataset.present).tolist())))


def overview(dataset: Dataset) -> dict[str, Any]:
    labels = dataset.labels[~dataset.labels.ignore]
    boxes, images = class_counts(labels, len(dataset.classes))
    return {
        "format": dataset.format,
        "images": len(dataset),
        "boxes": len(labels),
        "ignored_regions": len(dataset.labels) - len(labels),
        "images_without_boxes": len(dataset) - len(np.unique(labels.image)),
        "splits": dict(Counter(split for split in dataset.column("split") if split)),
        "classes": {name: {"boxes": int(boxes[n]), "images": int(images[n])} for n, name in enumerate(dataset.classes)},
        "box_sizes": dict(zip(SIZE_BANDS, np.bincount(size_band(labels.xyxy), minlength=4).tolist(), strict=True)),
        "problems": [asdict(problem) for problem in dataset.problems + _damaged_images(dataset)],
    }
