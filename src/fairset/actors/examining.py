"""The worker that reads each image for the privacy gate."""

from functools import cached_property
from pathlib import Path

import pyarrow as pa

from fairset.actors.duplicates import EmbedImages
from fairset.duplicates.store import Store
from fairset.duplicates.verification import BLANK_SPREAD
from fairset.models import faces
from fairset.synthesis.pictures import load


class ExamineImages(EmbedImages):
    """Also says which images are blank, and describes their faces."""

    def __init__(self, store: Store, face_models: tuple[Path, Path] | None) -> None:
        super().__init__(store, "default")
        self.face_models = face_models

    @cached_property
    def face_reader(self) -> faces.FaceReader | None:
        return self.face_models and faces.FaceReader(*self.face_models)

    def __call__(self, batch: pa.Table) -> pa.Table:
        seen, found = super().__call__(batch), []
        for path, position, error in zip(
            *batch.select(["path", "position"]).to_pydict().values(), seen["error"].to_pylist(), strict=True
        ):
            found.append(
                self.face_reader.describe(load(path, position, faces.MAX_PIXELS))
                if self.face_reader and not error
                else []
            )
        blank = [
            bool(p.std((0, 1)).max() < 3 * BLANK_SPREAD) for p in self.store.reader().pixels(batch["row"].to_numpy())
        ]
        return seen.append_column("blank", pa.array(blank)).append_column(
            "faces", pa.array(found, pa.list_(pa.list_(pa.float32())))
        )
