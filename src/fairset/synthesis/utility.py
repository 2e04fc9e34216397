"""Whether detectors learn as much from the synthetic images as from the real ones."""

import numpy as np

from fairset.data.boxes import Boxes
from fairset.data.opinions import Predictions
from fairset.data.schema import Labels
from fairset.labels.detection_scores import detection_scores
from fairset.synthesis.checks import Check
from fairset.synthesis.labelling import CONFIDENT

MIN_SHARE_OF_REAL = 0.95


def average_precision(found: Predictions, truth: Labels, images: np.ndarray) -> float:
    """COCO's AP at IoU 0.5."""
    return detection_scores(found, truth, images)["ap50"]


def state_accuracy(found: Predictions, truth: Boxes, images: np.ndarray, classes: np.ndarray) -> float:
    """The share of images for which it is rightly said whether they hold one of `classes`, such as a bare head."""
    said, true = (np.isin(images, b.image[np.isin(b.label, classes)]) for b in (found[found.score >= CONFIDENT], truth))
    return float((said == true).mean())


def utility_check(name: str, scores: dict[str, dict[str, float]]) -> Check:
    """`scores` is by training set, then by test set."""
    ours, theirs = scores["synthetic"]["real"], scores["real"]["real"]
    if not theirs:
        return Check.not_measured(name, "the detector that trained on real images finds nothing")
    result = f"{ours:.3f} on real test images, {ours / theirs:.0%} of the real model's {theirs:.3f}"
    return Check.judged(
        name, ours >= MIN_SHARE_OF_REAL * theirs, result, f"at least {MIN_SHARE_OF_REAL:.0%}", trained_on=scores
    )
