"""Finds where two aligned photos differ, and tells a caption or logo from a change in the scene."""

import cv2
import numpy as np

from fairset.duplicates.alignment import detail

WINDOW = (7, 7)
# A window has changed if its edges correlate less than this and have this share of the picture's mean strength.
CHANGED_CORRELATION, CHANGED_STRENGTH = 0.7, 0.3
MAX_OVERLAY_SHARE = 0.45
INK_SPREAD, MIN_STROKES = 30, 12
# A white car can pass for a logo. So beside an overlay, any other change counts this many times.
BESIDE_OVERLAY = 3


def edges(grey: np.ndarray, inside: np.ndarray, fine: float, coarse: float) -> np.ndarray:
    """Band-passed, and scaled to unit strength where `inside`."""
    values = detail(grey, fine, coarse) * inside
    return values / np.float32(np.sqrt(np.square(values).sum() / inside.sum()) + 0.05)


def _is_lettering(difference: np.ndarray) -> bool:
    """Whether the busiest rows of a difference cross many strokes, each far thinner than the line is high."""
    marked = difference > 0.5 * np.quantile(difference, 0.95)
    strokes = (marked[:, 1:] & ~marked[:, :-1]).sum(1)
    rows = np.argsort(strokes)[-3:]
    return bool(strokes[rows].mean() >= MIN_STROKES and marked[rows].sum() < 0.4 * len(marked) * strokes[rows].sum())


def _is_ink(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether what differs in two patches was laid over one of them: lettering, or a mark in one colour."""
    difference = np.linalg.norm(ours - theirs - np.median(ours - theirs, (0, 1)), axis=2)
    marked = difference >= np.quantile(difference, 0.88)

    def is_mark(patch: np.ndarray) -> bool:
        spread = np.quantile(np.linalg.norm(patch[marked] - np.median(patch[marked], 0), axis=1), 0.35)
        contrast = np.linalg.norm(patch - cv2.blur(patch, WINDOW), axis=2)[marked].mean()
        return bool(spread < INK_SPREAD and contrast > 0.25 * difference[marked].mean())

    return _is_lettering(difference) or is_mark(ours) or is_mark(theirs)


def _bars(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The rows of a solid bar: mostly one colour from edge to edge in one picture, and far from it in the other."""
    rows = np.stack([ours, theirs])[:, :, ::4].astype(np.int16)
    colour = np.median(rows, 2, keepdims=True).astype(np.int16)
    is_plain = (np.abs(rows - colour).max(3) < INK_SPREAD / 2).mean(2) > 0.9
    differs = (np.abs(rows[::-1] - colour).max(3) > INK_SPREAD).mean(2) > 0.5
    solid = (is_plain & differs & ~is_plain[::-1]).any(0).astype(np.uint8)[:, None]
    solid = cv2.morphologyEx(solid, cv2.MORPH_CLOSE, np.ones((len(solid) // 5 | 1, 1), np.uint8))  # Over its text.
    return cv2.dilate(solid, np.ones((13, 1), np.uint8)) > 0


def _overlays(changed: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Where a bar lies, or ink as a line of text or in a corner."""
    height, width = changed.shape
    joined = cv2.morphologyEx(changed.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((5, width // 4 | 1), np.uint8))
    covered = np.zeros_like(changed) | _bars(ours, theirs)
    for x, y, w, h, _ in cv2.connectedComponentsWithStats(joined)[2][1:]:
        is_line = w > max(2.2 * h, 0.12 * width) and h < 0.26 * height
        in_corner = min(x + w, width - x) < 0.3 * width and min(y + h, height - y) < 0.2 * height
        if (is_line or in_corner) and _is_ink(*(p[y : y + h, x : x + w].astype(np.float32) for p in (ours, theirs))):
            # Letters on busy ground show up in pieces, so a line counts from edge to edge.
            covered[max(0, y - 3) : y + h + 3, slice(None) if is_line else slice(max(0, x - 3), x + w + 3)] = True
    return covered if covered.mean() < MAX_OVERLAY_SHARE else np.zeros_like(changed)


def _burnt(grey: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Where a change of brightness may have burnt the other's detail out. It never turns black to white."""
    white, black = (cv2.blur(clipped.astype(np.float32), WINDOW) > 0.5 for clipped in (grey > 245, grey < 8))
    around = np.ones(WINDOW, np.uint8)
    return (white & (cv2.erode(other, around) > 64)) | (black & (cv2.dilate(other, around) < 192))


def agreement(ours: np.ndarray, theirs: np.ndarray, inside: np.ndarray, drawn: bool) -> tuple[float, float]:
    """For aligned RGB pictures: how well their edges correlate, and the share of pixels where the scene changed.

    In `drawn` ones every change counts, because all that they show is ink.
    """
    greys = [cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32) for pixels in (ours, theirs)]
    x, y = (edges(grey, inside, 0.9, 2.5) for grey in greys)
    xx, yy, xy = (cv2.blur(values, WINDOW) for values in (x * x, y * y, x * y))
    xx, yy = np.abs(xx) + 1e-6, np.abs(yy) + 1e-6
    both = np.sqrt(xx * yy)
    agree = inside & (xy > 0.9 * both)
    if agree.sum() < 0.1 * inside.sum():
        return float((x * y)[inside].mean().clip(max=0.5)), 1.0
    gain = float(np.median((both / yy)[agree][::7]))
    xx, yy = xx / gain, yy * gain
    shown = inside.copy()
    if not drawn:
        shown &= ~np.where(xx > yy, _burnt(greys[1], greys[0]), _burnt(greys[0], greys[1]))
    changed = shown & (xy < CHANGED_CORRELATION * both) & (np.maximum(xx, yy) > CHANGED_STRENGTH * both[inside].mean())
    changed = cv2.morphologyEx(changed.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0
    may_be_overlaid = not drawn and 0 < changed.any(1).mean() < MAX_OVERLAY_SHARE
    overlays = _overlays(changed, ours, theirs) if may_be_overlaid else np.zeros_like(changed)
    shown &= ~overlays
    weight = np.minimum(np.sqrt(xx + yy), 1) * shown
    share = (changed & shown).sum() / inside.sum() * (BESIDE_OVERLAY if overlays.any() else 1)
    return float((xy / (both + 0.01) * weight).sum() / (weight.sum() + 1e-6)), float(share)
