"""Batches whose labels all went through one wrong step: class ids shifted, or boxes offset or scaled.

Each repair that might undo such a step is tried on the images whose labels fit the detectors' objects badly.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from fairset.data.boxes import Boxes, best_by, centre, clip, extent, iou, max_by, same_image_pairs
from fairset.data.opinions import Predictions
from fairset.labels.systematic.findings import Finding, Kind
from fairset.labels.systematic.groupings import Groupings, Part

MIN_SCORE = 0.2
# An image's fit is its labels' mean IoU with objects of their class. These are shares of a good image's.
SUSPECT_FIT, REPAIRED_FIT = 0.8, 0.7
MIN_GAIN = 0.15
MIN_IMAGES, PURITY = 6, 0.5
# Images that no field or order ties together must each be clear, and be more.
MIN_SCATTERED_LABELS, MIN_SCATTERED_IMAGES, MIN_SCATTERED_SHARE = 3, 10, 0.01
SAMPLED_LABELS, GUESSES = 1000, 100
MAX_BATCHES = 8


@dataclass(frozen=True)
class Repair:
    kind: Kind
    fault: str
    remedy: str
    apply: Callable[[Boxes], Boxes]


def _fits(labels: Boxes, objects: Boxes) -> np.ndarray:
    i, j = same_image_pairs(labels.image, objects.image)
    return max_by(i, iou(labels.xyxy[i], objects.xyxy[j]) * (labels.label[i] == objects.label[j]), len(labels))


def _renumbering(new_class: np.ndarray, labels: Boxes, classes: list[str], fault: str) -> Repair:
    common = np.argsort(-np.bincount(labels.label, minlength=len(classes)), kind="stable")
    changes = [f"{classes[old]} → {classes[new_class[old]]}" for old in common if new_class[old] != old]
    remedy = f"Renumber the classes there: {', '.join(changes[:8])}{' and so on' * (len(changes) > 8)}."
    return Repair("shifted_classes", fault, remedy, lambda boxes: replace(boxes, label=new_class[boxes.label]))


def _class_repairs(labels: Boxes, objects: Boxes, classes: list[str]) -> Iterator[Repair]:
    own = np.arange(len(classes))
    for shift in (1, -1, 2, -2)[: len(classes) - 1]:
        fault = f"class ids are {abs(shift)} too {'high' if shift > 0 else 'low'}"
        fault = "the two classes are swapped" if len(classes) == 2 else fault
        yield _renumbering((own - shift) % len(classes), labels, classes, fault)
    i, j = same_image_pairs(labels.image, objects.image)
    overlap = iou(labels.xyxy[i], objects.xyxy[j])
    match = best_by(i, overlap * (overlap > 0.5), j, len(labels))
    votes = np.eye(len(classes)) * 2  # A class stays as it is unless several labels say otherwise.
    np.add.at(votes, (labels.label[match >= 0], objects.label[match[match >= 0]]), 1)
    if ((order := linear_sum_assignment(votes, maximize=True)[1]) != own).any():
        yield _renumbering(order, labels, classes, "class ids follow another order")


def _redrawing(fault: str, remedy: str, move: Callable[[np.ndarray], np.ndarray]) -> Repair:
    return Repair("misplaced_boxes", fault, remedy, lambda boxes: replace(boxes, xyxy=move(boxes.xyxy)))


def _both(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values, values], -1)


MIX_UPS = (
    _redrawing(
        "each box's centre was taken for its corner",
        "Move each box left and up by half its width and height.",
        lambda xyxy: xyxy - _both(extent(xyxy)) / 2,
    ),
    _redrawing(
        "each box's corner was taken for its centre",
        "Move each box right and down by half its width and height.",
        lambda xyxy: xyxy + _both(extent(xyxy)) / 2,
    ),
    _redrawing(
        "each box's far corner was taken for its size",
        "Read those boxes as x1, y1, x2, y2.",
        lambda xyxy: np.hstack([xyxy[:, :2], extent(xyxy)]),
    ),
    _redrawing("x and y are swapped", "Swap x and y in those boxes.", lambda xyxy: xyxy[:, [1, 0, 3, 2]]),
)


@dataclass(frozen=True)
class _Family:
    """Moves with one value for x and one for y. `between` reads them off a label and the object that it means."""

    fault: str
    remedy: str
    between: Callable[[np.ndarray, np.ndarray], np.ndarray]
    move: Callable[[np.ndarray, np.ndarray], np.ndarray]


FAMILIES = (
    _Family(
        "boxes are offset",
        "Move each box by {:+.0f} pixels in x and {:+.0f} in y.",
        lambda given, true: centre(true) - centre(given),
        lambda xyxy, by: xyxy + _both(by),
    ),
    _Family(
        "boxes were drawn for another image size",
        "Multiply each x by {:.2f} and each y by {:.2f}.",
        lambda given, true: true[:, 2:] / given[:, 2:].clip(1),
        lambda xyxy, by: xyxy * _both(by),
    ),
    _Family(
        "boxes are too large or too small",
        "Around its centre, multiply each box's width by {:.2f} and its height by {:.2f}.",
        lambda given, true: extent(true) / extent(given).clip(1),
        lambda xyxy, by: _both(centre(xyxy)) + _both(extent(xyxy) * by) * [-0.5, -0.5, 0.5, 0.5],
    ),
    _Family(
        "boxes are offset by a share of their size",
        "Move each box by {:+.0%} of its width and {:+.0%} of its height.",
        lambda given, true: (centre(true) - centre(given)) / extent(given).clip(1),
        lambda xyxy, by: xyxy + _both(extent(xyxy) * by),
    ),
)


def _fitted(family: _Family, labels: Boxes, objects: Boxes) -> Repair | None:
    """The family's move on which most labels agree (RANSAC)."""
    rng = np.random.default_rng(0)
    labels = labels[rng.permutation(len(labels))[:SAMPLED_LABELS]]
    i, j = same_image_pairs(labels.image, objects.image)
    alike = labels.label[i] == objects.label[j]
    i, given, true = i[alike], labels.xyxy[i[alike]], objects.xyxy[j[alike]]
    guesses = family.between(given, true)
    possible = np.flatnonzero(iou(family.move(given, guesses), true) > 0.6)
    if not len(possible):
        return None
    i, given, true, guesses = i[possible], given[possible], true[possible], guesses[possible]
    before = _fits(labels, objects)[i]

    def agreeing(guess: np.ndarray) -> np.ndarray:
        return iou(family.move(given, guess), true) > np.maximum(0.5, before + MIN_GAIN)

    chance = 1 / np.bincount(i)[i]  # A crowded image has many wrong pairings.
    best = max(rng.choice(guesses, GUESSES, p=chance / chance.sum()), key=lambda guess: agreeing(guess).sum())
    for _ in range(2):
        if not (rows := agreeing(best)).any():
            return None
        best = np.median(guesses[rows], axis=0)
    return _redrawing(family.fault, family.remedy.format(*best), lambda xyxy: family.move(xyxy, best))


