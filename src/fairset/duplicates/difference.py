"""Shows people where two pictures differ."""

import cv2
import numpy as np

from fairset.duplicates.alignment import Picture, stretch, warp
from fairset.duplicates.verification import compare

GAIN = 3
OUTSIDE_GREY = 90


def aligned_difference(a: Picture, b: Picture) -> np.ndarray:
    """In the first one's frame, brightened, and grey where the second does not reach."""
    placement = compare(a, b, 0).placement
    placement = stretch(a.shape, b.shape) if placement is None else placement
    inside = warp(np.ones_like(b.grey), placement, a.shape, cv2.BORDER_CONSTANT) > 0.99
    difference = cv2.convertScaleAbs(cv2.absdiff(a.pixels, warp(b.pixels, placement, a.shape)), alpha=GAIN)
    difference[~inside] = OUTSIDE_GREY
    return difference
