"""Reads the output of a user's own detector: COCO results, or a folder of YOLO text files."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fairset.data import access
from fairset.data.boxes import area, best_by, iou, same_image_pairs
from fairset.data.files import Finder, read_text, walk
from fairset.data.formats import common, yolo
from fairset.data.json_files import key, load_json
from fairset.data.opinions import Detections
from fairset.data.schema import Dataset, Problem
from fairset.errors import InputError

MAX_PER_IMAGE = 500
UNKNOWN = -2


class _Reader:
    def __init__(self, dataset: Dataset, path: Path) -> None:
        self.dataset, self.path = dataset, path
        self.finder, self.rows = Finder(dataset.source.root, dataset.names), {n: r for r, n in enumerate(dataset.names)}
        self.found: list[tuple[float, ...]] = []
        self.ids: dict[str, int] = {}  # The detector's class ids, numbered as they come.
        self.skipped: Counter[str] = Counter()

    def row_named(self, name: str) -> int | None:
        return self.rows[name] if name in self.rows else self.rows.get(self.finder.find(name) or "")

    def add(self, row: int | None, category: str, score: float, box: list[float]) -> None:
        if not 0 <= score <= 1 or not all(map(math.isfinite, box)):
            self.skipped["have a score outside 0 to 1, or an edge that is not a number"] += 1
        elif row is None:
            self.skipped["name no single image of the data set"] += 1
        else:
            self.found.append((row, self.ids.setdefault(category, len(self.ids)), score, *box))

    def read_text_files(self) -> None:
        files, encoding = common.text_label_files(walk(self.path)), self.dataset.source.encoding
        texts = access.each(lambda file: read_text(self.path / file, encoding), files, self.path)
        for file, text in zip(files, texts, strict=True):
            row = self.row_named(file)
            size = [1, 1] if row is None else self.dataset.sizes[row].tolist()
            for line in filter(str.strip, text.splitlines()):
                try:
                    *fields, score = line.split()
                    label, box, _ = yolo.parse_row(fields)
                    self.add(row, str(label), float(score), [edge * size[n % 2] for n, edge in enumerate(box)])
                except ValueError:
                    self.skipped["are not `class x y width height confidence` (save them with confidences)"] += 1

    def read_results(self) -> None:
        content: Any = load_json(self.path, self.dataset.source.encoding)
        results = content.get("annotations") if isinstance(content, dict) else content
        if not isinstance(results, list):
            raise InputError(f"{self.path} is not COCO results. Give a JSON list, or a folder of YOLO text files.")
        ids = self.dataset.column("id")
        uses = Counter(ids)
        by_id: dict[str, int | None] = {id: row for row, id in enumerate(ids) if uses[id] == 1}
        for result in results:
            try:
                name, category = result.get("file_name"), key(result["category_id"])
                id = f"/{name}" if name else key(result["image_id"])
                if id not in by_id:
                    by_id[id] = self.row_named(name or id)
                x, y, w, h = map(float, result["bbox"])
                self.add(by_id[id], category, float(result["score"]), [x, y, x + w, y + h])
            except (AttributeError, KeyError, TypeError, ValueError):
                self.skipped["lack an `image_id`, a `category_id`, a `bbox` of 4 numbers or a `score`"] += 1


def _numberings(dataset: Dataset, is_json: bool) -> list[dict[str, int]]:
    """The ways in which a detector may number the classes, the likeliest first. A class that is left out has -1."""
    mapped = list(range(len(dataset.classes)))
    orders = [dataset.class_change.lookup.tolist(), mapped] if dataset.class_change else [mapped]
    starts = (0, 1) if is_json else (0,)
    counted = [{str(id): label for id, label in enumerate(order, start)} for order in orders for start in starts]
    if not dataset.class_ids:
        return counted
    return [dataset.class_ids, *counted[len(starts) :]] if is_json else [*counted, dataset.class_ids]


def _classes(found: Detections, ids: list[str], dataset: Dataset, is_json: bool) -> np.ndarray:
    """Each prediction's class, under the numbering that agrees best with the labels."""
    options = [np.array([numbering.get(id, UNKNOWN) for id in ids], int) for numbering in _numberings(dataset, is_json)]
    labels, sample = dataset.labels, found[:: len(found) // 20_000 + 1]
    i, j = same_image_pairs(sample.image, labels.image)
    overlap = iou(sample.xyxy[i], labels.xyxy[j])
    match = best_by(i, overlap * (overlap > 0.5), j, len(sample))
    given, matched = labels.label[match[match >= 0]], sample.label[match >= 0]
    return max(options, key=lambda option: (option[matched] == given).sum())[found.label]


def read_predictions(dataset: Dataset, path: Path, voter: int) -> tuple[Detections, list[Problem]]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path after --predictions.")
    reader, is_folder = _Reader(dataset, path), path.is_dir()
    reader.read_text_files() if is_folder else reader.read_results()
    values = np.array(reader.found).reshape(-1, 7)
    image, label = values[:, :2].astype(np.int64).T
    found = Detections(
        image, values[:, 3:].astype(np.float32), label, values[:, 2].astype(np.float32), np.full(len(image), voter)
    )
    found = replace(found, label=_classes(found, list(reader.ids), dataset, not is_folder))
    reader.skipped["name a class that the data set lacks"] += int((found.label == UNKNOWN).sum())
    causes = [f"{count} predictions {cause}" for cause, count in reader.skipped.most_common() if count]
    found = found[(found.label >= 0) & (area(found.xyxy) > 0)]
    if len(found) <= reader.skipped.total():
        raise InputError(f"{path} does not fit this data set: {'; '.join(causes) or 'it holds no predictions'}.")
    found = found[np.lexsort((-found.score, found.image))]
    found = found[np.arange(len(found)) - np.searchsorted(found.image, found.image) < MAX_PER_IMAGE]
    return found, [Problem(path.name, "unused predictions", cause, skipped=True) for cause in causes]
