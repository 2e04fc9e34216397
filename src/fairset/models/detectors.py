"""The one interface behind which every kind of detector gives its opinions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from fairset.data.images import decode, probe
from fairset.data.opinions import Detections, Looks
from fairset.models.encoder import Features, resized
from fairset.models.heads import Heads
from fairset.models.profiles import DetectorProfile, HeadsProfile, PretrainedProfile

Opinion = tuple[Detections, Looks | None]


@dataclass(frozen=True)
class Photo:
    """An image to examine. Each detector asks only for the form that it needs."""

    content: Callable[[], bytes]
    features: Callable[[], Features]
    shown: np.ndarray  # Boxes to take a close look at, for a detector that can.


class Detector(Protocol):
    def examine(self, photos: Sequence[Photo]) -> list[Opinion]:
        """For each photo, boxes in its own upright pixels. `image` is 0, and voters count from 0."""


class HeadsDetector:
    def __init__(self, heads: Heads) -> None:
        self.heads = heads

    def examine(self, photos: Sequence[Photo]) -> list[Opinion]:
        return [self.heads.examine(photo.features(), photo.shown) for photo in photos]


def scaled(content: bytes, pixels: int) -> tuple[torch.Tensor, np.ndarray]:
    """RGB bytes, channels first, with about `pixels` pixels; and input pixels per image pixel, for each edge."""
    size = probe(content)[:2]
    image = resized(decode(content, pixels), size, pixels).permute(2, 0, 1)
    return image, np.tile(np.divide(image.shape[:0:-1], size), 2)


def as_detections(xyxy: np.ndarray, label: np.ndarray, score: np.ndarray) -> Detections:
    zeros = np.zeros(len(label), np.int64)
    return Detections(zeros, xyxy.astype(np.float32), label.astype(np.int64), score.astype(np.float32), zeros)


def load_detector(profile: DetectorProfile, weights: Path, classes: list[str], pixels: int) -> Detector:
    """`weights` is what training stored. A pretrained detector has none."""
    if isinstance(profile, HeadsProfile):
        return HeadsDetector(Heads.load(weights, len(classes)))
    if isinstance(profile, PretrainedProfile):
        from fairset.models.foreign_detector import PretrainedVoter  # transformers takes seconds.

        return PretrainedVoter(profile, classes)
    from fairset.models.detectron import Detectron2Detector

    return Detectron2Detector.load(profile, weights, len(classes), pixels)
