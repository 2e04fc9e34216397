"""A run's flagged items and its decisions, for spreadsheets and for CVAT."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
from lxml import etree

from fairset.data.csv_files import csv_bytes
from fairset.data.images import UnreadableImage, decode
from fairset.data.schema import EDGES
from fairset.review.corrections import label_in
from fairset.review.flow import Flow, rows_of
from fairset.review.labels import given_label
from fairset.review.session import Review
from fairset.review.store import UNDO

ATTRIBUTES = ("role", "note", "decision")
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass
class Frame:
    """An image for CVAT. A mark is a box, or without `box` a tag, and has a label and the ATTRIBUTES."""

    name: str
    content: Callable[[], bytes]
    marks: list[dict[str, Any]] = field(default_factory=list)


def _outcome(flow: Flow, position: int) -> str:
    if decision := flow.answers.settled.get(position):
        return flow.vote(position, decision)
    return "tie" if position in flow.answers.latest else ""


def _flagged(review: Review) -> tuple[Flow, pa.Table, np.ndarray]:
    """The main queue, its table, and the items that the run flagged or that people answered."""
    flow: Flow
    if review.command == "clean":
        flow, table, chosen = review.labels, review.labels.issues, review.labels.flagged
    elif review.command == "dedup":
        flow, table = review.duplicates, review.duplicates.pairs
        chosen = table["flagged"].to_numpy()
    else:
        flow, table, chosen = review.privacy, review.privacy.images, review.privacy.required | review.privacy.flagged
    return flow, table, np.flatnonzero(chosen | flow.answers.by_anyone)


def _flagged_csv(flow: Flow, table: pa.Table, positions: np.ndarray) -> bytes:
    plain = [column.name for column in table.schema if not pa.types.is_nested(column.type)]
    names = [name for name in plain if name not in ("row", "match_row", "nearest_row", "path", "position")]
    latest, rows = flow.answers.latest, rows_of(table.select(names), positions)
    lines = (
        [*row.values(), _outcome(flow, at), ", ".join(latest.get(at, ()))]
        for at, row in zip(positions.tolist(), rows, strict=True)
    )
    return csv_bytes([*names, "decision", "raters"], lines)


def _decisions_csv(review: Review) -> bytes:
    rows = [row for name in review.flows for row in review.store.between(name, 0, review.store.version)]
    undone = {row.details for row in rows if row.answer == UNDO}
    lines = (
        [
            row.time,
            row.rater,
            row.flow,
            row.item,
            row.answer,
            "" if row.detail == "null" else row.detail,
            row.id in undone,
        ]
        for row in sorted(rows, key=lambda row: row.time)
        if row.answer != UNDO
    )
    return csv_bytes(["time", "rater", "queue", "item", "answer", "detail", "undone"], lines)


def _label_frames(review: Review, positions: np.ndarray) -> Iterator[Frame]:
    flow, by_frame = review.labels, defaultdict(list)
    for position in positions.tolist():
        by_frame[flow.frame_of[position]].append(position)
    for row, own in by_frame.items():
        image, issues = flow.frame(row), rows_of(flow.issues, own)
        doubted = {issue["annotation_id"] for issue in issues}
        marks = [label | {"role": "other"} for label in image["labels"] if label["id"] not in doubted - {None}]
        for position, issue in zip(own, issues, strict=True):
            about = {"note": f"{issue['kind']}, {issue['probability']:.0%}", "decision": _outcome(flow, position)}
            roles = {"given": given_label(issue), "suggested": label_in(issue, "fix_")}
            marks += [label | about | {"role": role} for role, label in roles.items() if label]
        yield Frame(image["image"], partial(flow.content, row), marks)


def _tagged_frames(review: Review, flow: Flow, table: pa.Table, positions: np.ndarray) -> Iterator[Frame]:
    frames: dict[int, Frame] = {}
    for position, item in zip(positions.tolist(), rows_of(table, positions), strict=True):
        mark = {"decision": _outcome(flow, position), "role": "flagged"}
        if review.command != "dedup":
            note = f"{item['reason'] or 'accepted'}; nearest original: {item['nearest']}"
            marks = [mark | {"label": "privacy", "note": note}]
            frames[position] = Frame(item["image"], partial(review.run.content, item), marks)
            continue
        names = item["image"], item["match"]
        for row, name, other in ((item["row"], *names), (item["match_row"], *names[::-1])):
            frame = frames.setdefault(row, Frame(name, partial(review.duplicates.gallery.content, row)))
            frame.marks.append(mark | {"label": item["grade"], "note": f"paired with {other}"})
    yield from frames.values()


def _text(value: object) -> str:
    return NOT_IN_XML.sub("\ufffd", str(value))


def _write_cvat(frames: Iterator[Frame], folder: Path) -> int:
    """CVAT for images 1.1. Images are written upright, as the boxes are. Returns how many could not be read."""
    root, names, lost = etree.Element("annotations"), dict[str, None](), 0
    etree.SubElement(root, "version").text = "1.1"
    labels = etree.SubElement(etree.SubElement(etree.SubElement(root, "meta"), "task"), "labels")
    (folder / "images").mkdir(parents=True)
    for number, frame in enumerate(frames):
        try:
            picture = decode(frame.content())
        except UnreadableImage:
            lost += 1
            continue
        stem = re.sub(r"[^\w.-]", "_", PurePosixPath(frame.name).stem)[:60]
        picture.save(folder / "images" / (name := f"{number:06d}_{stem}.jpg"), quality=95)
        size = {"width": str(picture.width), "height": str(picture.height)}
        image = etree.SubElement(root, "image", {"id": str(number - lost), "name": name} | size)
        for mark in frame.marks:
            names[_text(mark["label"])] = None
            shape = etree.SubElement(
                image, "box" if "box" in mark else "tag", label=_text(mark["label"]), source="file"
            )
            if "box" in mark:
                edges = dict(zip(EDGES, (f"{edge:.2f}" for edge in mark["box"]), strict=True))
                shape.attrib.update({"xtl": edges["x1"], "ytl": edges["y1"], "xbr": edges["x2"], "ybr": edges["y2"]})
                shape.set("occluded", "0")
            for attribute in ATTRIBUTES:
                etree.SubElement(shape, "attribute", name=attribute).text = _text(mark.get(attribute, ""))
    fields = [
        {"name": n, "mutable": True, "input_type": "text", "default_value": "", "values": [""]} for n in ATTRIBUTES
    ]
    for name in names:
        label = etree.SubElement(labels, "label")
        etree.SubElement(label, "name").text = name
        attributes = etree.SubElement(label, "attributes")
        for about in fields:
            declared = etree.SubElement(attributes, "attribute")
            for key, value in (about | {"values": ""}).items():
                etree.SubElement(declared, key).text = str(value)
    etree.ElementTree(root).write(folder / "annotations.xml", encoding="utf-8", xml_declaration=True, pretty_print=True)
    raw = [{"name": name, "type": "any", "attributes": fields} for name in names]
    (folder / "labels.json").write_text(json.dumps(raw, indent=2, ensure_ascii=False), encoding="utf-8")
    return lost


def write_flagged(review: Review, folder: Path) -> dict[str, int]:
    flow, table, positions = _flagged(review)
    (folder / "flagged.csv").write_bytes(_flagged_csv(flow, table, positions))
    (folder / "decisions.csv").write_bytes(_decisions_csv(review))
    is_clean = review.command == "clean"
    frames = _label_frames(review, positions) if is_clean else _tagged_frames(review, flow, table, positions)
    return {"items": len(positions), "images_not_found": _write_cvat(frames, folder / "cvat")}
