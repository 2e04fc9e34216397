"""A close view of an issue."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from fairset.data.schema import EDGES

VIEW = np.array([320, 240])
MIN_VIEW_PIXELS = 48
MARGIN = 1.9
GIVEN_COLOUR, SUGGESTED_COLOUR = "#ff9d2e", "#28d7ff"


@dataclass(frozen=True)
class View:
    extent: list[float]  # In the image.
    given: list[float] | None  # In the view.
    suggested: list[float] | None

    @classmethod
    def of(cls, issue: dict[str, Any]) -> "View":
        given = None if issue["kind"] == "missing" else [issue[edge] for edge in EDGES]
        suggested = None if issue["fix_label"] is None else [issue[f"fix_{edge}"] for edge in EDGES]
        corners = np.array([box for box in (given, suggested) if box]).reshape(-1, 2)
        size = VIEW * max((np.maximum(np.ptp(corners, axis=0) * MARGIN, MIN_VIEW_PIXELS) / VIEW).tolist())
        origin = (corners.min(0) + corners.max(0) - size) / 2

        def in_view(box: list[float] | None) -> list[float] | None:
            return box and ((np.reshape(box, (2, 2)) - origin) * VIEW / size).round(1).ravel().tolist()

        return cls([*origin, *(origin + size)], in_view(given), in_view(suggested))

    def crop(self, image: Image.Image) -> Image.Image:
        return image.transform(
            tuple(VIEW), Image.Transform.EXTENT, self.extent, Image.Resampling.BICUBIC, fillcolor="#222"
        )

    def drawn(self, image: Image.Image) -> Image.Image:
        """The suggested box is the wider line, so that both show where they lie on each other."""
        draw = ImageDraw.Draw(crop := self.crop(image))
        if self.suggested:
            draw.rectangle(np.add(self.suggested, [-2, -2, 2, 2]).tolist(), outline=SUGGESTED_COLOUR, width=4)
        if self.given:
            draw.rectangle(self.given, outline=GIVEN_COLOUR, width=2)
        return crop
