"""From the judges' probabilities to issues and frame scores."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fairset.data.boxes import Boxes, iou, max_by, same_image_pairs, share_inside
from fairset.labels.cases import Cases
from fairset.labels.judge import Judge, fit_judge
from fairset.labels.kinds import BAD_BOX, MISSING, NO_ERROR, SPURIOUS, WRONG_CLASS

B = TypeVar("B", bound=Boxes)
LABEL_KINDS, OBJECT_KINDS = (WRONG_CLASS, BAD_BOX, SPURIOUS), (MISSING,)
# Detectors that find fewer of a class's labels than this, at a modest score, can't tell its errors from their own.
MIN_FOUND_SHARE, FOUND_SCORE = 0.25, 0.2
MIN_LISTED_PROBABILITY = 0.002
# People mostly skip objects that are hard to see, so a count of the clear misses falls far short in a careful set.
MIN_MISS_RATE = 0.01


@dataclass(frozen=True)
class Issues(Boxes):
    kind: np.ndarray
    probability: np.ndarray  # That something is wrong here.
    certainty: np.ndarray  # That it is this kind of error, and that the fix is right.
    source: np.ndarray  # Position among the image's judged labels, or -1 for a missing one.
    fix_xyxy: np.ndarray
    fix_label: np.ndarray
    finding: np.ndarray  # The number of the systematic finding that explains it, or -1.


def found_share(on_labels: Cases, classes: int) -> np.ndarray:
    """For each class, the share of its labels that the detectors find."""
    given = on_labels[on_labels.planted == NO_ERROR]
    found = np.bincount(given.label, given.support >= FOUND_SCORE, classes)
    return found / np.maximum(np.bincount(given.label, minlength=classes), 1)


def outside(cases: B, ignored: Boxes) -> B:
    """The boxes that are not on a crowd, DontCare or difficult region."""
    if not len(ignored):
        return cases
    i, j = same_image_pairs(cases.image, ignored.image)
    a, b = cases.xyxy[i], ignored.xyxy[j]
    return cases[max_by(i, np.maximum(share_inside(a, b) - 0.4, iou(a, b) - 0.2), len(cases)) == 0]


@dataclass(frozen=True)
class Judges:
    labels: Judge
    objects: Judge
    classes: np.ndarray  # Which of them can be judged.

    @classmethod
    def fit(cls, on_labels: Cases, on_objects: Cases, classes: np.ndarray, fold: np.ndarray, seed: int) -> "Judges":
        on_labels, on_objects = (c[classes[c.label] & classes[c.true_label]] for c in (on_labels, on_objects))
        fewest_misses = MIN_MISS_RATE * np.count_nonzero(on_labels.planted == NO_ERROR)
        labels = fit_judge(on_labels, LABEL_KINDS, fold, len(classes), seed)
        objects = fit_judge(on_objects, OBJECT_KINDS, fold, len(classes), seed, fewest_misses)
        return cls(labels, objects, classes)

    def issues(self, on_labels: Cases, on_objects: Cases, fold: np.ndarray) -> Issues:
        """Sorted by image. The cases are too."""
        labels, objects = (c[(c.planted == NO_ERROR) & self.classes[c.label]] for c in (on_labels, on_objects))
        chances, fixes = self.labels.weigh(labels, fold)
        chances[:, LABEL_KINDS.index(WRONG_CLASS)] *= self.classes[labels.fix_label] & (
            labels.fix_label != labels.label
        )
        fixes[:, LABEL_KINDS.index(SPURIOUS)] = 1
        best, rows = chances.argmax(1), np.arange(len(labels))
        kind = np.array(LABEL_KINDS)[best]
        wrong = Issues(
            labels.image, labels.xyxy, labels.label, kind, chances.sum(1), (chances * fixes)[rows, best], labels.source,
            np.where(kind[:, None] == BAD_BOX, labels.fix_xyxy, labels.xyxy),
            np.where(kind == WRONG_CLASS, labels.fix_label, labels.label), np.full(len(labels), -1),
        )  # fmt: skip
        # An object that a misdrawn label was meant for is that label's issue, and not a second one.
        i, j = same_image_pairs(objects.image, labels.image)
        claimed = (iou(objects.xyxy[i], labels.fix_xyxy[j]) > 0.6) * chances[j, LABEL_KINDS.index(BAD_BOX)]
        chance, fix = (values[:, 0] for values in self.objects.weigh(objects, fold))
        chance = chance * (1 - max_by(i, claimed, len(objects)))
        missing = Issues(
            objects.image, objects.xyxy, objects.label, np.full(len(objects), MISSING), chance, chance * fix,
            np.full(len(objects), -1), objects.xyxy, objects.label, np.full(len(objects), -1),
        )  # fmt: skip
        issues = Issues.concat([wrong, missing])
        likeliest = max_by(issues.image, issues.probability, len(fold))[issues.image]
        issues = issues[issues.probability >= np.minimum(likeliest, MIN_LISTED_PROBABILITY)]
        return issues[np.argsort(issues.image, kind="stable")]


def frame_scores(issues: Issues, images: int) -> np.ndarray:
    """1 less the probability of a frame's likeliest error. A product would mark every crowded frame down."""
    return 1 - max_by(issues.image, issues.probability, images)
