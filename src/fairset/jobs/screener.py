"""Every check on a single image, and its stored form: a run's `gate/` folder, from which it can be served."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.data import storage
from fairset.data.boxes import Boxes
from fairset.data.opinions import Predictions
from fairset.duplicates.store import Store
from fairset.errors import InputError
from fairset.jobs.gate import FILES, Gate, Networks, Screening
from fairset.jobs.labeller import REAL, Labeller
from fairset.jobs.progress import Reporter
from fairset.jobs.regions import RegionGate
from fairset.models.cache import FeatureCache
from fairset.synthesis.checks import Check
from fairset.synthesis.labelling import DOUBTFUL
from fairset.synthesis.privacy import Thresholds

GATE_FORMAT = 1


def store_for(kind: str, folder: Path, scratch: Path) -> Store:
    """The originals' thumbnails stay with the gate, and those of the screened images go with the scratch folder."""
    return Store(scratch / kind, folder / kind)


@dataclass
class Screener:
    names: list[str]  # Of the originals.
    gate: Gate
    regions: RegionGate | None
    labeller: Labeller | None
    planted_copies: Check
    unavailable: dict[str, str]  # Why a check can't run.
    accepted: list[int] = field(default_factory=list)

    def screen(
        self, images: pa.Table, present: np.ndarray, given: Boxes | None = None
    ) -> tuple[Screening, Predictions]:
        """The checks against the originals, and the objects found in the images that pass, by their rows in the gate.

        `given` are the images' own labels. Their regions are checked beside those that the detector finds.
        """
        result, found = self.gate.screen(images, present), Predictions.empty()
        passing = result.rows[result.passing]
        if self.labeller:
            found = self.labeller.detect(passing, [REAL], "Finding objects")[REAL]
        if self.regions:
            own = [] if given is None else [replace(given.bare(), image=result.rows[given.image])]
            boxes = Boxes.concat([found[found.score >= DOUBTFUL].bare(), *own])
            reusing, originals = self.regions.reused(self.gate.files, boxes[np.isin(boxes.image, passing)])
            result.reject(reusing, "reuses a labelled region of an original", originals)
        return result, found

    def reject_repeats(self, result: Screening) -> None:
        result.reject(self.gate.repeats(self.accepted, result.rows[result.passing]), "copy of another synthetic image")

    def table(self, names: list[str], result: Screening) -> pa.Table:
        nearest, matcher, files = result.nearest, self.gate.gallery.matcher, self.gate.files.take(result.rows)
        return pa.table({
            "image": pa.array(names, pa.string()),
            "accepted": result.passing,
            "reason": pa.array(result.reason, pa.string()),
            "nearest": pa.array([self.names[row] if row >= 0 else None for row in nearest.original], pa.string()),
            "similarity": nearest.similarity,
            "ms_ssim": pa.array(nearest.ms_ssim, mask=np.isnan(nearest.ms_ssim)),
            "lpips": pa.array(nearest.lpips, mask=np.isnan(nearest.lpips)),
            "borderline": result.passing & self.gate.thresholds.borderline(nearest),
            "nearest_others": pa.array(
                [[self.names[row] for row in rows if row >= 0] for rows in nearest.shortlist], pa.list_(pa.string())
            ),
            "path": files["path"],
            "position": files["position"],
            "sha256": pa.array(matcher.digest[result.rows], pa.string()),
        })  # fmt: skip

    def save(self, folder: Path) -> None:
        """Beside the originals' tables and thumbnails, and the labeller's heads."""
        labeller = self.labeller
        manifest = {
            "format": GATE_FORMAT,
            "originals": self.names,
            "networks": asdict(self.gate.networks),
            "thresholds": asdict(self.gate.thresholds),
            "region_threshold": self.regions and self.regions.threshold,
            "labeller": labeller
            and {"classes": labeller.classes, "pixels": labeller.cache.pixels, "foreign": labeller.foreign},
            "planted_copies": asdict(self.planted_copies),
            "unavailable": self.unavailable,
        }
        storage.write_whole(folder / "gate.json", json.dumps(manifest).encode())


class StoredScreener:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest: dict[str, Any] = json.loads((folder / "gate.json").read_bytes())
        if (format := self.manifest["format"]) > GATE_FORMAT:
            raise InputError(f"{folder} has format {format}, from a later Fairset. Upgrade to open it.")
        self._originals = storage.read_table(folder / "originals.parquet")
        self._regions = storage.read_table(folder / "regions.parquet") if self.manifest["region_threshold"] else None

    def open(self, scratch: Path, reporter: Reporter) -> Screener:
        """One that has seen no image yet. It needs none of the originals' files."""
        stored, regions, labeller = self.manifest, None, None
        files = pa.table({name: [None] * len(stored["originals"]) for name in FILES.names}, FILES)
        store = store_for("images", self.folder, scratch)
        gate = Gate(files, self._originals, store, Networks(**stored["networks"]), reporter)
        gate.thresholds = Thresholds(**stored["thresholds"])
        if self._regions is not None:
            regions = RegionGate(self._regions, store_for("regions", self.folder, scratch), reporter)
            regions.threshold = stored["region_threshold"]
        if about := stored["labeller"]:
            cache = FeatureCache(scratch, 0, about["pixels"])
            labeller = Labeller(gate, about["classes"], cache, self.folder / "detectors", about["foreign"])
        return Screener(
            stored["originals"], gate, regions, labeller, Check(**stored["planted_copies"]), stored["unavailable"]
        )
