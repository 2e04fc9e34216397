"""Invents label errors for the judge to learn from. Predictions are out of fold, so nothing is retrained."""

from dataclasses import dataclass

import numpy as np

from fairset.data.boxes import Boxes, centre, clip, extent, iou, max_by, same_image_pairs, share_inside, side
from fairset.labels.kinds import BAD_BOX, MISSING, SPURIOUS, WRONG_CLASS

# Careful people overlap each other by more than this, and a box far below it is on something else.
BAD_BOX_IOU = (0.25, 0.58)
# No one draws more exactly than this, so smaller moves are no error however much IoU they cost a small box.
MIN_MOVE_PIXELS = 3
DOUBLED_SHARE = 0.1


@dataclass(frozen=True)
class Planted(Boxes):
    """Each row is one error, judged in its own copy of the image. For `missing`, the box is the label taken away."""

    kind: np.ndarray
    replaces: np.ndarray  # Position among the image's labels of the one that was damaged, or -1.

    @classmethod
    def none(cls) -> "Planted":
        empty = np.zeros(0, np.int64)
        return cls(empty, np.zeros((0, 4), np.float32), empty, empty, empty)


def plant(labels: Boxes, usable: np.ndarray, sizes: np.ndarray, per_kind: int, rng: np.random.Generator) -> Planted:
    """About `per_kind` errors of each kind, on the `usable` labels, sorted by image."""
    rows = np.flatnonzero(usable)
    position = np.arange(len(labels)) - np.searchsorted(labels.image, labels.image)
    # Some errors strike per label and some per image, so draw from between the two.
    chance = np.bincount(labels.image)[labels.image[rows]] ** -0.5

    def draw(count: int) -> np.ndarray:
        return rng.choice(rows, min(count, 3 * len(rows)), p=chance / chance.sum())

    def errors(kind: int, boxes: Boxes, replaces: np.ndarray) -> Planted:
        return Planted(boxes.image, boxes.xyxy.astype(np.float32), boxes.label, np.full(len(boxes), kind), replaces)

    removed, swapped, moved = _overlooked(labels, draw(4 * per_kind), per_kind, rng), draw(per_kind), draw(per_kind)
    other_class = _other_class(labels[swapped], labels.label[rows], rng)
    misdrawn, is_bad = _misdrawn(labels[moved], sizes, rng)
    strays = Boxes.concat([
        _strays(labels[draw(per_kind)], labels, sizes, rng),
        _doubled(labels[draw(int(per_kind * DOUBLED_SHARE))], sizes, rng),
    ])  # fmt: skip
    planted = Planted.concat([
        errors(MISSING, labels[removed], position[removed]),
        errors(WRONG_CLASS, other_class, position[swapped])[other_class.label != labels.label[swapped]],
        errors(BAD_BOX, misdrawn, position[moved])[is_bad],
        errors(SPURIOUS, strays, np.full(len(strays), -1)),
    ])  # fmt: skip
    return planted[np.argsort(planted.image, kind="stable")]


def _overlooked(labels: Boxes, rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A draw from `rows`. People mostly miss what is small for its class, or half hidden by another object."""
    boxes = labels[rows]
    size = side(boxes.xyxy).clip(1)
    usual = np.exp(np.bincount(boxes.label, np.log(size)) / np.bincount(boxes.label).clip(1))[boxes.label]
    i, j = same_image_pairs(boxes.image, labels.image)
    hidden = max_by(i, share_inside(boxes.xyxy[i], labels.xyxy[j]) * (rows[i] != j), len(rows))
    weight = np.sqrt((usual / size).clip(1 / 3, 3) * (1 + 2 * hidden))
    return rng.choice(rows, min(count, len(rows)), p=weight / weight.sum())


def _other_class(boxes: Boxes, population: np.ndarray, rng: np.random.Generator) -> Boxes:
    """A corrupted id lands on any class and a person's slip on a common one, so draw from between the two."""
    classes, counts = np.unique(population, return_counts=True)
    if len(classes) < 2:
        return boxes
    preference = 0.5 * np.log(counts) + rng.gumbel(size=(len(boxes), len(classes)))
    preference[boxes.label[:, None] == classes] = -np.inf
    return Boxes(boxes.image, boxes.xyxy, classes[preference.argmax(1)])


def _misdrawn(boxes: Boxes, sizes: np.ndarray, rng: np.random.Generator, tries: int = 24) -> tuple[Boxes, np.ndarray]:
    """Boxes shifted, resized, or with some or all edges astray; and for which of them that came off."""
    noise = rng.normal(0, 0.3, (len(boxes), tries, 4))
    styles = np.stack([
        noise[..., [0, 1, 0, 1]],
        noise[..., :1] * [-1, -1, 1, 1] + 0.2 * noise,
        2 * noise * (rng.random(noise.shape) < 0.35),
        noise,
    ])  # fmt: skip
    moves = styles[rng.choice(4, len(boxes), p=[0.2, 0.2, 0.2, 0.4]), np.arange(len(boxes))]
    true = boxes.xyxy[:, None]
    drawn = clip(true + moves * np.tile(extent(true), 2), sizes[boxes.image, None])
    overlap = iou(drawn, true)
    bad = (overlap > BAD_BOX_IOU[0]) & (overlap < BAD_BOX_IOU[1]) & (np.abs(drawn - true).max(-1) >= MIN_MOVE_PIXELS)
    return Boxes(boxes.image, drawn[np.arange(len(boxes)), bad.argmax(1)], boxes.label), bad.any(1)


def _strays(donors: Boxes, labels: Boxes, sizes: np.ndarray, rng: np.random.Generator) -> Boxes:
    """Labels on nothing: carried over from another frame, left beside their object, or dropped anywhere."""
    style = rng.choice(3, (len(donors), 1), p=[0.6, 0.2, 0.2])
    image = np.where(style[:, 0] == 1, donors.image, rng.permutation(donors.image))
    scale = sizes[image] / sizes[donors.image]
    shape = extent(donors.xyxy) * scale * rng.lognormal(0, 0.12, (len(donors), 2))
    nearby = centre(donors.xyxy) * scale + shape * rng.normal(0, np.where(style == 1, 1.5, 0.2), shape.shape)
    middle = np.where(style == 2, rng.random(shape.shape) * sizes[image], nearby)
    middle = np.clip(middle, shape / 2, np.maximum(shape / 2, sizes[image] - shape / 2))
    xyxy = clip(np.concatenate([middle - shape / 2, middle + shape / 2], 1), sizes[image])
    i, j = same_image_pairs(image, labels.image)
    return Boxes(image, xyxy, donors.label)[max_by(i, iou(xyxy[i], labels.xyxy[j]), len(image)) < 0.1]


def _doubled(boxes: Boxes, sizes: np.ndarray, rng: np.random.Generator) -> Boxes:
    """A second label on an object that has one."""
    noise = rng.normal(0, 0.04, boxes.xyxy.shape) * (rng.random((len(boxes), 1)) < 0.7)
    return Boxes(
        boxes.image, clip(boxes.xyxy + noise * np.tile(extent(boxes.xyxy), 2), sizes[boxes.image]), boxes.label
    )
