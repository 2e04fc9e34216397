"""The queue of a cleaning run's issues, likeliest first."""

import json
import math
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from fairset.data.images import decode
from fairset.data.overview import SIZE_BANDS, size_band
from fairset.data.schema import EDGES
from fairset.errors import InputError
from fairset.labels.kinds import KINDS
from fairset.review import corrections
from fairset.review.corrections import CORRECTIONS, DROP_FRAME, KEEP_FRAME, RULE, Label, as_columns, label_in
from fairset.review.flow import MAX_SIDE, Flow, Result, equals, row_of, screen_sized
from fairset.review.run import Run
from fairset.review.store import Decision, Decisions

ANY = "any"
SCOPES = ("flagged", "left for review", "repaired", "not flagged", "all")
OUTCOMES = {"accept": "Accepted", "reject": "Rejected", "edit": "Corrected otherwise", "drop": "Frame dropped"}
# A close view shows this many times the boxes' extent, and at least this many pixels.
CLOSE_MARGIN, MIN_CLOSE_PIXELS = 2.4, 64


def given_label(issue: dict[str, Any]) -> Label | None:
    return None if issue["kind"] == "missing" else label_in(issue)


def _rows_in(images: pa.ChunkedArray, table: pa.Table) -> np.ndarray:
    return pc.index_in(images, table["image"].combine_chunks()).to_numpy()


