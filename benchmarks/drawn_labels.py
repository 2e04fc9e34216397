"""Labels without images, and a decent detector's results on them: for runs with --predictions of any size."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

SIZE = np.array([1280, 720])
CLASSES = ["car", "person", "truck", "bus", "bicycle", "sign"]
COLUMNS, ROWS = 8, 4


@dataclass
class DrawnLabels:
    """A row for each object. Change `image`, `label` and `xywh` to damage the labels; the detector sees the truth."""

    images: int
    image: np.ndarray
    label: np.ndarray
    xywh: np.ndarray
    results: list[dict]
    classes: list[str] = field(default_factory=CLASSES.copy)
    kept: np.ndarray | slice = field(default_factory=lambda: slice(None))

    @classmethod
    def of(cls, images: int, per_image: int, seed: int = 0) -> "DrawnLabels":
        rng, count, cell = np.random.default_rng(seed), images * per_image, SIZE / [COLUMNS, ROWS]
        place = rng.random((images, COLUMNS * ROWS)).argsort(1)[:, :per_image].ravel()
        extent = cell * rng.uniform(0.15, 0.8, (count, 1)) * rng.uniform(0.8, 1.2, (count, 2))
        corner = np.stack([place % COLUMNS, place // COLUMNS], 1) * cell + rng.random((count, 2)) * (cell - extent)
        image, xywh = np.repeat(np.arange(images), per_image), np.hstack([corner, extent])
        label = rng.choice(len(CLASSES), count, p=[0.35, 0.25, 0.1, 0.1, 0.1, 0.1])
        seen, alarms = np.flatnonzero(rng.random(count) > 0.01), rng.integers(count, size=count // 4)
        found = np.vstack([xywh[seen] + rng.normal(0, 0.03, (len(seen), 4)) * np.tile(extent[seen], 2), xywh[alarms]])
        columns = {
            "image_id": np.concatenate([image[seen], rng.integers(images, size=len(alarms))]) + 1,
            "category_id": np.concatenate([label[seen], label[alarms]]) + 1,
            "bbox": found.round(1),
            "score": np.concatenate([rng.uniform(0.6, 1, len(seen)), rng.uniform(0.05, 0.3, len(alarms))]).round(3),
        }
        return cls(images, image, label, xywh, _records(columns))

    def write(self, folder: Path, **fields: list) -> tuple[Path, Path]:
        """The labels as COCO, and the results beside their folder. `fields` have a value for each image."""
        ids = np.arange(len(self.image)) + 1
        labels = {"id": ids, "image_id": self.image + 1, "category_id": self.label + 1, "bbox": self.xywh.round(1)}
        size = {"width": int(SIZE[0]), "height": int(SIZE[1])}
        coco = {
            "images": [
                {"id": n + 1, "file_name": f"{n:06d}.jpg"} | size | {name: values[n] for name, values in fields.items()}
                for n in range(self.images)
            ],
            "annotations": _records({name: values[self.kept] for name, values in labels.items()}),
            "categories": [{"id": id, "name": name} for id, name in enumerate(self.classes, 1)],
        }
        (folder / "set").mkdir(parents=True)
        (folder / "set/labels.json").write_text(json.dumps(coco))
        (folder / "results.json").write_text(json.dumps(self.results))
        return folder / "set/labels.json", folder / "results.json"


def _records(columns: dict[str, np.ndarray]) -> list[dict]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*(v.tolist() for v in columns.values()), strict=True)]
