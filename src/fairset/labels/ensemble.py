"""Merges several detectors' boxes into one list of objects."""

from dataclasses import dataclass

import numpy as np

from fairset.data.boxes import Boxes, best_by, iou, max_by, same_image_pairs
from fairset.data.opinions import Detections, Predictions

SAME_OBJECT_IOU = 0.5
MIN_SCORE = 0.04


@dataclass(frozen=True)
class Objects(Boxes):
    scores: np.ndarray  # For every class, the mean over the voters.
    votes: np.ndarray  # Each voter's score for the winning class.
    agreement: np.ndarray  # How well the voters' boxes overlap the merged one.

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


def merge(found: Detections, box_weights: np.ndarray, classes: int) -> Objects:
    """Objects sorted by image. `box_weights` says, for each voter, how much its edges count."""
    voters = len(box_weights)
    found = found[np.lexsort((-found.score, found.image))]
    leaders, member_of = np.unique(_leaders(found), return_inverse=True)
    count = len(leaders)
    cell = (member_of * voters + found.voter) * classes + found.label
    ballots = max_by(cell, found.score, count * voters * classes).reshape(count, voters, classes)
    label = ballots.sum(1).argmax(1)
    weight = found.score.astype(np.float64) ** 2 + 1e-9
    pull = weight * box_weights[found.voter]
    xyxy = np.stack([np.bincount(member_of, pull * edge) / np.bincount(member_of, pull) for edge in found.xyxy.T], 1)
    agreement = np.bincount(member_of, weight * iou(found.xyxy, xyxy[member_of])) / np.bincount(member_of, weight)
    votes = ballots[np.arange(count), :, label]
    objects = Objects(found.image[leaders], xyxy.astype(np.float32), label, ballots.mean(1), votes, agreement)
    return objects[objects.score >= MIN_SCORE]
