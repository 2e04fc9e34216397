"""COCO's measures of a detector."""

import contextlib
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fairset.data.boxes import Boxes, area, extent
from fairset.data.opinions import Predictions
from fairset.data.schema import Labels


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


def detection_scores(found: Predictions, truth: Labels, images: np.ndarray, boxes: int = 100) -> dict[str, float]:
    """AP and AR over IoU 0.5 to 0.95, and AP at 0.5, with the best `boxes` for each image and class."""
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            _coco(truth, images, iscrowd=truth.ignore), _coco(found, images, score=found.score), "bbox"
        )
        evaluation.params.maxDets, evaluation.params.areaRng = [boxes], evaluation.params.areaRng[:1]
        evaluation.evaluate()
        evaluation.accumulate()
    precision, recall = evaluation.eval["precision"], evaluation.eval["recall"]
    scores = {"ar": recall, "ap": precision, "ap50": precision[0]}
    return {name: float(values[values >= 0].mean()) if (values >= 0).any() else 0.0 for name, values in scores.items()}
