"""A run's `model/` folder: all that is needed to judge more images later."""

import functools
import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from fairset.data.boxes import Boxes
from fairset.data.images import decode, probe
from fairset.data.opinions import Detections, Predictions
from fairset.errors import InputError
from fairset.labels.cases import gather_cases
from fairset.labels.ensemble import Panel, first_voters
from fairset.labels.judge import Judge
from fairset.labels.planting import Planted
from fairset.labels.verdict import Issues, Judges, outside
from fairset.models.detectors import Detector, Photo, load_detector
from fairset.models.encoder import ENCODER, Features, shared_encoder
from fairset.models.profiles import DetectorProfile
from fairset.models.tensor_files import read_tensors, write_tensors

MODEL_FORMAT = 1
PROFILES = TypeAdapter(list[DetectorProfile])


def weights_file(folder: Path, detectors: list[DetectorProfile], number: int, fold: int) -> Path:
    return folder / f"{detectors[number].kind}{number}-fold{fold}.safetensors"


@dataclass(frozen=True)
class CleaningModel:
    folder: Path
    classes: list[str]
    judges: Judges
    voters: list[str]
    detectors: list[DetectorProfile]  # Empty if the user's own predictions gave the opinions.
    folds: int
    input_pixels: int | None
    _loaded: dict[int, list[Detector]] = field(default_factory=dict, repr=False, compare=False)

    def save(self) -> None:
        """Beside the detectors' weights."""
        for name in ("labels", "objects"):
            write_tensors(self.folder / f"judge-{name}.safetensors", getattr(self.judges, name).tensors)
        manifest = {
            "format": MODEL_FORMAT,
            "encoder": ENCODER if self.input_pixels else None,
            "judged_classes": self.judges.classes.tolist(),
            "detectors": PROFILES.dump_python(self.detectors, mode="json"),
            **{name: getattr(self, name) for name in ("classes", "voters", "folds", "input_pixels")},
        }
        (self.folder / "model.json").write_text(json.dumps(manifest, indent=2))

    @classmethod
    def load(cls, folder: Path) -> "CleaningModel":
        stored = json.loads((folder / "model.json").read_bytes())
        if stored["format"] > MODEL_FORMAT:
            raise InputError(f"{folder} has format {stored['format']}, from a later Fairset. Upgrade to open it.")
        labels, objects = (Judge(read_tensors(folder / f"judge-{name}.safetensors")) for name in ("labels", "objects"))
        judges, detectors = Judges(labels, objects, np.array(stored["judged_classes"])), stored["detectors"]
        return cls(
            folder, stored["classes"], judges, stored["voters"], PROFILES.validate_python(detectors),
            stored["folds"], stored["input_pixels"],
        )  # fmt: skip

    def _detectors_of(self, fold: int, pixels: int) -> list[Detector]:
        if fold not in self._loaded:
            self._loaded[fold] = [
                load_detector(profile, weights_file(self.folder, self.detectors, number, fold), self.classes, pixels)
                for number, profile in enumerate(self.detectors)
            ]
        return self._loaded[fold]

    def judge_image(self, content: bytes, labels: Boxes, ignored: Boxes, fold: int) -> tuple[Issues, Predictions]:
        """One image's issues, and the objects found. An image of the run needs its own fold, which never saw it."""
        if not (pixels := self.input_pixels):
            raise InputError(f"{self.folder} holds no detectors, because its run was given predictions.")
        size = probe(content)[:2]
        labels, ignored = (replace(boxes.bare(), image=np.zeros(len(boxes), int)) for boxes in (labels, ignored))

        @functools.cache
        def features() -> Features:
            return shared_encoder().encode(decode(content, pixels), size, pixels)

        panel, photo = Panel.of(self.detectors, self.classes), Photo(lambda: content, features, labels.xyxy)
        opinions = [detector.examine([photo])[0] for detector in self._detectors_of(fold, pixels)]
        found = [
            replace(own, voter=own.voter + first)
            for (own, _), first in zip(opinions, first_voters(self.detectors), strict=True)
        ]
        objects, looks = panel.merge(Detections.concat(found)), opinions[-1][1]
        on_labels, on_objects = gather_cases(labels, Planted.none(), objects, looks, np.array([size]))
        return self.judges.issues(on_labels, outside(on_objects, ignored), np.array([fold])), objects.predictions()
