"""Runs cleanlab's ObjectLab on a run's predictions, in an environment of its own. Prints one JSON object.

objectlab.py accuracy LABELS.json RUN TRUTH.json   its image AP, as it comes and with thresholds tuned on the truth
objectlab.py speed LABELS.json RUN                 the seconds that its scores and flags take
"""

import itertools
import json
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from cleanlab.internal.constants import ALPHA, TINY_VALUE
from cleanlab.object_detection import rank
from cleanlab.object_detection.filter import find_label_issues
from sklearn.metrics import average_precision_score

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 0.95)


def inputs(labels_file: Path, run: Path) -> tuple[list[str], list[dict], list]:
    coco = json.loads(labels_file.read_bytes())
    classes = {category["name"]: n for n, category in enumerate(coco["categories"])}
    class_of = {category["id"]: n for n, category in enumerate(coco["categories"])}
    given = {image["id"]: [] for image in coco["images"]}
    for label in coco["annotations"]:
        x, y, w, h = label["bbox"]
        given[label["image_id"]].append([x, y, x + w, y + h, class_of[label["category_id"]]])
    found = {image["file_name"]: [[] for _ in classes] for image in coco["images"]}
    for row in pq.read_table(run / "predictions.parquet", filters=[("image", "in", list(found))]).to_pylist():
        found[row["image"]][classes[row["label"]]].append([row[name] for name in ("x1", "y1", "x2", "y2", "score")])
    arrays = (np.array(rows, np.float32).reshape(-1, 5) for rows in given.values())
    labels = [{"bboxes": rows[:, :4], "labels": rows[:, 4].astype(int)} for rows in arrays]
    predictions = [[np.array(rows, np.float32).reshape(-1, 5) for rows in image] for image in found.values()]
    return list(found), labels, predictions


def accuracy(labels_file: Path, run: Path, truth: Path) -> dict[str, float]:
    """Each of its three kinds of score gets its own best threshold."""
    names, labels, predictions = inputs(labels_file, run)
    wrong = np.isin(names, [error["image"] for error in json.loads(truth.read_bytes())["errors"]])
    shared = {"auxiliary_inputs": rank._get_valid_inputs_for_compute_scores(ALPHA, labels, predictions)}
    kinds = [
        [rank.compute_overlooked_box_scores(high_probability_threshold=t, **shared) for t in THRESHOLDS],
        [rank.compute_badloc_box_scores(low_probability_threshold=t, **shared) for t in THRESHOLDS],
        [rank.compute_swap_box_scores(high_probability_threshold=t, **shared) for t in THRESHOLDS],
    ]
    logs = [[np.log(TINY_VALUE + rank.pool_box_scores_per_image(scores)) for scores in kind] for kind in kinds]
    quality = rank.get_label_quality_scores(labels, predictions, verbose=False)
    return {
        "objectlab_image_ap": average_precision_score(wrong, -quality),
        "tuned_objectlab_image_ap": max(average_precision_score(wrong, -sum(p)) for p in itertools.product(*logs)),
    }


def speed(labels_file: Path, run: Path) -> dict[str, float]:
    _, labels, predictions = inputs(labels_file, run)
    started = time.monotonic()
    rank.get_label_quality_scores(labels, predictions, verbose=False)
    find_label_issues(labels, predictions)
    return {"seconds": time.monotonic() - started}


if __name__ == "__main__":
    figures = {"accuracy": accuracy, "speed": speed}[sys.argv[1]](*map(Path, sys.argv[2:]))
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))
