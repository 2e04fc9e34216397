"""The report of a cleaning run."""

from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from fairset.data import storage
from fairset.data.images import UnreadableImage, decode
from fairset.data.parquet import image_bytes
from fairset.labels.kinds import KINDS
from fairset.labels.views import View
from fairset.web.pages import data_uri, write_report

CASES_PER_KIND = 12
SCENE_SIDE = 96


def _case(issue: dict[str, Any], path: str | None, position: int | None) -> dict[str, Any]:
    """An issue with a close view of it, and its boxes in that view's pixels."""
    view = View.of(issue)
    case = issue | {"given": view.given, "suggested": view.suggested, "view": None, "scene": None}
    try:
        image = decode(image_bytes(path or "", position))
    except UnreadableImage:
        return case
    crop = view.crop(image)
    image.thumbnail((SCENE_SIDE, SCENE_SIDE))
    return case | {"view": data_uri(crop), "scene": data_uri(image)}


def write_clean_report(run: Path, summary: dict[str, Any]) -> None:
    flagged = storage.read_table(run / "issues.parquet", filters=pc.field("flagged"))
    worst = {kind: flagged.filter(pc.field("kind") == kind).slice(0, CASES_PER_KIND).to_pylist() for kind in KINDS}
    images = storage.read_table(run / "images.parquet", columns=["image", "path", "position"])
    files = {name: file for name, *file in zip(*images.to_pydict().values(), strict=True)}

    def shown(issues: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [_case(issue, *files[issue["image"]]) for issue in issues]

    examples = {finding["id"]: shown(finding["examples"]) for finding in summary["findings"]}
    write_report(run, "clean.html", s=summary, cases={kind: shown(worst[kind]) for kind in KINDS}, examples=examples)
