"""The rework package for a vendor: a sheet and crops, by the vendor's own image and annotation ids."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.data.csv_files import csv_bytes
from fairset.data.images import UnreadableImage, decode
from fairset.data.schema import EDGES
from fairset.labels.comparison import Delivery
from fairset.labels.policy import FLAG_PROBABILITY
from fairset.labels.views import View
from fairset.review.corrections import UNMOVED_PIXELS, as_columns, label_in, same_box
from fairset.review.flow import rows_of
from fairset.review.labels import LabelFlow, given_label

ACTIONS = {"missing": "add label", "wrong_class": "change class", "bad_box": "redraw box", "spurious": "delete label"}
COLUMNS = ["image_id", "image", "annotation_id", "action", "class", *EDGES, "new_class"]
COLUMNS += [*(f"new_{edge}" for edge in EDGES), "probability", "confirmed", "id"]
GUIDE = """rework.csv lists the labels to correct, image by image. Each row names its picture in crops/.
findings.csv lists faults that run through many labels, each with its remedy and examples.
finding_labels.csv lists the labels that those faults concern.

image_id and annotation_id are yours. In a format without ids, annotation_id is the label's line or place in its file.
Boxes are x1, y1, x2, y2 in pixels of the upright image. In the pictures, orange is the label as delivered, and
blue is the suggestion. A person has checked the rows that are `confirmed`. The others are a model's opinion,
which is right with about the given probability.
"""


def _as_ruled(issue: dict[str, Any], answer: str, edited: dict[str, Any] | None) -> dict[str, Any] | None:
    """The issue as a person settled it, or None if the label needs no work."""
    old = given_label(issue)
    new = {"accept": label_in(issue, "fix_"), "delete": None, "edit": edited}.get(answer, old)
    if old and new:
        if old["label"] == new["label"] and same_box(old, new, UNMOVED_PIXELS):
            return None
        kind = "bad_box" if old["label"] == new["label"] else "wrong_class"
    elif old or new:
        kind = "spurious" if old else "missing"
    else:
        return None
    return issue | as_columns(old or new) | as_columns(new, "fix_") | {"kind": kind, "finding": None, "confirmed": True}


def requests(flow: LabelFlow) -> pa.Table:
    """What a vendor is asked to do: the likely errors, with people's decisions in place of the models' opinions."""
    settled, likely = flow.answers.settled, flow.issues["probability"].to_numpy() > FLAG_PROBABILITY
    issues = flow.issues.append_column("confirmed", pa.array(np.zeros(len(likely), bool)))
    ruled = (
        _as_ruled(issue, decision.answer, decision.details)
        for issue, decision in zip(rows_of(issues, list(settled)), settled.values(), strict=True)
    )
    still_open = issues.filter(likely & ~flow.answers.settled_as(*flow.choices))
    return pa.concat_tables([pa.Table.from_pylist(list(filter(None, ruled)), issues.schema), still_open])


def delivery(flow: LabelFlow) -> Delivery:
    issues = requests(flow).drop_columns("confirmed")
    return Delivery(flow.run.table("labels"), flow.frames["image"].to_pylist(), issues, flow.run.summary["findings"])


def _cells(issue: dict[str, Any], image_id: str | None) -> list[Any]:
    def label(own: dict[str, Any] | None) -> list[Any]:
        return [own["label"], *(round(edge, 1) for edge in own["box"])] if own else [None] * 5

    about = [image_id, issue["image"], issue["annotation_id"], ACTIONS[issue["kind"]]]
    sureness = [round(issue["probability"], 2), "yes" if issue["confirmed"] else "no", issue["id"]]
    return about + label(given_label(issue)) + label(label_in(issue, "fix_")) + sureness


def _write_crops(flow: LabelFlow, row: int, crops: dict[str, dict[str, Any]], folder: Path) -> bool:
    try:
        picture = decode(flow.content(row))
    except UnreadableImage:
        return False
    for name, issue in crops.items():
        View.of(issue).drawn(picture).save(folder / name, quality=90)
    return True


def write_rework(flow: LabelFlow, folder: Path) -> dict[str, int]:
    asked, findings = requests(flow).sort_by("image").to_pylist(), flow.run.summary["findings"]
    single = [issue for issue in asked if not issue["finding"]]
    rows = {name: row for row, name in enumerate(flow.frames["image"].to_pylist())}
    ids = dict(zip(rows, flow.frames["image_id"].to_pylist(), strict=True))
    crops: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)

    def crop_of(issue: dict[str, Any], *words: object) -> str:
        name = "_".join(re.sub(r"[^\w-]", "-", str(word))[-60:] for word in words if word is not None)
        crops[issue["image"]][file := f"crops/{name}.jpg"] = issue
        return file

    files = [
        crop_of(issue, f"{number:05d}", ids[issue["image"]] or Path(issue["image"]).stem, issue["annotation_id"])
        for number, issue in enumerate(single, 1)
    ]
    examples = [
        [crop_of(example, "finding", finding["id"], number) for number, example in enumerate(finding["examples"], 1)]
        for finding in findings
    ]
    (folder / "crops").mkdir()
    lost = {image for image, own in crops.items() if not _write_crops(flow, rows[image], own, folder)}
    told = ("id", "kind", "message", "remedy", "images")
    sheets = {
        "rework": (
            [*COLUMNS, "crop"],
            (
                [*_cells(i, ids[i["image"]]), None if i["image"] in lost else f]
                for i, f in zip(single, files, strict=True)
            ),
        ),
        "findings": (
            [*told, "crops"],
            ([*(own[name] for name in told), " ".join(shown)] for own, shown in zip(findings, examples, strict=True)),
        ),
        "finding_labels": (
            [*COLUMNS, "finding"],
            ([*_cells(issue, ids[issue["image"]]), issue["finding"]] for issue in asked if issue["finding"]),
        ),
    }
    for name, (header, lines) in sheets.items():
        (folder / f"{name}.csv").write_bytes(csv_bytes(header, lines))
    (folder / "README.txt").write_text(GUIDE, encoding="utf-8")
    return {"items": len(single), "findings": len(findings), "images_not_found": len(lost)}
