"""The review of one run: the queues that its kind has, and their results."""

import json
import threading
from dataclasses import asdict
from typing import Any

import numpy as np

from fairset.data import storage
from fairset.errors import InputError
from fairset.review.audit import AuditFlow
from fairset.review.duplicates import DuplicateFlow
from fairset.review.flow import Flow
from fairset.review.labels import LabelFlow
from fairset.review.privacy import PrivacyFlow
from fairset.review.release import Release
from fairset.review.replacements import ReplacementFlow
from fairset.review.run import MOVABLE, Run, option
from fairset.review.store import DECISIONS_FORMAT, FOLDER, Decisions
from fairset.review.turing import TuringTest

IMAGES_TRIED = 5
Results = dict[str, dict[str, Any]]


class Review:
    def __init__(self, run: Run, writable: bool = False) -> None:
        self.run, self.command = run, run.summary["command"]
        if self.command not in ("clean", "dedup", "validate", "synth"):
            raise InputError(f"{run.path} comes from `{self.command}`, which leaves nothing to review.")
        self.store = Decisions(run.path, writable)
        self.lock = threading.Lock()  # For all that reads or makes decisions. Pictures don't.
        self.release: Release | None = None
        flows: list[Flow | TuringTest]
        if self.command == "clean":
            self.labels = LabelFlow(run, self.store)
            flows, frames = [self.labels, AuditFlow(self.labels)], self.labels.frames
            # The run has copies of the frames that it kept, unless it only links to them.
            dropped = frames.filter(frames["dropped_in_round"].is_valid())
            self._inputs = [frames if run.settings["link_images"] else dropped]
        elif self.command == "dedup":
            self.duplicates = DuplicateFlow(run, self.store)
            self.replacements = ReplacementFlow(self.duplicates) if run.has("candidates") else None
            flows = [self.duplicates, self.duplicates.beyond, *filter(None, [self.replacements])]
            self._inputs = [self.duplicates.gallery.images]
        else:
            self.privacy = PrivacyFlow(run, self.store)
            self.turing = TuringTest(self.privacy)
            self.release = Release(self.privacy, self.turing)
            flows, self._inputs = [self.privacy, self.turing], [self.privacy.images, self.privacy.originals]
        self.flows = {flow.name: flow for flow in flows}

    def notice(self) -> str | None:
        """Says so if the run's images are no longer where they were. A store is not asked, as that may take long."""
        columns = [column for table in self._inputs if len(column := table["path"].drop_null())]
        tried = [paths[n].as_py() for paths in columns for n in np.linspace(0, len(paths) - 1, IMAGES_TRIED, dtype=int)]
        places = (self.run.place(path) for path in tried if not storage.is_remote(path))
        if not (lost := next((place for place in places if not storage.location(place).exists()), None)):
            return None
        stand_ins = "Thumbnails stand in for them. " if self.command == "dedup" else ""
        names = " or ".join(option(name) for name in MOVABLE if self.run.settings.get(name))
        return f"Images are not where the run read them, such as {lost}. {stand_ins}Name the new place with {names}."

    def results(self) -> Results:
        """By queue, for those that have answers. Verdicts come first."""
        results = {name: result for name, flow in self.flows.items() if (result := flow.result())}
        if results and self.release:
            results = {"release": self.release.verdict()} | results
        return {name: asdict(result) for name, result in sorted(results.items(), key=lambda item: item[0] != "audit")}

    def save(self, results: Results) -> None:
        content = json.dumps({"format": DECISIONS_FORMAT} | results, indent=2, ensure_ascii=False)
        storage.write_whole(self.run.path / FOLDER / "summary.json", content.encode())
