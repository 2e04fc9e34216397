"""The worker that reads each image for the privacy gate."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fairset.actors.duplicates import EmbedImages
from fairset.data.columns import to_arrow
from fairset.duplicates.store import Glimpse, Store
from fairset.duplicates.verification import BLANK_SPREAD
from fairset.models import faces
from fairset.synthesis.pictures import load
from fairset.synthesis.privacy import layout


class ExamineImages(EmbedImages):
    """Also says which images are blank, and describes their layouts and faces."""

    def __init__(self, store: Store, face_models: Sequence[str] | None) -> None:
        super().__init__(store, "default")
        self.face_reader = faces.face_reader(*face_models) if face_models else None

    def more_columns(self, batch: pa.Table, glimpses: list[Glimpse]) -> dict[str, pa.Array]:
        found = []
        for image, glimpse in zip(batch.to_pylist(), glimpses, strict=True):
            if self.face_reader and glimpse.digest:
                found.append(self.face_reader.describe(load(image["path"], image["position"], faces.MAX_PIXELS)))
            else:
                found.append([])
        blank = [bool(glimpse.pixels.std((0, 1)).max() < 3 * BLANK_SPREAD) for glimpse in glimpses]
        return {
            "blank": pa.array(blank),
            "layout": to_arrow(np.stack([layout(glimpse.pixels) for glimpse in glimpses])),
            "faces": pa.array(found, pa.list_(pa.list_(pa.float32()))),
        }
