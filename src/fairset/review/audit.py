"""A random sample of frames, whose answers measure the semantic accuracy that the models only estimate."""

from typing import Any

import numpy as np
from PIL import Image

from fairset.data.images import decode
from fairset.errors import InputError
from fairset.review import figures
from fairset.review.flow import Flow, Result, screen_sized
from fairset.review.labels import LabelFlow
from fairset.review.store import Decision

SAMPLE_SIZES = ("100", "300", "1000", "3000")
# Fewer frames say too little about how errors cluster for a verdict to rest on their interval.
MIN_FRAMES = 30


def _is_point(value: object) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(type(n) in (int, float) and n >= 0 for n in value)


class AuditFlow(Flow):
    name, title = "audit", "Audit"
    choices = ("audited",)

    def __init__(self, labels: LabelFlow) -> None:
        self._labels = labels
        # By name first, so that the draw owes nothing to the models' ranking.
        by_name = np.argsort(labels.frames["image"].to_numpy())
        self._rows = np.random.default_rng(labels.run.settings["seed"]).permutation(by_name)
        super().__init__(labels.run, labels.store, labels.frames["image"].take(self._rows))

    def about(self) -> dict[str, Any]:
        return {"filters": {"frames": SAMPLE_SIZES}}

    def _population(self) -> np.ndarray:
        return np.flatnonzero(~self._labels.dropped_frames()[0][self._rows])

    def queue(self, filters: dict[str, str]) -> np.ndarray:
        size = filters["frames"] if filters.get("frames") in SAMPLE_SIZES else SAMPLE_SIZES[0]
        return self._population()[: int(size)]

    def item(self, position: int) -> dict[str, Any]:
        frame, labels = self._labels.frame(self._rows[position]), self._labels.labels_now(self._rows[position])
        return {
            "image": frame["image"],
            "split": frame["split"],
            "size": [frame["width"], frame["height"]],
            "labels": sorted((label for label in labels if not label["ignore"]), key=lambda label: label["box"]),
            "ignored": [label for label in labels if label["ignore"]],
        }

    def picture(self, position: int, name: str) -> Image.Image:
        return screen_sized(decode(self._labels.content(self._rows[position])))

    def checked(self, position: int, answer: str, detail: Any) -> dict[str, Any]:
        """`wrong` numbers the labels shown, and `missing` has a point, or null, for each object without one."""
        labels = self.item(position)["labels"]
        match detail:
            case {"labels": count} if count != len(labels):
                raise InputError("Another decision has just changed this frame's labels. Look at it again.")
            case {"labels": count, "wrong": list(wrong), "missing": list(missing)} if all(
                type(n) is int and 0 <= n < count for n in wrong
            ) and all(point is None or _is_point(point) for point in missing):
                marked = [{"label": labels[n]["label"], "box": labels[n]["box"]} for n in sorted(set(wrong))]
                return {"labels": count, "wrong": marked, "missing": missing}
        raise InputError("Expected the wrong labels' numbers and the missing objects.")

    def vote(self, position: int, decision: Decision) -> str:
        return f"{len(decision.details['wrong'])} wrong, {len(decision.details['missing'])} missing"

    def result(self) -> Result | None:
        population, latest = self._population(), self.answers.latest
        seen = population[self.answers.by_anyone[population]]

        def counts(position: int) -> np.ndarray:
            answers = [decision.details for decision in latest[position].values()]
            return np.mean([[a["labels"], len(a["wrong"]), len(a["missing"])] for a in answers], 0)

        labels, wrong, missing = np.reshape([counts(position) for position in seen], (-1, 3)).T
        if not (labels + missing).any():
            return None
        accuracy, target = figures.clustered_share(labels - wrong, labels + missing), self.run.settings["target"]
        if whole := len(seen) == len(population):
            accuracy = figures.interval(*[accuracy["value"]] * 3)
        is_clear = accuracy["low"] >= target or accuracy["high"] < target
        passed = accuracy["low"] >= target if is_clear and (whole or len(seen) >= MIN_FRAMES) else None
        verdict = {True: "is reached", False: "is missed", None: "needs more frames to be decided"}[passed]
        correct = max((labels - wrong).sum(), 1)
        found = {
            "frames": len(seen),
            "labels": float(labels.sum()),
            "semantic_accuracy": accuracy,
            "mislabel_rate": round(float(wrong.sum() / correct), 5),
            "missing_label_rate": round(float(missing.sum() / correct), 5),
            "target_reached": passed,
        }
        notes = [
            f"From {len(seen):,} of {len(population):,} frames, drawn at random: {labels.sum():,.0f} labels, "
            f"{wrong.sum():g} of them wrong, and {missing.sum():g} missing. The interval is one of 95%.",
            f"Mislabel rate {found['mislabel_rate']:.1%}, missing-label rate {found['missing_label_rate']:.1%}. "
            f"The models' estimate was {self.run.summary['after']['semantic_accuracy']['value']:.1%}.",
        ]
        if skipped := int((population < seen[-1]).sum()) + 1 - len(seen):
            notes.append(f"{skipped:,} frames were skipped. If they were the hard ones, the figure is too high.")
        measured = "{value:.1%} ({low:.1%} to {high:.1%})".format(**accuracy)
        headline = f"Measured semantic accuracy is {measured}: the target of {target:.1%} {verdict}"
        return self.with_raters(Result(self.title, headline, passed, notes, figures=found))
