"""Where a cleaning run's opinions come from. Here are the interface and the user's own predictions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from fairset.data.boxes import Boxes
from fairset.data.columns import pack
from fairset.data.opinions import Detections
from fairset.data.schema import Dataset, Problem
from fairset.jobs import stages
from fairset.jobs.progress import Advance
from fairset.labels.ensemble import Panel
from fairset.labels.scoring import score_batch
from fairset.models.profiles import DetectorProfile

SCORED_IMAGES_PER_SHARD = 256


@dataclass(frozen=True)
class Lesson:
    """What a round's models may learn from."""

    number: int
    labels: Boxes
    ignored: Boxes
    images: np.ndarray  # For each image, whether it may be trained on.
    fold: np.ndarray


class Voters(ABC):
    """A set of detectors. None of them gives an opinion on an image that it trained on."""

    names: list[str]
    problems: list[Problem]
    panel: Panel
    learns: bool
    detectors: Sequence[DetectorProfile] = ()
    reused = False  # Whether an earlier run's models stand in for new ones.
    input_pixels: int | None = None

    def survey(self, judged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the images can be judged, and the pairs of them that must share a fold."""
        return judged, np.zeros((0, 2), int)

    def folds(self, group: np.ndarray, proposed: np.ndarray) -> np.ndarray:
        """Each image's fold. Images of one group share theirs."""
        return proposed

    def learn(self, lesson: Lesson) -> None:  # noqa: B027 (not all do)
        """Trains for a round."""

    @abstractmethod
    def cases(self, images: pa.Table, advance: Advance) -> pa.Table:
        """The output of `score_batch`. It advances once for each image and detector."""

    def scored(self, opinions: pa.Table, advance: Advance, keep: Path | None = None) -> pa.Table:
        data = stages.on_tasks(stages.shards(opinions, SCORED_IMAGES_PER_SHARD), score_batch, self.panel, keep=keep)
        return stages.collect(data, advance)

    def save(self, folder: Path) -> None:  # noqa: B027
        """Stores what `learn` made."""


class GivenPredictions(Voters):
    learns = False

    def __init__(
        self, dataset: Dataset, files: list[Path], read: list[tuple[Detections, list[Problem]]], work: Path
    ) -> None:
        self.dataset, self.names = dataset, [file.name for file in files]
        self.panel, self.work = Panel.of_equals(len(files), len(dataset.classes)), work
        self.detections = Detections.concat([detections for detections, _ in read])
        self.problems = [problem for _, problems in read for problem in problems]

    def survey(self, judged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Leaves out a split that a detector was never run on, where every label would look spurious."""
        split, judged = self.dataset.column("split"), judged.copy()
        for voter, file in enumerate(self.names):
            predicted = np.unique(self.detections.image[self.detections.voter == voter])
            for name in sorted(set(split[judged]) - set(split[predicted]), key=str):
                self.problems.append(
                    Problem(file, "no predictions", f"none for the {name} split, so it was not judged", True)
                )
                judged &= split != name
        return super().survey(judged)

    def cases(self, images: pa.Table, advance: Advance) -> pa.Table:
        detections = pack(self.detections, self.detections.image, len(self.dataset)).take(images["row"])
        return self.scored(images.append_column("detections", detections), advance, self.work / "cases")