class LabelFlow(Flow):
    name, title = "labels", "Labels"
    choices = ("accept", "reject", "edit", "delete", "drop")

    def __init__(self, run: Run, store: Decisions) -> None:
        self.issues, self.frames, self._given = run.table("issues"), run.table("images"), run.table("labels")
        super().__init__(run, store, self.issues["id"])
        self.classes: list[str] = json.loads(self._given.schema.metadata[b"classes"])
        self.frame_of = _rows_in(self.issues["image"], self.frames)
        self._given_of = _rows_in(self.frames["image"], self._given)
        self.flagged, self.applied = (self.issues[name].to_numpy() for name in ("flagged", "applied"))
        self._bands = size_band(np.stack([self.issues[edge].to_numpy() for edge in EDGES], 1))
        self._carried = run.table("corrections") if run.has("corrections") else CORRECTIONS.empty_table()

    @cached_property
    def _carried_by_image(self) -> dict[str, list[dict[str, Any]]]:
        by_image = defaultdict(list)
        for row in self._carried.to_pylist():
            by_image[row["image"]].append(row)
        return dict(by_image)

    def frame(self, row: int) -> dict[str, Any]:
        """An image with its labels as given."""
        return row_of(self.frames, row) | row_of(self._given, self._given_of[row])

    def content(self, row: int) -> bytes:
        """The run's own copy comes first, because it is the image that was judged, and travels with the run."""
        place = self._given["place"][self._given_of[row]].as_py()
        return self.run.own_copy(f"cleaned/{place}") or self.run.content(row_of(self.frames, row))

    def labels_now(self, row: int, without: int = -1) -> list[Label]:
        """An image's labels after the run's repairs and people's decisions, but for those on one issue."""
        frame, settled = self.frame(row), self.answers.settled
        positions = [at for at in np.flatnonzero(self.frame_of == row).tolist() if at != without]
        rulings = [
            self._ruling(at, None, frame["labels"]) for at in positions if self.applied[at] and at not in settled
        ]
        rulings += self._carried_by_image.get(frame["image"], [])
        rulings += [self._ruling(at, settled[at], frame["labels"]) for at in positions if at in settled]
        return corrections.corrected(frame["labels"], rulings)

    def about(self) -> dict[str, Any]:
        common = {row["name"]: row["labels"] for row in self.run.summary["classes"]}
        filters = {
            "issues": SCOPES,
            "kind": [ANY, *(kind.replace("_", " ") for kind in KINDS)],
            "class": [ANY, *sorted(self.classes)],
            "size": [ANY, *SIZE_BANDS],
        }
        return {"filters": filters, "classes": sorted(self.classes, key=lambda name: -common.get(name, 0))}

    def queue(self, filters: dict[str, str]) -> np.ndarray:
        scopes = self.flagged, self.flagged & ~self.applied, self.applied, ~self.flagged, np.ones_like(self.flagged)
        chosen = dict(zip(SCOPES, scopes, strict=True)).get(filters.get("issues", ""), self.flagged)
        if kind := filters.get("kind"):
            chosen = chosen & equals(self.issues["kind"], kind.replace(" ", "_"))
        if name := filters.get("class"):
            chosen = chosen & (equals(self.issues["label"], name) | equals(self.issues["fix_label"], name))
        if filters.get("size") in SIZE_BANDS:
            chosen = chosen & (self._bands == list(SIZE_BANDS).index(filters["size"]))
        return np.flatnonzero(chosen)

    def _frames_with(self, issues: np.ndarray) -> np.ndarray:
        return np.bincount(self.frame_of[issues], minlength=len(self.frames)) > 0

    def done(self, rater: str) -> np.ndarray:
        """A dropped frame's other issues no longer matter."""
        return self.answers.by(rater) | self._frames_with(self.answers.settled_as("drop"))[self.frame_of]

    def _close_view(self, issue: dict[str, Any]) -> list[float]:
        boxes = [label["box"] for label in (given_label(issue), label_in(issue, "fix_")) if label]
        corners = np.reshape(boxes, (-1, 2))
        size = np.maximum(np.ptp(corners, axis=0) * CLOSE_MARGIN, MIN_CLOSE_PIXELS)
        middle = (corners.min(0) + corners.max(0)) / 2
        return [*(middle - size / 2).tolist(), *(middle + size / 2).tolist()]

    def _detail_region(self, issue: dict[str, Any], frame: dict[str, Any]) -> list[int] | None:
        """The part of a very large image that is sent at full resolution."""
        size, (x1, y1, x2, y2) = (frame["width"], frame["height"]), self._close_view(issue)
        if max(size) <= MAX_SIDE:
            return None
        reach, middle = max(x2 - x1, y2 - y1, 256), np.array([x1 + x2, y1 + y2]) / 2
        return np.clip([middle - reach, middle + reach], 0, size).astype(int).ravel().tolist()

    def item(self, position: int) -> dict[str, Any]:
        issue, frame = row_of(self.issues, position), self.frame(self.frame_of[position])
        given, suggested = given_label(issue), label_in(issue, "fix_")
        others = self.labels_now(self.frame_of[position], without=position)
        own = next(iter(corrections.alike(others, given)), None)
        return {name: issue[name] for name in ("image", "split", "kind", "probability", "flagged", "applied")} | {
            "size": [frame["width"], frame["height"]],
            "given": given,
            "suggested": suggested,
            "labels": [label for label in others if label is not own],
            "view": self._close_view(issue),
            "region": self._detail_region(issue, frame),
            "dropped": frame["dropped_in_round"] is not None,
            "obstacle": corrections.obstacle(frame["labels"], frame["doubtful"], own, suggested),
        }

    def picture_names(self, position: int) -> list[str]:
        frame = row_of(self.frames, self.frame_of[position])
        return ["scene", "detail"] if max(frame["width"], frame["height"]) > MAX_SIDE else ["scene"]

    def picture(self, position: int, name: str) -> Image.Image:
        image = decode(self.content(self.frame_of[position]))
        if name == "detail":
            frame = self.frame(self.frame_of[position])
            image = image.crop(self._detail_region(row_of(self.issues, position), frame))  # type: ignore[arg-type]
        return screen_sized(image)

    def checked(self, position: int, answer: str, detail: Any) -> Label | None:
        if answer != "edit":
            return None
        frame = row_of(self.frames, self.frame_of[position])
        try:
            name, box = (
                detail["label"],
                np.clip(np.array(detail["box"], float), 0, [frame["width"], frame["height"]] * 2),
            )
            if name in self.classes and box.shape == (4,) and all(map(math.isfinite, box)) and all(box[2:] > box[:2]):
                return {"label": name, "box": box.round(3).tolist()}
        except (KeyError, TypeError, ValueError):
            pass
        raise InputError("Expected one of the data set's classes, and a box that lies in the image.")

    def vote(self, position: int, decision: Decision) -> str:
        """An edit that only adjusts the suggested box agrees with accepting it."""
        if decision.answer == "edit":
            name = decision.details["label"]
            return "accept" if name == self.issues["fix_label"][position].as_py() else f"label as {name}"
        if decision.answer == "delete":
            return {"missing": "reject", "spurious": "accept"}.get(self.issues["kind"][position].as_py(), "delete")
        return decision.answer

    def _ruling(self, position: int, decision: Decision | None, labels: list[Label] | None = None) -> dict[str, Any]:
        """Without a decision, the run's own repair. `labels` are its frame's, if they are at hand."""
        issue = row_of(self.issues, position)
        row = {name: issue[name] for name in ("image", "id", "annotation_id")}
        given, suggested, answer = (
            given_label(issue),
            label_in(issue, "fix_"),
            decision.answer if decision else "accept",
        )
        if answer == "drop":
            return row | {"action": DROP_FRAME}
        new = {"accept": suggested, "reject": given, "delete": None, "edit": decision and decision.details}[answer]
        labels = labels or self._given["labels"][self._given_of[self.frame_of[position]]].as_py()
        copies, fix_copies = (len(corrections.alike(labels, label)) for label in (given, suggested))
        row |= {"action": RULE, "copies": copies, "fix_copies": fix_copies}
        return row | as_columns(given) | as_columns(suggested, "fix_") | as_columns(new, "new_")

    def dropped_frames(self) -> tuple[np.ndarray, np.ndarray]:
        """The frames that are dropped now, and those that came back because all their flagged issues are settled."""
        by_run, settled = self.frames["dropped_in_round"].is_valid().to_numpy(), self.answers.settled_as(*self.choices)
        by_people = self._frames_with(self.answers.settled_as("drop"))
        back = by_run & self._frames_with(settled) & ~self._frames_with(self.flagged & ~settled) & ~by_people
        return (by_run & ~back) | by_people, back

    def corrections(self) -> pa.Table:
        """People's rulings: those that the run was given, and then those on its own issues."""
        rows = [self._ruling(*settled) for settled in sorted(self.answers.settled.items())]
        back = self.frames["image"].filter(self.dropped_frames()[1]).to_pylist()
        rows += [{"image": image, "action": KEEP_FRAME} for image in back]
        return pa.concat_tables([self._carried, pa.Table.from_pylist(rows, CORRECTIONS)])

    def repairs(self) -> pa.Table:
        """The run's own repairs that no decision has replaced, in the same form."""
        settled = self.answers.settled
        rows = [self._ruling(at, None) for at in np.flatnonzero(self.applied).tolist() if at not in settled]
        return pa.Table.from_pylist(rows, CORRECTIONS)

    def result(self) -> Result | None:
        answers = self.answers
        if not answers.latest:
            return None
        outcomes = {name: answers.settled_as(name) for name in OUTCOMES}
        for position in np.flatnonzero(answers.settled_as("edit", "delete")).tolist():
            outcomes["edit"][position] = False
            outcomes.get(self.vote(position, answers.settled[position]), outcomes["edit"])[position] = True
        undone = int((self.applied & outcomes["reject"]).sum())
        flagged, answered = int(self.flagged.sum()), int((self.flagged & answers.by_anyone).sum())
        kinds = {kind.replace("_", " "): equals(self.issues["kind"], kind) for kind in KINDS}
        rows = [
            [kind, *(f"{(issues & outcomes[name]).sum():,}" for name in OUTCOMES)] for kind, issues in kinds.items()
        ]
        result = Result(
            self.title,
            f"{answered:,} of {flagged:,} flagged issues reviewed",
            notes=[f"Automatic repairs undone: {undone:,}. Frames brought back: {self.dropped_frames()[1].sum():,}."],
            tables=[[["Kind", *OUTCOMES.values()], *rows]],
            figures={"flagged": flagged, "reviewed": answered, "repairs_undone": undone}
            | {name: int(issues.sum()) for name, issues in outcomes.items()},
        )
        return self.with_raters(result)


def load_corrections(run: Path) -> pa.Table:
    """A reviewed cleaning run's rulings, for `Rulings.on`."""
    if (command := Run(run).summary["command"]) != "clean":
        raise InputError(f"{run} is a {command} run, which has no decisions on labels. Name a reviewed clean run.")
    return LabelFlow(Run(run), Decisions(run)).corrections()