def find_batches(
    labels: Boxes, found: Predictions, sizes: np.ndarray, classes: list[str], groupings: Groupings
) -> list[Finding]:
    """`labels` are as the files have them, not cut to their images. Their rows are sorted by image."""
    objects, per_image = found[found.score >= MIN_SCORE], np.bincount(labels.image, minlength=len(sizes))

    def visible(boxes: Boxes) -> Boxes:
        return replace(boxes, xyxy=clip(boxes.xyxy, sizes[boxes.image]).astype(np.float32))

    def image_fits(boxes: Boxes) -> np.ndarray:
        return np.bincount(boxes.image, _fits(visible(boxes), objects), len(sizes)) / per_image.clip(1)

    fit = image_fits(labels)
    good = np.quantile(fit[per_image > 0], 0.75)
    suspect, findings = (per_image > 0) & (fit < SUSPECT_FIT * good), list[Finding]()
    sound = (per_image > 0) & ~suspect

    def trial(repair: Repair, doubted: Boxes) -> tuple[float, Repair, Part | None]:
        repaired = image_fits(repair.apply(doubted))
        explained = suspect & (repaired >= REPAIRED_FIT * good) & (repaired >= fit + MIN_GAIN)
        part = groupings.locate(explained.astype(int) - sound, PURITY, MIN_IMAGES)
        clear = explained & (per_image >= MIN_SCATTERED_LABELS)
        elsewhere = clear & ~part.images if part else clear
        if elsewhere.sum() >= max(MIN_SCATTERED_IMAGES, MIN_SCATTERED_SHARE * len(sizes), clear.sum() / 2):
            part = Part("images spread over the set", explained)
        return (repaired - fit)[part.images & explained].sum() if part else 0, repair, part

    while suspect.any() and len(findings) < MAX_BATCHES:
        doubted = labels[suspect[labels.image]]
        fitted = filter(None, (_fitted(family, doubted, objects) for family in FAMILIES))
        trials = [trial(repair, doubted) for repair in (*_class_repairs(doubted, objects, classes), *MIX_UPS, *fitted)]
        most = max(gain for gain, _, _ in trials)
        _, repair, part = next(own for own in trials if own[0] >= 0.9 * most)  # Known mix-ups come first.
        if part is None:
            break
        rows = np.flatnonzero((part.images & suspect)[labels.image])
        given, fixed = labels[rows], repair.apply(labels[rows])
        changed = (fixed.label != given.label) | (fixed.xyxy != given.xyxy).any(1)
        given, fixed = visible(given[changed]), visible(fixed[changed])
        message = f"In {part.name}, {repair.fault}: {len(given):,} labels in {len(np.unique(given.image)):,} images."
        source = rows[changed] - np.searchsorted(labels.image, given.image)
        subject = f"{part.name}: {repair.fault}"
        findings.append(Finding(repair.kind, subject, message, repair.remedy, given, fixed, source=source))
        suspect = suspect & ~part.images
    return findings
