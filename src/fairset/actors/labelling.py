"""The workers that find objects in synthetic images."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fairset.data.columns import pack
from fairset.data.opinions import Predictions
from fairset.labels.ensemble import Panel
from fairset.models.cache import FeatureCache
from fairset.models.heads import Heads
from fairset.models.profiles import HeadsProfile
from fairset.synthesis.pictures import load


def _packed(found: list[Predictions]) -> pa.Array:
    boxes = Predictions.concat([replace(own, image=own.image + row) for row, own in enumerate(found)])
    return pack(boxes, boxes.image, len(found))


class DetectWithHeads:
    """Adds a column of boxes for each trained detector."""

    def __init__(self, cache: FeatureCache, files: dict[str, Path], classes: list[str]) -> None:
        self.cache, self.panel = cache, Panel.of([HeadsProfile()], classes)
        self.heads = {name: Heads.load(file, len(classes)) for name, file in files.items()}

    def __call__(self, batch: pa.Table) -> pa.Table:
        features = self.cache.features_of(batch.select(["path", "digest"]).to_pylist())
        columns = {
            name: _packed([self.panel.merge(heads.examine(own, np.zeros((0, 4)))[0]).predictions() for own in features])
            for name, heads in self.heads.items()
        }
        return pa.table({"row": batch["row"]} | columns)


class DetectWithForeign:
    def __init__(self, name: str, column: str) -> None:
        from fairset.models.foreign_detector import ForeignDetector  # transformers takes seconds.

        self.detector, self.column = ForeignDetector(name), column

    def __call__(self, batch: pa.Table) -> pa.Table:
        found = [self.detector.detect(load(image["path"], image["position"])) for image in batch.to_pylist()]
        return pa.table({"row": batch["row"], self.column: _packed(found)})
