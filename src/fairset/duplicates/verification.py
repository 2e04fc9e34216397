"""Compares two thumbnails on aligned pixels, and grades the pair."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from fairset.duplicates.alignment import Picture, detail, distortion, place, refine, stretch, warp
from fairset.duplicates.changes import agreement
from fairset.duplicates.outlines import is_drawing, tiny_agreement
from fairset.duplicates.thumbnails import is_tiny

GRADES = ("exact", "near", "similar", "different")
EXACT, NEAR, SIMILAR, DIFFERENT = range(len(GRADES))
# The lowest similarity of each grade but the last.
FLOORS = (0.99, 0.83, 0.7)
BELOW_EXACT = FLOORS[EXACT] - 0.001
# From here on, two photos show one place from one position.
SAME_VIEW = 0.55

WORKING_PIXELS = 144 * 144
# A smaller share of either picture in common is a shared detail, not a copy.
MIN_OVERLAP = 0.2
# Drawings share parts, such as an arrow's head, and one stroke can be squeezed to fit another.
MIN_DRAWN_OVERLAP, MAX_DRAWN_DISTORTION = 0.7, 0.05
# Exact: all but this share of the pixels are within this many levels.
EXACT_OUTLIERS, EXACT_LEVELS = 0.02, 6
# In a photo, this share of changed pixels is a small object that came or went.
MAX_CHANGED = 0.006
# A picture that varies less than this has nothing to align.
BLANK_SPREAD = 1
# The similarities that a correlation from 0 to 1 stands for, in photos.
UNCHANGED_RANGE, CHANGED_RANGE = (0.45, 1), (0.2, FLOORS[NEAR] - 0.01)
# A tiny picture has few pixels to go by, so its embedding has a say too.
TINY_EMBEDDING_WEIGHT = 1 / 3
# But only so much of one: in a set full of copies, whitening drives even their embeddings apart.
MAX_EMBEDDING_VETO = 0.1


@dataclass(frozen=True)
class Comparison:
    similarity: float
    placement: np.ndarray | None = None
    tiny: bool = False  # Tiny pictures were aligned, so their embeddings get a say.


def _resized(pixels: np.ndarray, scale: float) -> np.ndarray:
    size = max(8, round(pixels.shape[1] * scale)), max(8, round(pixels.shape[0] * scale))
    return (
        cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 0.6 else cv2.INTER_LINEAR)
        if scale < 1
        else pixels
    )


def grade(similarity: np.ndarray) -> np.ndarray:
    return (similarity[:, None] < np.array(FLOORS)).sum(1)


def unverified(likeness: np.ndarray | float) -> np.ndarray:
    """The similarity of a pair with nothing but its embeddings in common."""
    return np.maximum(likeness, 0) / 3


def _aligned(a: Picture, b: Picture) -> Comparison | None:
    if (placement := place(a, b)) is None or not 0.02 < (zoom := abs(np.linalg.det(placement[:2, :2])) ** 0.5) < 50:
        return None
    # Both are brought to the resolution of the coarser one.
    tiny, scale = is_tiny(a.pixels) or is_tiny(b.pixels), min(1, (WORKING_PIXELS / a.grey.size) ** 0.5, zoom)
    ours, theirs = _resized(a.grey, scale), _resized(b.grey, scale / zoom)
    working = stretch(b.shape, theirs.shape) @ placement @ stretch(ours.shape, a.shape)
    if not tiny:
        working = refine(detail(ours, 1, 4), detail(theirs, 1, 4), working, 4)
    inside = warp(np.ones_like(theirs), working, ours.shape, cv2.BORDER_CONSTANT) > 0.99
    overlap = min(inside.mean(), inside.sum() * abs(np.linalg.det(working[:2, :2])) / theirs.size)
    inside = cv2.erode(inside.astype(np.uint8), np.ones((3, 3)), iterations=1 if tiny else 4, borderValue=(0,)) > 0
    if overlap < MIN_OVERLAP or not inside.any():
        return None
    distorted = distortion(working, ours.shape, theirs.shape)
    if tiny:
        similarity = tiny_agreement(ours, warp(theirs, working, ours.shape), inside, distorted)
    else:
        aligned = warp(_resized(b.pixels, scale / zoom), working, ours.shape)
        drawn = is_drawing(a.grey) and is_drawing(b.grey)
        correlation, changed = agreement(_resized(a.pixels, scale), aligned, inside, drawn)
        is_other_drawing = drawn and (overlap < MIN_DRAWN_OVERLAP or distorted > MAX_DRAWN_DISTORTION)
        # The same view with something else in it stays below "near", however well the background agrees.
        similarities = CHANGED_RANGE if changed >= MAX_CHANGED or is_other_drawing else UNCHANGED_RANGE
        similarity = float(np.interp(correlation, (0, 1), similarities))
    return Comparison(similarity, stretch(theirs.shape, b.shape) @ working @ stretch(a.shape, ours.shape), tiny)


def on_pixels(a: Picture, b: Picture) -> Comparison:
    found = _aligned(a, b) or Comparison(0)
    if a.size == b.size and a.shape == b.shape and (found.similarity >= FLOORS[NEAR] or a.grey.std() < BLANK_SPREAD):
        difference = cv2.absdiff(a.pixels, b.pixels)
        if (difference > EXACT_LEVELS).mean() < EXACT_OUTLIERS:
            return Comparison(max(1 - float(difference.mean()) / 2550, FLOORS[EXACT]), np.eye(3))
    return replace(found, similarity=min(found.similarity, BELOW_EXACT))


def weighed(score: np.ndarray | float, tiny: np.ndarray | bool, likeness: np.ndarray | float) -> np.ndarray:
    """The similarity, from the score on pixels and the cosine of the embeddings."""
    say = np.maximum(TINY_EMBEDDING_WEIGHT * np.subtract(likeness, score), -MAX_EMBEDDING_VETO)
    return np.where(score >= FLOORS[EXACT], score, np.clip(score + tiny * say, unverified(likeness), BELOW_EXACT))


def compare(a: Picture, b: Picture, likeness: float) -> Comparison:
    found = on_pixels(a, b)
    return replace(found, similarity=float(weighed(found.similarity, found.tiny, likeness)))
