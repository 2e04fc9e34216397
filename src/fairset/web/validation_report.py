"""The evidence for an outside review of a synthetic set."""

from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from fairset.duplicates.store import Store
from fairset.web.pages import pair_views, write_report

PAIRS_SHOWN = 12
PAIRS_PER_REASON = 6


def write_validation_report(run: Path, summary: dict[str, Any], store: Store) -> None:
    images, reader = pq.read_table(run / "images.parquet", filters=pc.field("nearest_row") >= 0), store.reader()
    images = images.sort_by([("similarity", "descending")])
    sections = {
        "The accepted images that are closest to an original": images.filter(images["accepted"]).slice(0, PAIRS_SHOWN)
    }
    for reason in (reason for reason in summary["rejected"] if "original" in reason):
        sections[f"Rejected: {reason}"] = images.filter(pc.field("reason") == reason).slice(0, PAIRS_PER_REASON)
    shown = {
        title: [row | {"views": pair_views(reader, row["row"], row["nearest_row"])} for row in rows.to_pylist()]
        for title, rows in sections.items()
    }
    write_report(run, "validation.html", s=summary, sections=shown)
