"""The checks on sizes and boxes that all formats share."""

from collections.abc import Callable

import numpy as np

from fairset.data.boxes import area
from fairset.data.images import QUARTER_TURNS, turn_boxes
from fairset.data.schema import Entry

# Tools round sizes and edges differently.
SLACK_PIXELS = 1.5
# Takes the rows that have a problem, its kind and cause, and whether they are skipped.
Report = Callable[[np.ndarray, str, str, bool], None]


def settle_size(entry: Entry, header: tuple[int, int, int], labelled: bool) -> tuple[str, str] | None:
    """Gives the entry its file's upright size, and the turn that its labels need. Returns any doubt about them."""
    width, height, orientation = header
    if orientation == 1 and entry.width == width and entry.height == height:
        return None

    def declares(w: int, h: int) -> bool:
        return abs(entry.width - w) <= SLACK_PIXELS and abs(entry.height - h) <= SLACK_PIXELS

    upright, doubt = declares(width, height), None
    stored = declares(height, width) if orientation in QUARTER_TURNS else upright
    if entry.width and entry.height and not upright and not stored:
        cause = f"declared as {entry.width}×{entry.height} but is {width}×{height}; boxes are read as its own pixels"
        doubt = "wrong size", cause
    elif stored and not upright:
        entry.turn = orientation
    elif orientation != 1 and stored == upright and labelled:
        cause = f"EXIF orientation {orientation}, and no size tells which way up it was labelled; read as upright"
        doubt = "unclear rotation", cause
    entry.width, entry.height = width, height
    return doubt


def check_boxes(
    image: np.ndarray, label: np.ndarray, xyxy: np.ndarray, size: np.ndarray, turn: np.ndarray, report: Report
) -> np.ndarray:
    """Turns the boxes upright and puts their corners in order, in place. Returns which of them to keep."""
    finite = np.isfinite(xyxy[:, 0] + xyxy[:, 1] + xyxy[:, 2] + xyxy[:, 3])
    report(~finite, "malformed label", "an edge is not a number", True)
    xyxy[~finite] = 0
    inverted = (xyxy[:, 2] < xyxy[:, 0]) | (xyxy[:, 3] < xyxy[:, 1])
    report(inverted, "inverted box", "its corners were put in order", False)
    xyxy[inverted] = np.sort(xyxy[inverted].reshape(-1, 2, 2), 1).reshape(-1, 4)
    for orientation in np.unique(turn[turn != 1]):
        rows = turn == orientation
        xyxy[rows] = turn_boxes(xyxy[rows], size[rows, None], orientation)
    filled = area(xyxy) > 0
    report(finite & ~filled, "empty box", "it has no area", True)
    limit = np.where(size > 0, size, np.inf)
    kept = filled & (xyxy[:, 0] < limit[:, 0]) & (xyxy[:, 1] < limit[:, 1]) & (xyxy[:, 2] > 0) & (xyxy[:, 3] > 0)
    report(filled & ~kept, "malformed label", "it lies outside the image", True)
    limit += SLACK_PIXELS
    before = np.minimum(xyxy[:, 0], xyxy[:, 1]) < -SLACK_PIXELS
    beyond = (xyxy[:, 2] > limit[:, 0]) | (xyxy[:, 3] > limit[:, 1])
    report(kept & (before | beyond), "box partly outside", "kept as it is", False)
    report(kept & _repeats(image, label, xyxy), "doubled box", "the same as an earlier one", False)
    return kept


def _repeats(image: np.ndarray, label: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    # Equal boxes get equal sums, and so become neighbours.
    sums = (
        sum(xyxy[:, n] * weight for n, weight in enumerate((1, np.e, np.pi, 2**0.5))) + label * 7**0.5 + image * 11**0.5
    )
    order = np.argsort(sums)
    tied = np.flatnonzero(np.diff(sums[order]) == 0)
    rows = np.unique(np.concatenate([order[tied], order[tied + 1]]))
    _, first = np.unique(np.column_stack([image[rows], label[rows], xyxy[rows]]), axis=0, return_index=True)
    repeats = np.zeros(len(image), bool)
    repeats[np.delete(rows, first)] = True
    return repeats
