"""The figures of a cleaning run, as `summary.json` holds them."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np

from fairset.data.overview import SIZE_BANDS, class_counts, size_band
from fairset.data.schema import Dataset, Labels
from fairset.labels import policy
from fairset.labels.kinds import KINDS, WRONG_CLASS
from fairset.labels.rounds import Round
from fairset.labels.setup import common_classes

MAX_CONFUSIONS = 12


def _tally(result: Round, rows: np.ndarray) -> dict[str, Any]:
    issues = result.issues[rows]
    marked = policy.flagged(issues)
    return {
        "expected_errors": round(float(issues.probability.sum()), 1),
        "flagged": int(marked.sum()),
        "applied": int(result.applied[rows].sum()),
        "flagged_by_kind": dict(
            zip(KINDS, np.bincount(issues.kind[marked], minlength=len(KINDS)).tolist(), strict=True)
        ),
    }


def _classes(dataset: Dataset, labels: Labels, result: Round) -> list[dict[str, Any]]:
    found = result.verdict.found_share
    (boxes, images), common = class_counts(labels, len(dataset.classes)), common_classes(labels, len(dataset.classes))

    def left_alone(label: int) -> str | None:
        if result.verdict.judges.classes[label]:
            return None
        amount = f"{boxes[label]} labels in {images[label]} images"
        if not common[label]:
            return f"too rare to judge: {amount}"
        return f"too thinly labelled or too hard to judge: {amount}, of which the detectors find {found[label]:.0%}"

    return [
        {"name": name, "labels": int(boxes[n]), "found_share": round(float(found[n]), 3), "left_alone": left_alone(n)}
        | _tally(result, result.issues.label == n)
        for n, name in enumerate(dataset.classes)
        if boxes[n]
    ]


def summarise(dataset: Dataset, labels: Labels, judged: np.ndarray, rounds: list[Round]) -> dict[str, Any]:
    result, issues = rounds[-1], rounds[-1].issues
    swapped = issues[policy.flagged(issues) & (issues.kind == WRONG_CLASS)]
    confusions = Counter(zip(swapped.label, swapped.fix_label, strict=True)).most_common(MAX_CONFUSIONS)
    label_band, issue_band = size_band(labels.xyxy[result.verdict.judges.classes[labels.label]]), size_band(issues.xyxy)
    return {
        "images": len(dataset),
        "images_judged": int(judged.sum()),
        "images_flagged": int((result.quality < policy.FRAME_THRESHOLD).sum()),
        "images_dropped": int(result.dropped.sum()),
        **_tally(result, np.ones(len(issues), bool)),
        "before": asdict(result.before),
        "after": asdict(result.after),
        "rounds": [
            {
                "round": number,
                "threshold": round(past.threshold, 4),
                "flagged": int(policy.flagged(past.issues).sum()),
                "applied": int(past.applied.sum()),
                "images_left": int(len(dataset) - past.dropped.sum()),
                "before": asdict(past.before.semantic_accuracy),
                "achievement": asdict(past.after.semantic_accuracy),
            }
            for number, past in enumerate(rounds, 1)
        ],
        "classes": _classes(dataset, labels, result),
        "findings": [
            finding.describe(dataset) | {"issues": int((policy.suspect(issues) & (issues.finding == number)).sum())}
            for number, finding in enumerate(result.verdict.findings)
        ],
        "error_rates": result.verdict.error_rates,
        "sizes": [
            {"name": name, "labels": int((label_band == n).sum())} | _tally(result, issue_band == n)
            for n, name in enumerate(SIZE_BANDS)
        ],
        "confusions": [
            {"given": dataset.classes[given], "suggested": dataset.classes[suggested], "flagged": count}
            for (given, suggested), count in confusions
        ],
    }
