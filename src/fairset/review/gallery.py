"""The images of a dedup run: from its input, or else as the thumbnails in its index."""

import sqlite3
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from fairset.data import storage
from fairset.data.images import UnreadableImage
from fairset.review.flow import row_of
from fairset.review.run import Run


class Gallery:
    def __init__(self, run: Run) -> None:
        self._run, self.images = run, run.table("images")

    def about(self, row: int) -> dict[str, Any]:
        image = row_of(self.images, row)
        return {name: image[name] for name in ("image", "split", "label")}

    def content(self, row: int) -> bytes:
        image = row_of(self.images, row)
        try:
            return self._run.content(image)
        except UnreadableImage:
            if thumbnail := self._thumbnail(image):
                return thumbnail
            raise

    @cached_property
    def _names_repeat(self) -> bool:
        readable = self.images["image"].filter(self.images["readable"])
        return pc.count_distinct(readable).as_py() < len(readable)

    @cached_property
    def _index(self) -> Path:
        return storage.local(self._run.path / "index" / "index.sqlite")

    def _thumbnail(self, image: dict[str, Any]) -> bytes | None:
        id = f"{image['split']}/{image['image']}" if self._names_repeat else image["image"]
        try:
            with closing(sqlite3.connect(f"{self._index.absolute().as_uri()}?immutable=1", uri=True)) as index:
                found = index.execute("SELECT thumbnail FROM images WHERE id = ?", [id]).fetchone()
        except (OSError, sqlite3.Error):
            return None
        return found and found[0]
