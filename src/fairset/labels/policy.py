"""Thresholds: what is flagged, what is repaired, and which frames are deleted."""

import numpy as np

from fairset.data.boxes import iou, max_by, same_image_pairs
from fairset.data.schema import Edit, Labels
from fairset.labels.kinds import BAD_BOX, MISSING, WRONG_CLASS
from fairset.labels.verdict import Issues

FLAG_PROBABILITY = 0.5
APPLY_CERTAINTY = 0.8
FRAME_THRESHOLD = 1 - FLAG_PROBABILITY


def suspect(issues: Issues) -> np.ndarray:
    return issues.probability > FLAG_PROBABILITY


def flagged(issues: Issues) -> np.ndarray:
    """What a systematic finding explains is reported there, once."""
    return suspect(issues) & (issues.finding < 0)


def label_rows(issues: Issues, labels: Labels) -> np.ndarray:
    """For each issue, its row in the judged labels, or -1."""
    return np.where(issues.source >= 0, np.searchsorted(labels.image, issues.image) + issues.source, -1)


def repairs(issues: Issues, labels: Labels, editable: np.ndarray) -> np.ndarray:
    """Which issues to apply. `editable` has a row for each image."""
    # We can draw boxes only, so a polygon or mask is never redrawn, and gets no bare box as its neighbour.
    outlined_image = max_by(labels.image, labels.outlined, len(editable))
    needs_outline = np.where(
        issues.kind == MISSING, outlined_image[issues.image], labels.outlined[label_rows(issues, labels)]
    )
    draws = np.isin(issues.kind, (MISSING, BAD_BOX))
    chosen = flagged(issues) & (issues.certainty >= APPLY_CERTAINTY) & editable[issues.image] & ~(draws & needs_outline)
    rows = np.flatnonzero(chosen & draws)
    i, j = (rows[side] for side in same_image_pairs(issues.image[rows], issues.image[rows]))
    chosen[i[(i != j) & (iou(issues.fix_xyxy[i], issues.fix_xyxy[j]) > 0.6)]] = False  # Two repairs, one object.
    return chosen


def edits(issues: Issues, labels: Labels) -> list[Edit]:
    positions = labels.position[label_rows(issues, labels)].tolist()
    return [
        Edit(
            int(issues.image[n]),
            None if kind == MISSING else positions[n],
            int(issues.fix_label[n]) if kind in (MISSING, WRONG_CLASS) else None,
            tuple(issues.fix_xyxy[n].tolist()) if kind in (MISSING, BAD_BOX) else None,
        )
        for n, kind in enumerate(issues.kind)
    ]


def drop_frames(
    quality: np.ndarray, dropped: np.ndarray, editable: np.ndarray, max_share: float
) -> tuple[np.ndarray, float]:
    """The frames deleted so far, and the threshold that was used: lower than usual where the cap binds."""
    candidates = np.flatnonzero((quality < FRAME_THRESHOLD) & editable & ~dropped)
    candidates = candidates[np.argsort(quality[candidates], kind="stable")]
    room = int(max_share * editable.sum()) - dropped.sum()
    dropped = dropped.copy()
    dropped[candidates[:room]] = True
    return dropped, float(quality[candidates[room]]) if len(candidates) > room else FRAME_THRESHOLD
