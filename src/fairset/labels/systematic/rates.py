"""Error rates by annotator, batch, video or any other field, and the values that stand out."""

from typing import Any

import numpy as np
from scipy.special import betainc

from fairset.data.boxes import Boxes
from fairset.labels import policy
from fairset.labels.kinds import MISSING
from fairset.labels.systematic.findings import Finding
from fairset.labels.systematic.groupings import Grouping, Groupings
from fairset.labels.verdict import Issues

FALSE_ALARM_CHANCE = 0.01
MIN_RATIO, MIN_ERRORS = 2, 5
MAX_VALUES_LISTED, MAX_NAMED = 50, 5


def _outliers(errors: np.ndarray, labels: np.ndarray, clumping: float, tests: int) -> np.ndarray:
    """Each value against those that don't stand out. Errors come in clumps, so each counts for less."""
    outlier = np.zeros(len(errors), bool)
    for _ in range(3):
        rest_errors, rest_labels = ((values[~outlier].sum() - values * ~outlier) for values in (errors, labels))
        share = labels / (labels + rest_labels).clip(1)
        chance = betainc(errors / clumping + 1e-9, rest_errors / clumping + 1, share)  # A binomial's upper tail.
        high = (errors * rest_labels >= MIN_RATIO * rest_errors * labels) & (errors >= MIN_ERRORS)
        outlier = high & (chance < FALSE_ALARM_CHANCE / tests)
    return outlier


def _finding(grouping: Grouping, rows: list[dict[str, Any]], rest: float, shown: Issues) -> Finding:
    named = "; ".join(f"{row['value']} has {row['rate']:.1%}" for row in rows[:MAX_NAMED])
    more = f", and {len(rows) - MAX_NAMED} more stand out" * (len(rows) > MAX_NAMED)
    return Finding(
        "outlier",
        grouping.field,
        f"Error rates by {grouping.field}: {named}{more}, against {rest:.1%} for the rest.",
        "Have that work checked in full, and compare its guidelines with the others'.",
        shown,
        Boxes(shown.image, shown.fix_xyxy, shown.fix_label),
    )


def error_rates(
    issues: Issues, labels_per_image: np.ndarray, judged: np.ndarray, groupings: Groupings
) -> tuple[list[dict[str, Any]], list[Finding]]:
    """A table for each field, and a finding for each that has outliers. A rate is 1 less the semantic accuracy."""
    issues = issues[judged[issues.image]]
    errors, unexplained, missing = (
        np.bincount(issues.image, issues.probability * counted, len(judged))
        for counted in (True, issues.finding < 0, issues.kind == MISSING)
    )
    objects = labels_per_image * judged + missing
    clumping = max(1, np.square(unexplained).sum() / (unexplained.sum() + 1e-9))
    tests = sum(len(grouping.values) for grouping in groupings.all)
    tables, findings, named = [], [], np.zeros(len(judged), bool)
    for grouping in groupings.all:
        images, wrong, total = (np.bincount(grouping.member, values) for values in (judged, errors, objects))
        rate, outlier = (
            wrong / total.clip(1),
            _outliers(np.bincount(grouping.member, unexplained), total, clumping, tests),
        )
        rows = [
            {
                "value": grouping.values[n],
                "images": int(images[n]),
                "expected_errors": round(float(wrong[n]), 1),
                "rate": round(float(rate[n]), 5),
                "outlier": bool(outlier[n]),
            }
            for n in np.lexsort((-rate, ~outlier))
            if images[n]
        ]
        if len(rows) > 1:
            tables.append({"field": grouping.field, "values": len(rows), "worst": rows[:MAX_VALUES_LISTED]})
        own = outlier[grouping.member]
        shown = issues[own[issues.image] & policy.flagged(issues)]
        # Where an earlier field names the same images, this one would only repeat it.
        if len(shown) and (own & ~named).sum() > own.sum() / 4:
            rest = wrong[~outlier].sum() / max(1, total[~outlier].sum())
            findings.append(_finding(grouping, [row for row in rows if row["outlier"]], rest, shown))
            named |= own
    return tables, findings
