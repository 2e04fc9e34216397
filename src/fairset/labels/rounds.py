"""One round of the paper's loop: score the frames, repair or delete, and measure the cleaning achievement."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fairset.data.boxes import Boxes
from fairset.data.schema import Labels
from fairset.labels import policy
from fairset.labels.estimates import Estimates, estimate
from fairset.labels.judging import Verdict
from fairset.labels.kinds import MISSING, SPURIOUS
from fairset.labels.subject import Subject
from fairset.labels.verdict import Issues, frame_scores

# A round that removes fewer errors than this share of the labels, beyond the round before it, gained nothing.
MIN_GAIN = 0.002


@dataclass(frozen=True)
class Rules:
    policy: Literal["fix", "drop"]
    max_drop: float
    judged: np.ndarray  # For each image.
    editable: np.ndarray
    deletes_labels: bool


@dataclass(frozen=True)
class Round:
    """Each round judges the labels as they were given, so a later one can take back a repair."""

    verdict: Verdict
    quality: np.ndarray
    applied: np.ndarray
    dropped: np.ndarray
    threshold: float
    before: Estimates
    after: Estimates
    gain: float

    @property
    def issues(self) -> Issues:
        return self.verdict.issues

    @property
    def achievement(self) -> float:
        return self.after.semantic_accuracy.value


def play_round(verdict: Verdict, labels: Labels, rules: Rules, last: Round | None) -> Round:
    images, issues, per_image = len(rules.judged), verdict.issues, verdict.labels_per_image
    quality = frame_scores(issues, images)
    untouched, dropped = np.zeros(len(issues), bool), last.dropped if last else np.zeros(images, bool)
    before = estimate(issues, untouched, per_image, rules.judged)
    if rules.policy == "fix":
        applied, threshold = policy.repairs(issues, labels, rules.editable), policy.FRAME_THRESHOLD
        applied &= (issues.kind != SPURIOUS) | rules.deletes_labels
        earlier_gains = last.achievement - last.before.semantic_accuracy.value if last else 0
        start = before.semantic_accuracy.value + earlier_gains
    else:
        start = estimate(issues, untouched, per_image, rules.judged & ~dropped).semantic_accuracy.value
        applied, (dropped, threshold) = untouched, policy.drop_frames(quality, dropped, rules.editable, rules.max_drop)
    after = estimate(issues, applied, per_image, rules.judged & ~dropped)
    return Round(verdict, quality, applied, dropped, threshold, before, after, after.semantic_accuracy.value - start)


def reason_to_stop(rounds: list[Round], target: float, limit: int) -> str | None:
    if rounds[-1].achievement >= target:
        return "target reached"
    if rounds[-1].gain < MIN_GAIN:
        return "the last round gained nothing"
    return "round limit" if len(rounds) >= limit else None


def lessons(subject: Subject, last: Round | None) -> tuple[Boxes, Boxes]:
    """The labels to train on and the regions to ignore: repairs are taken in, and other suspects teach nothing."""
    labels, ignored = subject.ruled_labels(), subject.ignored.bare()
    trusted, added = ~labels.ignore, [subject.added_labels()]
    if last is not None:
        suspect = policy.suspect(last.issues)
        issues, applied = last.issues[suspect], last.applied[suspect]
        trusted[policy.label_rows(issues, labels)[issues.kind != MISSING]] = False
        fixes = replace(issues, xyxy=issues.fix_xyxy, label=issues.fix_label)
        added.append(fixes[applied & (issues.kind != SPURIOUS)])
        ignored = Boxes.concat([ignored, issues[~applied], fixes[~applied]])
    return Boxes.concat([labels[trusted], *added]), ignored
