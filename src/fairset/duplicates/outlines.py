"""Pictures that are little but an outline, which other pictures may share: tiny cut-outs, and drawings."""

import cv2
import numpy as np

from fairset.duplicates.alignment import detail
from fairset.duplicates.changes import edges

NEIGHBOURHOOD = np.ones((3, 3), np.uint8)
# An outline is a step of this share of a picture's range.
OUTLINE_STEP = 0.5
# Between these shares of fine detail on outlines, a picture turns from a scene into a cut-out.
SCENE, CUT_OUT = 0.6, 0.8
# Away from the outline, detail below this share of the whole is only its halo.
HALO = 0.001
# Two shirts or two digits on a plain ground align as well as a scene and its copy do. So where only the outline
# agrees, what the correlation lacks and the distortion that it needed are taken off it, with these weights.
MISMATCH_WEIGHT, DISTORTION_WEIGHT, MAX_TAKEN_OFF = 4, 2, 0.25
# A drawing has plain areas and hard edges, and hardly any shading. These are the levels within a window of 7×7.
PLAIN_LEVELS, HARD_LEVELS = 12, 64
MIN_PLAIN, MAX_SHADED = 0.25, 0.1


def is_drawing(grey: np.ndarray) -> bool:
    levels = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8))
    plain, hard = (levels <= PLAIN_LEVELS).mean(), (levels >= HARD_LEVELS).mean()
    return bool(plain > MIN_PLAIN and 1 - plain - hard < min(hard, MAX_SHADED))


def _strength(x: np.ndarray, y: np.ndarray) -> float:
    return float(np.sqrt(np.square(x).sum() * np.square(y).sum())) + 1e-6


def _rests_on_outline(greys: tuple[np.ndarray, np.ndarray], inside: np.ndarray) -> float:
    """From 0 to 1: how far the two are cut-outs that have nothing else in common."""
    steps = [cv2.morphologyEx(g, cv2.MORPH_GRADIENT, NEIGHBOURHOOD) / max(np.ptp(g[inside]), 1) for g in greys]
    outline = np.maximum(*steps) > OUTLINE_STEP
    away = cv2.dilate(outline.astype(np.uint8), NEIGHBOURHOOD) == 0
    x, y = (detail(grey, 0.45, 0.8) * inside for grey in greys)
    is_cut_out = np.interp(_strength(x[outline], y[outline]) / _strength(x, y), (SCENE, CUT_OUT), (0, 1))
    rest_agrees = (x * y)[away].sum() / (_strength(x[away], y[away]) + HALO * _strength(x, y))
    return float(is_cut_out * (1 - max(0, rest_agrees)))


def tiny_agreement(ours: np.ndarray, theirs: np.ndarray, inside: np.ndarray, distortion: float) -> float:
    """For aligned grey pictures."""
    x, y = (edges(grey, inside, 0.6, 1.6) for grey in (ours, theirs))
    correlation = float((x * y)[inside].mean())
    doubt = MISMATCH_WEIGHT * (1 - correlation) + DISTORTION_WEIGHT * distortion
    return correlation - min(doubt * _rests_on_outline((ours, theirs), inside), MAX_TAKEN_OFF)
