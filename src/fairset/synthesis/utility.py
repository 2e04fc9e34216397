"""Whether detectors learn as much from the synthetic images as from the real ones."""

import contextlib
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fairset.data.boxes import Boxes, area, extent
from fairset.data.opinions import Predictions
from fairset.data.schema import Labels
from fairset.synthesis.checks import Check
from fairset.synthesis.labelling import CONFIDENT

MIN_SHARE_OF_REAL = 0.95


def _coco(boxes: Boxes, images: np.ndarray, **columns: np.ndarray) -> COCO:
    columns |= {"image_id": boxes.image, "category_id": boxes.label, "area": area(boxes.xyxy)}
    columns |= {"bbox": np.hstack([boxes.xyxy[:, :2], extent(boxes.xyxy)]), "id": np.arange(len(boxes)) + 1}
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in images.tolist()],
        "categories": [{"id": label} for label in np.unique(boxes.label).tolist()],
        "annotations": [
            dict(zip(columns, row, strict=True)) for row in zip(*(v.tolist() for v in columns.values()), strict=True)
        ],
    }
    coco.createIndex()
    return coco


def average_precision(found: Predictions, truth: Labels, images: np.ndarray) -> float:
    """COCO's AP at IoU 0.5."""
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            _coco(truth, images, iscrowd=truth.ignore), _coco(found, images, score=found.score), "bbox"
        )
        evaluation.params.iouThrs = np.array([0.5])
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, -1]
    return float(precision[precision >= 0].mean()) if (precision >= 0).any() else 0.0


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
