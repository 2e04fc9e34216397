"""A run's `model/` folder: all that is needed to judge more images later."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from fairset.data.boxes import Boxes
from fairset.errors import InputError
from fairset.labels.cases import gather_cases
from fairset.labels.ensemble import merge
from fairset.labels.judge import Judge
from fairset.labels.planting import Planted
from fairset.labels.verdict import Issues, Judges
from fairset.models.encoder import ENCODER, Features
from fairset.models.heads import BOX_WEIGHTS, Heads
from fairset.models.tensor_files import read_tensors, write_tensors

MODEL_FORMAT = 1


def heads_file(folder: Path, fold: int) -> Path:
    return folder / f"heads-{fold}.safetensors"


@dataclass(frozen=True)
class CleaningModel:
    folder: Path
    classes: list[str]
    judges: Judges
    voters: list[str]
    folds: int
    input_pixels: int | None  # None if the user's detectors gave the opinions.

    def save(self) -> None:
        """Beside the heads, which their trainers wrote."""
        for name in ("labels", "objects"):
            write_tensors(self.folder / f"judge-{name}.safetensors", getattr(self.judges, name).tensors)
        manifest = {
            "format": MODEL_FORMAT,
            "encoder": ENCODER if self.input_pixels else None,
            "judged_classes": self.judges.classes.tolist(),
            **{name: getattr(self, name) for name in ("classes", "voters", "folds", "input_pixels")},
        }
        (self.folder / "model.json").write_text(json.dumps(manifest, indent=2))

    @classmethod
    def load(cls, folder: Path) -> "CleaningModel":
        stored = json.loads((folder / "model.json").read_bytes())
        if stored["format"] > MODEL_FORMAT:
            raise InputError(f"{folder} has format {stored['format']}, from a later Fairset. Upgrade to open it.")
        labels, objects = (Judge(read_tensors(folder / f"judge-{name}.safetensors")) for name in ("labels", "objects"))
        judges = Judges(labels, objects, np.array(stored["judged_classes"]))
        return cls(folder, stored["classes"], judges, stored["voters"], stored["folds"], stored["input_pixels"])

    @cached_property
    def heads(self) -> list[Heads]:
        return [Heads.load(heads_file(self.folder, fold), len(self.classes)) for fold in range(self.folds)]

    def judge(self, features: Features, size: tuple[int, int], labels: Boxes, fold: int) -> Issues:
        """One image's issues. An image of the run needs its own fold, whose models never trained on it."""
        labels = replace(labels, image=np.zeros(len(labels), int))
        detections, looks = self.heads[fold].examine(features, labels.xyxy)
        objects = merge(detections, BOX_WEIGHTS, len(self.classes))
        on_labels, on_objects = gather_cases(labels, Planted.none(), objects, looks, np.array([size]))
        return self.judges.issues(on_labels, on_objects, np.array([fold]))
