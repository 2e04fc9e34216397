"""The evidence for an outside review of a synthetic set."""

from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from fairset.data import storage
from fairset.data.collections import image_bytes
from fairset.duplicates.alignment import Picture
from fairset.duplicates.store import Glimpse
from fairset.web.pages import pair_views, write_report

PAIRS_SHOWN = 12
PAIRS_PER_REASON = 6


def _picture(image: dict[str, Any]) -> Picture:
    glimpse = Glimpse.of(image_bytes(image["path"], image["position"]))
    return Picture(glimpse.pixels, glimpse.size)


def write_validation_report(run: Path, summary: dict[str, Any]) -> None:
    images = storage.read_table(run / "images.parquet", filters=pc.field("nearest").is_valid())
    images = images.sort_by([("similarity", "descending")])
    originals = {image["image"]: image for image in storage.read_table(run / "originals.parquet").to_pylist()}
    closest = images.filter(images["accepted"]).slice(0, PAIRS_SHOWN)
    sections = {"The accepted images that are closest to an original": closest}
    for reason in (reason for reason in summary["rejected"] if "original" in reason):
        sections[f"Rejected: {reason}"] = images.filter(pc.field("reason") == reason).slice(0, PAIRS_PER_REASON)
    shown = {
        title: [
            row | {"views": pair_views(_picture(row), _picture(originals[row["nearest"]]))} for row in rows.to_pylist()
        ]
        for title, rows in sections.items()
    }
    write_report(run, "validation.html", s=summary, sections=shown)
