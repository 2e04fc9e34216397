"""Scores images with cleanlab's ObjectLab on a run's predictions. Runs in its own environment.

Usage: objectlab.py LABELS.json RUN OUT. OUT gets a run's two tables, so that the same tool scores both.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cleanlab.object_detection.rank import get_label_quality_scores

labels_file, run, out = map(Path, sys.argv[1:])
coco = json.loads(labels_file.read_bytes())
classes = {category["name"]: n for n, category in enumerate(coco["categories"])}
class_of = {category["id"]: n for n, category in enumerate(coco["categories"])}
given = {image["id"]: [] for image in coco["images"]}
for label in coco["annotations"]:
    x, y, w, h = label["bbox"]
    given[label["image_id"]].append([x, y, x + w, y + h, class_of[label["category_id"]]])
found = {image["file_name"]: [[] for _ in classes] for image in coco["images"]}
for row in pq.read_table(run / "predictions.parquet").to_pylist():
    found[row["image"]][classes[row["label"]]].append([row[name] for name in ("x1", "y1", "x2", "y2", "score")])

arrays = (np.array(rows, np.float32).reshape(-1, 5) for rows in given.values())
labels = [{"bboxes": rows[:, :4], "labels": rows[:, 4].astype(int)} for rows in arrays]
predictions = [[np.array(rows, np.float32).reshape(-1, 5) for rows in image] for image in found.values()]
quality = get_label_quality_scores(labels, predictions, verbose=False)
out.mkdir(parents=True, exist_ok=True)
pq.write_table(pa.table({"image": list(found), "quality": quality}), out / "images.parquet")
pq.write_table(pa.table({"image": pa.array([], pa.string())}), out / "issues.parquet")
