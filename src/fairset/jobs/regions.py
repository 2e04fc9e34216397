"""Looks for an original's labelled region, such as a head, in a synthetic image: duplicate search on the crops."""

import numpy as np
import pyarrow as pa

from fairset.actors.duplicates import EmbedImages
from fairset.data.boxes import Boxes, extent, max_by
from fairset.data.columns import to_arrow
from fairset.duplicates.store import Store
from fairset.jobs import stages
from fairset.jobs.gate import Gate, closest
from fairset.jobs.matching import Matcher
from fairset.synthesis.privacy import region_threshold

# A smaller crop shows too little to tell whose it is.
MIN_REGION_PIXELS = 20
MAX_CALIBRATION_IMAGES = 500
CROPS_PER_SHARD = 256


def _large(boxes: Boxes) -> Boxes:
    return boxes.bare()[extent(boxes.xyxy).min(1) >= MIN_REGION_PIXELS]


class RegionGate:
    def __init__(self, gate: Gate, labels: Boxes, source: np.ndarray) -> None:
        """`source` groups the originals that show one scene, and so may rightly share a region."""
        self.gate, self.source = gate, source
        self.store, self.originals = Store(gate.store.folder.with_name("regions")), _large(labels)
        self.threshold: float | None = None
        self._crops, self._seen = self.originals[:0], list[pa.Table]()

    def reused(self, boxes: Boxes) -> dict[int, int]:
        """For each image that reuses a region, the original that has it."""
        if not len(self.originals) or not len(boxes := _large(boxes)):
            return {}
        added = boxes if self._seen else Boxes.concat([self.originals, boxes])
        rows, self._crops = len(self._crops) + np.arange(len(added)), Boxes.concat([self._crops, added])
        crops = (
            self.gate.files.take(added.image)
            .append_column("row", pa.array(rows))
            .append_column("box", to_arrow(added.xyxy))
        )
        with self.gate.reporter.stage("Reading regions", len(crops)) as advance:
            data = stages.on_actors(stages.shards(crops, CROPS_PER_SHARD), EmbedImages, self.store, "default")
            self._seen.append(stages.collect(data, advance))
        matcher = Matcher.of(pa.concat_tables(self._seen), len(self._crops), self.store, self.gate.reporter)
        real = np.arange(len(self.originals))
        if self.threshold is None:
            images, owner = np.unique(self.originals.image, return_inverse=True)
            sample = real[owner % (len(images) // MAX_CALIBRATION_IMAGES + 1) == 0]
            similarity = closest(
                matcher, sample, real, self.source[self.originals.image], "Comparing the originals' regions"
            )[1]
            self.threshold = region_threshold(max_by(owner[sample], similarity, len(images))[np.unique(owner[sample])])
        match, similarity = closest(matcher, rows[-len(boxes) :], real, None, "Comparing regions")
        hits = np.flatnonzero(similarity >= self.threshold)
        hits = hits[np.argsort(similarity[hits])]
        return dict(zip(boxes.image[hits].tolist(), self.originals.image[match[hits]].tolist(), strict=True))
