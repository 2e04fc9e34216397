"""Synthetic images beside their nearest originals, for people to say whether they recognise anyone."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from fairset.data.images import UnreadableImage, decode
from fairset.errors import InputError
from fairset.review.flow import Flow, Result, row_of, screen_sized
from fairset.review.run import Run
from fairset.review.store import Decisions

SCOPES = ("flagged or borderline", "to be cleared", "rejected by the gate", "all accepted")


class PrivacyFlow(Flow):
    name, title = "privacy", "Privacy"
    choices = ("clear", "recognised")

    def __init__(self, run: Run, store: Decisions) -> None:
        order = [("accepted", "descending"), ("borderline", "descending"), ("similarity", "descending")]
        self.images, self.originals = run.table("images").sort_by(order), run.table("originals")
        if run.summary["command"] == "synth":  # Its images lie in the run, wherever that has gone.
            paths = pa.array([f"{run.path}/{name}" for name in self.images["image"].to_pylist()], pa.string())
            self.images = self.images.drop_columns("path").append_column("path", paths)
        self._original_rows = {name: row for row, name in enumerate(self.originals["image"].to_pylist())}
        self.accepted, borderline = (
            self.images[name].fill_null(False).to_numpy() for name in ("accepted", "borderline")
        )
        self.flagged = pc.match_substring(self.images["reason"], "original").fill_null(False).to_numpy()
        # Where no faces could be compared, nothing but a person's look stands between any image and the public.
        self.required = self.accepted & (borderline | (run.summary["release"] == "waiting"))
        super().__init__(run, store, self.images["image"])

    def about(self) -> dict[str, Any]:
        return {"filters": {"images": SCOPES}}

    def queue(self, filters: dict[str, str]) -> np.ndarray:
        scopes = self.required | self.flagged, self.required, self.flagged, self.accepted
        return np.flatnonzero(dict(zip(SCOPES, scopes, strict=True)).get(filters.get("images", ""), scopes[0]))

    def _nearest(self, image: dict[str, Any]) -> list[str]:
        names = dict.fromkeys([image["nearest"], *(image["nearest_others"] or [])])
        return [name for name in names if name in self._original_rows][:3]

    def item(self, position: int) -> dict[str, Any]:
        image = row_of(self.images, position)
        nearest = self._nearest(image)
        return {
            name: image[name] for name in ("accepted", "reason", "borderline", "similarity", "ms_ssim", "lpips")
        } | {
            "images": [{"image": name} for name in (image["image"], *nearest)],
        }

    def picture_names(self, position: int) -> list[str]:
        return [str(n) for n in range(1 + len(self._nearest(row_of(self.images, position))))]

    def synthetic(self, position: int, pixels: int | None = None) -> Image.Image:
        return decode(self.run.content(row_of(self.images, position)), pixels)

    def original(self, row: int, pixels: int | None = None) -> Image.Image:
        return decode(self.run.content(row_of(self.originals, row)), pixels)

    def picture(self, position: int, name: str) -> Image.Image:
        if name == "0":
            return screen_sized(self.synthetic(position))
        nearest = self._nearest(row_of(self.images, position))
        return screen_sized(self.original(self._original_rows[nearest[int(name) - 1]]))

    def checked(self, position: int, answer: str, detail: Any) -> None:
        """No one clears an image that they could not compare."""
        image = row_of(self.images, position)
        try:
            if answer == "clear":
                self.run.content(image)
                for name in self._nearest(image):
                    self.run.content(row_of(self.originals, self._original_rows[name]))
        except UnreadableImage as error:
            raise InputError(f"An image can be cleared only beside its originals, and {error}.") from None

    def seen_by(self, rater: str) -> tuple[list[int], list[int]]:
        """The synthetic images that a rater has judged here, and the originals that stood beside them."""
        positions = np.flatnonzero(self.answers.by(rater)).tolist()
        return positions, [
            self._original_rows[name] for at in positions for name in self._nearest(row_of(self.images, at))
        ]

    def recognised(self) -> set[str]:
        """Accepted images that must not be released. One rater's word is enough, whatever the others say."""
        return {
            self.keys[position].as_py()
            for position, latest in self.answers.latest.items()
            if self.accepted[position] and any(decision.answer == "recognised" for decision in latest.values())
        }

    def still_open(self) -> int:
        return int((self.required & ~self.answers.by_anyone).sum())

    def result(self) -> Result | None:
        if not self.answers.latest:
            return None
        recognised, required, left = len(self.recognised()), int(self.required.sum()), self.still_open()
        result = Result(
            self.title,
            f"{required - left:,} of {required:,} images to be cleared were seen; {recognised:,} showed an original",
            notes=["An image that any rater recognised is left out. No answer frees one that the gate rejected."],
            figures={"required": required, "open": left, "recognised": sorted(self.recognised())},
        )
        return self.with_raters(result)
