"""Renders reports as single files that open offline."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

MAX_PROBLEMS_SHOWN = 200


def data_uri(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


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
