"""Renders reports as single files that open offline."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from fairset.data import storage
from fairset.duplicates.alignment import Picture
from fairset.duplicates.difference import aligned_difference

MAX_PROBLEMS_SHOWN = 200
# Users' text is escaped, so it can't hold these.
DECISIONS_START, DECISIONS_END = "<!--decisions-->", "<!--/decisions-->"


def data_uri(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def pair_views(a: Picture, b: Picture) -> list[str]:
    """Two thumbnails, and their aligned difference."""
    return [data_uri(Image.fromarray(pixels)) for pixels in (a.pixels, b.pixels, aligned_difference(a, b))]


def _render(template: str, **values: Any) -> str:
    pages = Environment(
        loader=PackageLoader("fairset.web"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    pages.filters |= {
        "percent": "{:.1%}".format,
        "count": "{:,.0f}".format,
        "words": lambda name: name.replace("_", " "),
    }
    return pages.get_template(template).render(max_problems=MAX_PROBLEMS_SHOWN, **values)


def write_report(run: Path, template: str, **values: Any) -> None:
    storage.write_whole(run / "report.html", _render(template, **values).encode())


def write_decisions(run: Path, results: list[dict[str, Any]]) -> None:
    """Replaces a report's section on people's decisions. The rest needs the run's work folder, and stays."""
    if not (file := run / "report.html").exists():
        return
    before, found, rest = file.read_bytes().decode().partition(DECISIONS_START)
    if found:
        section = _render("decisions.html", results=results)
        storage.write_whole(file, f"{before}{found}{section}{rest[rest.index(DECISIONS_END) :]}".encode())
