"""The report of a dedup run."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairset.data import storage
from fairset.duplicates.store import Store
from fairset.duplicates.summary import HISTOGRAM_EDGES
from fairset.duplicates.verification import FLOORS, GRADES
from fairset.web.pages import pair_views, write_report

PAIRS_PER_SECTION = 15


def _spread(pairs: pa.Table) -> list[dict[str, Any]]:
    """From the most alike to the least, so that the doubtful end is seen too."""
    return pairs.take(np.linspace(0, len(pairs) - 1, min(len(pairs), PAIRS_PER_SECTION)).astype(int)).to_pylist()


def write_dedup_report(run: Path, summary: dict[str, Any], store: Store) -> None:
    pairs, picture = storage.read_table(run / "pairs.parquet", filters=pc.field("verified")), store.reader().picture
    flagged, across = pc.field("flagged"), pc.coalesce(pc.field("split") != pc.field("match_split"), pc.scalar(False))
    sections = {
        "Leaks across splits": pairs.filter(flagged & across),
        "Duplicates within a split": pairs.filter(flagged & ~across),
        "Copies whose labels disagree": pairs.filter(pc.field("labels_disagree")),
        "The closest pairs that were not flagged": pairs.filter(~flagged).slice(0, PAIRS_PER_SECTION),
    }
    shown = {
        title: (
            len(rows),
            [pair | {"views": pair_views(picture(pair["row"]), picture(pair["match_row"]))} for pair in _spread(rows)],
        )
        for title, rows in sections.items()
    }
    floors = dict(zip(GRADES, FLOORS, strict=False))
    write_report(run, "dedup.html", s=summary, sections=shown, edges=HISTOGRAM_EDGES.tolist(), floors=floors)
