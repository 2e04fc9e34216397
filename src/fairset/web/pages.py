"""Renders reports as single files that open offline."""

import base64
import io
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from fairset.duplicates.alignment import stretch, warp
from fairset.duplicates.store import Reader
from fairset.duplicates.verification import compare

MAX_PROBLEMS_SHOWN = 200
DIFFERENCE_GAIN = 3


def data_uri(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def pair_views(reader: Reader, row: int, match: int) -> list[str]:
    """Two thumbnails, and their aligned difference."""
    a, b = reader.picture(row), reader.picture(match)
    placement = compare(a, b, 0).placement
    placement = stretch(a.shape, b.shape) if placement is None else placement
    inside = warp(np.ones_like(b.grey), placement, a.shape, cv2.BORDER_CONSTANT) > 0.99
    difference = cv2.convertScaleAbs(cv2.absdiff(a.pixels, warp(b.pixels, placement, a.shape)), alpha=DIFFERENCE_GAIN)
    difference[~inside] = 90
    return [data_uri(Image.fromarray(pixels)) for pixels in (a.pixels, b.pixels, difference)]


def write_report(run: Path, template: str, **values: Any) -> None:
    pages = Environment(
        loader=PackageLoader("fairset.web"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    pages.filters |= {
        "percent": "{:.1%}".format,
        "count": "{:,.0f}".format,
        "words": lambda name: name.replace("_", " "),
    }
    page = pages.get_template(template).render(max_problems=MAX_PROBLEMS_SHOWN, **values)
    (run / "report.html").write_text(page, encoding="utf-8")
