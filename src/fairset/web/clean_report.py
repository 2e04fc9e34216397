"""The report of a cleaning run."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from PIL import Image

from fairset.data import storage
from fairset.data.collections import image_bytes
from fairset.data.images import UnreadableImage, decode
from fairset.data.schema import EDGES
from fairset.labels.kinds import KINDS
from fairset.web.pages import data_uri, write_report

CASES_PER_KIND = 12
VIEW = np.array([320, 240])
MIN_VIEW_PIXELS = 48
SCENE_SIDE = 96


def _case(issue: dict[str, Any], path: str | None, position: int | None) -> dict[str, Any]:
    """An issue with a close view of it, and its boxes in that view's pixels."""
    given = None if issue["kind"] == "missing" else [issue[edge] for edge in EDGES]
    suggested = None if issue["kind"] == "spurious" else [issue[f"fix_{edge}"] for edge in EDGES]
    corners = np.array([box for box in (given, suggested) if box]).reshape(-1, 2)
    size = VIEW * max((np.maximum(np.ptp(corners, axis=0) * 1.9, MIN_VIEW_PIXELS) / VIEW).tolist())
    origin = (corners.min(0) + corners.max(0) - size) / 2

    def in_view(box: list[float] | None) -> list[float] | None:
        return box and ((np.reshape(box, (2, 2)) - origin) * VIEW / size).round(1).ravel().tolist()

    case = issue | {"given": in_view(given), "suggested": in_view(suggested), "view": None, "scene": None}
    try:
        image = decode(image_bytes(path or "", position))
    except UnreadableImage:
        return case
    extent = [*origin, *(origin + size)]
    view = image.transform(tuple(VIEW), Image.Transform.EXTENT, extent, Image.Resampling.BICUBIC, fillcolor="#222")
    image.thumbnail((SCENE_SIDE, SCENE_SIDE))
    return case | {"view": data_uri(view), "scene": data_uri(image)}


def write_clean_report(run: Path, summary: dict[str, Any]) -> None:
    flagged = storage.read_table(run / "issues.parquet", filters=pc.field("flagged"))
    worst = {kind: flagged.filter(pc.field("kind") == kind).slice(0, CASES_PER_KIND).to_pylist() for kind in KINDS}
    images = storage.read_table(run / "images.parquet", columns=["image", "path", "position"])
    files = {name: file for name, *file in zip(*images.to_pydict().values(), strict=True)}
    cases = {kind: [_case(issue, *files[issue["image"]]) for issue in issues] for kind, issues in worst.items()}
    write_report(run, "clean.html", s=summary, cases=cases)
