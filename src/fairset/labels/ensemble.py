"""Merges several detectors' boxes into one list of objects."""

from dataclasses import dataclass

import numpy as np

from fairset.data.boxes import Boxes, best_by, iou, max_by, same_image_pairs
from fairset.data.opinions import Detections, Predictions
from fairset.models.profiles import DetectorProfile, PretrainedProfile

SAME_OBJECT_IOU = 0.5
MIN_SCORE = 0.04


@dataclass(frozen=True)
class Objects(Boxes):
    scores: np.ndarray  # For every class, the mean over the voters.
    votes: np.ndarray  # Each voter's score for the winning class.
    agreement: np.ndarray  # How well the voters' boxes overlap the merged one.
    outside_vote: np.ndarray  # The highest of the pretrained voters' scores, or 0.

    @property
    def score(self) -> np.ndarray:
        return self.votes.mean(1)

    def predictions(self) -> Predictions:
        return Predictions(self.image, self.xyxy, self.label, self.score)


def _leaders(found: Detections) -> np.ndarray:
    """For each detection, the strongest one on the same object: greedy suppression over all images at once."""
    i, j = same_image_pairs(found.image, found.image)
    i, j = i[j < i], j[j < i]
    overlap = iou(found.xyxy[i], found.xyxy[j])
    i, j, overlap = (values[overlap > SAME_OBJECT_IOU] for values in (i, j, overlap))
    leads = np.ones(len(found), bool)
    while not np.array_equal(leads, settled := np.bincount(i[leads[j]], minlength=len(found)) == 0):
        leads = settled
    return np.where(leads, np.arange(len(found)), best_by(i, overlap * leads[j], j, len(found)))


def first_voters(detectors: list[DetectorProfile]) -> list[int]:
    """For each detector, the number of its first voter."""
    return np.cumsum([0, *(len(detector.voters) for detector in detectors)])[:-1].tolist()


@dataclass(frozen=True)
class Panel:
    """The voters of an ensemble."""

    box_weights: np.ndarray  # For each voter, how much its edges count.
    knows: np.ndarray  # Voters × classes.
    pretrained: np.ndarray  # Which voters never saw this data set's labels.

    @classmethod
    def of(cls, detectors: list[DetectorProfile], classes: list[str]) -> "Panel":
        owners = [detector for detector in detectors for _ in detector.voters]
        known = [owner.classes if isinstance(owner, PretrainedProfile) else classes for owner in owners]
        return cls(
            np.concatenate([detector.box_weights for detector in detectors]),
            np.array([[name in names for name in classes] for names in known]),
            np.array([isinstance(owner, PretrainedProfile) for owner in owners]),
        )

    @classmethod
    def of_equals(cls, voters: int, classes: int) -> "Panel":
        return cls(np.ones(voters), np.ones((voters, classes), bool), np.zeros(voters, bool))

    def merge(self, found: Detections) -> Objects:
        """Objects sorted by image."""
        voters, classes = self.knows.shape
        found = found[np.lexsort((-found.score, found.image))]
        leaders, member_of = np.unique(_leaders(found), return_inverse=True)
        count = len(leaders)
        cell = (member_of * voters + found.voter) * classes + found.label
        ballots = max_by(cell, found.score, count * voters * classes).reshape(count, voters, classes)
        if not self.knows.all():  # A voter that does not know a class goes along with those that do.
            ballots = np.where(self.knows, ballots, ballots.sum(1, keepdims=True) / self.knows.sum(0).clip(1)).astype(
                np.float32
            )
        label = ballots.sum(1).argmax(1)
        weight = found.score.astype(np.float64) ** 2 + 1e-9
        pull = weight * self.box_weights[found.voter]
        xyxy = np.stack(
            [np.bincount(member_of, pull * edge) / np.bincount(member_of, pull) for edge in found.xyxy.T], 1
        )
        agreement = np.bincount(member_of, weight * iou(found.xyxy, xyxy[member_of])) / np.bincount(member_of, weight)
        votes = ballots[np.arange(count), :, label]
        outside = (votes * (self.pretrained & self.knows.T[label])).max(1)
        objects = Objects(
            found.image[leaders], xyxy.astype(np.float32), label, ballots.mean(1), votes, agreement, outside
        )
        return objects[objects.score >= MIN_SCORE]
