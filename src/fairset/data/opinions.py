"""What a model says about images: the objects that it finds, and its view of boxes that it is shown."""

from dataclasses import dataclass

import numpy as np

from fairset.data.boxes import Boxes, Rows


@dataclass(frozen=True)
class Predictions(Boxes):
    score: np.ndarray

    @staticmethod
    def empty() -> "Predictions":
        return Predictions(
            np.zeros(0, np.int64), np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros(0, np.float32)
        )


@dataclass(frozen=True)
class Detections(Predictions):
    """The output of an image's detectors. A box that may be one of several classes has a row for each."""

    voter: np.ndarray


@dataclass(frozen=True)
class Looks(Rows):
    """A model's close look at given boxes, a row for each."""

    scores: np.ndarray  # For every class: that such an object is at or near the box.
    fit: np.ndarray  # The box's expected IoU with that object.
    refined: np.ndarray  # Where the model would draw the box.
    doubt: np.ndarray  # The expected error of each refined edge, in box sides.
