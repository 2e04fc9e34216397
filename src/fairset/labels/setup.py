"""Fits the method to a data set before anything is trained: input size, training sample and folds."""

import numpy as np

from fairset.data.boxes import Boxes, side
from fairset.data.overview import class_counts
from fairset.duplicates.groups import components
from fairset.duplicates.pairs import Pairs
from fairset.duplicates.verification import FLOORS, NEAR, SAME_VIEW
from fairset.errors import InputError

MIN_LABELLED_IMAGES = 30
# A class needs this many labels, in this many images, for its errors to be told from its variety.
MIN_CLASS_LABELS, MIN_CLASS_IMAGES = 20, 8
# Small objects should span two cells of the dense head.
SMALL_OBJECT_PIXELS = 16
# Sides of a square with the input's area.
USUAL_SIDE, MAX_SIDE, SIDE_STEP = 448, 1024, 32
# Features take 6.6 bytes for each input pixel.
MAX_SAMPLE_PIXELS = 450_000_000
MAX_SAMPLE_IMAGES = 2500
MAX_GROUP_SHARE = 0.25


def common_classes(labels: Boxes, classes: int) -> np.ndarray:
    boxes, images = class_counts(labels, classes)
    return (boxes >= MIN_CLASS_LABELS) & (images >= MIN_CLASS_IMAGES)


def require_enough(labels: Boxes, classes: int) -> None:
    if (labelled := len(np.unique(labels.image))) < MIN_LABELLED_IMAGES:
        raise InputError(
            f"Only {labelled} readable images have labels, and the models need {MIN_LABELLED_IMAGES} to learn from. "
            "Add images, or see what `fairset inspect` says about them."
        )
    if not common_classes(labels, classes).any():
        raise InputError(
            f"No class has {MIN_CLASS_LABELS} labels in {MIN_CLASS_IMAGES} images. Add images, or merge classes."
        )


def input_side(labels: Boxes, sizes: np.ndarray, classes: int) -> int:
    """Large enough for the small objects, also those of a class that has few, and never much above the images' own."""
    image_side = np.sqrt(sizes.prod(1))[labels.image]
    relative = side(labels.xyxy) / image_side
    by_class = [np.quantile(relative[labels.label == c], 0.2) for c in np.flatnonzero(common_classes(labels, classes))]
    needed, native = SMALL_OBJECT_PIXELS / min(np.quantile(relative, 0.1), *by_class), np.median(image_side)
    chosen = min(max(needed, min(USUAL_SIDE, 1.25 * native)), 1.5 * native, MAX_SIDE)
    return max(4, round(chosen / SIDE_STEP)) * SIDE_STEP


def learnable(judged: np.ndarray, doubtful: np.ndarray) -> np.ndarray:
    """The images to learn from. Where most are in doubt, as rotated phone photos are, they will have to do."""
    return judged & ~doubtful if doubtful[judged].mean() < 0.5 else judged


def training_sample(labels: Boxes, eligible: np.ndarray, pixels: int, rng: np.random.Generator) -> np.ndarray:
    """Which images to train on: all that fit, and else a draw that favours those with a rare class."""
    room = min(MAX_SAMPLE_IMAGES, MAX_SAMPLE_PIXELS // pixels)
    rarity = np.full(len(eligible), 1 / len(eligible))
    np.maximum.at(rarity, labels.image, 1 / class_counts(labels, labels.label.max() + 1)[1][labels.label])
    order = np.argsort(rng.exponential(size=len(eligible)) / rarity)
    sample = np.zeros(len(eligible), bool)
    sample[order[eligible[order]][:room]] = True
    return sample


def fold_links(pairs: Pairs, usable: np.ndarray) -> np.ndarray:
    """The pairs that must share a fold: copies always, and frames that are nearly alike as far as folds allow.

    All frames of a fixed camera are somewhat alike, so the bar rises until no group holds much of the set.
    """
    for floor in np.linspace(SAME_VIEW, FLOORS[NEAR], 8):
        links = pairs[pairs.similarity >= floor].links
        if np.bincount(components(len(usable), links)).max() <= MAX_GROUP_SHARE * usable.sum():
            break
    return links


def require_separate(fold: np.ndarray, labelled: np.ndarray) -> None:
    """Refuses folds of which one would leave its models too little to learn from."""
    if labelled.sum() - np.bincount(fold[labelled]).max(initial=0) < MIN_LABELLED_IMAGES / 3:
        raise InputError(
            "Nearly all images to learn from are near-copies or one named group, and no model may judge a group that "
            "it trained on. Add other scenes, or use a finer --group-by."
        )
