"""Looks for an original's labelled region, such as a head, in a synthetic image: duplicate search on the crops."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from fairset.actors.duplicates import EmbedImages
from fairset.data.boxes import Boxes, extent, max_by
from fairset.data.columns import to_arrow
from fairset.duplicates.store import Store
from fairset.jobs.gallery import Gallery, read
from fairset.jobs.progress import Reporter
from fairset.synthesis.privacy import MIN_REGION_PIXELS, region_threshold

MAX_CALIBRATION_IMAGES = 500
CROPS_PER_SHARD = 256
READER = EmbedImages, "default"


def large(boxes: Boxes) -> Boxes:
    """The boxes that show enough to compare, sorted by image."""
    boxes = boxes.bare()[extent(boxes.xyxy).min(1) >= MIN_REGION_PIXELS]
    return boxes[np.argsort(boxes.image, kind="stable")]


def _crops(files: pa.Table, boxes: Boxes) -> pa.Table:
    return files.take(boxes.image).append_column("box", to_arrow(boxes.xyxy))


def read_regions(files: pa.Table, boxes: Boxes, folder: Path, reporter: Reporter) -> pa.Table:
    """What a RegionGate needs to know of the originals' regions."""
    crops = _crops(files, boxes).append_column("row", pa.array(np.arange(len(boxes))))
    seen = read(crops, Store(folder), READER, CROPS_PER_SHARD, "Reading the originals' regions", reporter)
    return seen.append_column("original", pa.array(boxes.image))


class RegionGate:
    threshold: float

    def __init__(self, seen: pa.Table, store: Store, reporter: Reporter) -> None:
        self.owner = seen["original"].to_numpy()
        self.gallery = Gallery(store, reporter, seen.drop_columns("original"), len(seen), READER)
        self.originals = np.flatnonzero(self.gallery.matcher.usable)

    def calibrate(self, source: np.ndarray) -> None:
        """`source` groups the originals that show one scene, and so may rightly share a region."""
        images, image = np.unique(self.owner[self.originals], return_inverse=True)
        sampled = image % (len(images) // MAX_CALIBRATION_IMAGES + 1) == 0
        title = "Comparing the originals' regions"
        found = self.gallery.closest(self.originals[sampled], self.originals, title, source[self.owner])
        self.threshold = region_threshold(
            max_by(image[sampled], found.similarity, len(images))[np.unique(image[sampled])]
        )

    def reused(self, files: pa.Table, boxes: Boxes) -> tuple[np.ndarray, np.ndarray]:
        """The images that reuse a region, and the originals that have it."""
        if not len(boxes := large(boxes)):
            return boxes.image, boxes.image
        rows = self.gallery.add(_crops(files, boxes), np.ones(len(boxes), bool), CROPS_PER_SHARD, "Reading regions")
        found = self.gallery.closest(rows, self.originals, "Comparing regions")
        hits = np.flatnonzero(found.similarity >= self.threshold)
        hits = hits[np.argsort(found.similarity[hits])]
        return boxes.image[hits], self.owner[found.matches[hits, 0]]
