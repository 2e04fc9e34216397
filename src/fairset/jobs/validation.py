"""What `validate` and `synth` share: the originals, the checks on each image, and the record of what was accepted."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fairset.data.boxes import Boxes
from fairset.data.opinions import Predictions
from fairset.data.schema import Dataset
from fairset.duplicates.groups import components, links_between_equal, named_groups, split_groups
from fairset.errors import InputError
from fairset.jobs.gate import Gate, Screening
from fairset.jobs.labeller import Labeller
from fairset.jobs.progress import Reporter
from fairset.jobs.regions import RegionGate
from fairset.jobs.run_folder import RunFolder
from fairset.jobs.settings.synthesis import CheckSettings
from fairset.labels import setup
from fairset.models import faces
from fairset.models.cache import FeatureCache
from fairset.models.pretrained import DINO, RESNET, model_file
from fairset.synthesis.labelling import DOUBTFUL

VGG = "timm/vgg16.tv_in1k/model.safetensors"
TEST_SHARE = 0.25


def _weights(given: str | None, usual: str) -> Path:
    """A local file, or `owner/model/file` on Hugging Face."""
    if given == "off":
        raise InputError("it was turned off")
    if given and Path(given).is_file():
        return Path(given).absolute()
    *model, file = (given or usual).split("/", 2)
    return model_file("/".join(model), file)


def check_state_classes(real: Dataset, settings: CheckSettings) -> None:
    if unknown := set(settings.state_class) - set(real.classes):
        raise InputError(
            f"--state-class {min(unknown)} is no class of the originals, which have: {', '.join(real.classes)}."
        )


class Validation:
    def __init__(self, real: Dataset, settings: CheckSettings, run: RunFolder, reporter: Reporter) -> None:
        self.real, self.settings, self.run, self.reporter = real, settings, run, reporter
        self.unavailable: dict[str, str] = {}  # Why a check can't run.
        face_models = self._optional(
            "faces", (settings.face_detector, faces.DETECTOR), (settings.face_matcher, faces.MATCHER)
        )
        vgg = self._optional("lpips", (settings.lpips_weights, VGG))
        models = (face_models[0], face_models[1]) if face_models else None
        if models:
            faces.FaceReader(*models)
        self.gate = Gate(real, run.work, reporter, models, vgg[0] if vgg else None, settings.seed)
        self.labels = real.visible_labels()[np.isin(real.labels.image, self.gate.originals)]
        named = links_between_equal(named_groups(real.names, settings.group_by))
        self.source = components(
            len(real), named, setup.fold_links(self.gate.among_originals, self.gate.matcher.usable)
        )
        self.test, self.train = self._set_aside()
        self.regions = RegionGate(self.gate, self.labels[~self.labels.ignore], self.source)
        self.labeller = self._labeller()
        self.accepted: list[int] = []

    def _optional(self, check: str, *weights: tuple[str | None, str]) -> list[Path] | None:
        """Weights that the user named must be there. Without the usual ones, the check is not measured."""
        try:
            return [_weights(*pair) for pair in weights]
        except InputError as error:
            if any(given not in (None, "off") for given, _ in weights):
                raise
            self.unavailable[check] = str(error).split(". ")[0]
            return None

    def _set_aside(self) -> tuple[np.ndarray, np.ndarray]:
        """Whole sources for testing: those of the set's own test split, or else a quarter."""
        originals, is_test = self.gate.originals, self.real.column("split") == "test"
        if not 0.1 <= np.isin(self.source, self.source[is_test])[originals].mean() <= 0.5:
            shares, rng = np.array([1 - TEST_SHARE, TEST_SHARE]), np.random.default_rng(self.settings.seed)
            is_test = split_groups(self.source, self.labels.image, self.labels.label, shares, rng) == 1
        is_test = np.isin(self.source, self.source[is_test])[originals]
        return originals[is_test], originals[~is_test]

    def _labeller(self) -> Labeller | None:
        own, classes = self.labels[np.isin(self.labels.image, self.train) & ~self.labels.ignore], self.real.classes
        try:
            setup.require_enough(own, len(classes))
        except InputError:
            self.unavailable["detector"] = "the originals have too few boxes to train a detector on, or none"
            return None
        side = self.settings.input_size or setup.input_side(own, self.real.sizes, len(classes))
        cache = FeatureCache(self.settings.cache_dir, int(self.settings.cache_gb * 1e9), side**2)
        return Labeller(self.gate, classes, cache, self.run.work / "detectors", self.settings.seed)

    def screen(
        self, images: pa.Table, present: np.ndarray, given: Boxes | None = None
    ) -> tuple[Screening, Predictions]:
        """Every check of an image against the originals, and the objects found in those that pass.

        `given` are the images' own labels. Their regions are checked beside those that the detector finds.
        """
        result, found = self.gate.screen(images, present), Predictions.empty()
        passing = result.rows[~result.reason.astype(bool)]
        if self.labeller and len(passing):
            if not self.labeller.foreign:
                self.labeller.train(self.labels, {"real": self.train})
            found = self.labeller.detect(passing, ["real"], "Finding objects")["real"]
        boxes = [found[found.score >= DOUBTFUL].bare()]
        if given is not None:
            boxes.append(replace(given.bare(), image=result.rows[given.image]))
        regions = Boxes.concat(boxes)
        regions = regions[np.argsort(regions.image, kind="stable")]
        for image, original in self.regions.reused(regions[np.isin(regions.image, passing)]).items():
            result.reason[image - result.rows[0]] = "reuses a labelled region of an original"
            result.nearest.original[image - result.rows[0]] = original
        return result, found

    def reject_repeats(self, result: Screening) -> np.ndarray:
        """Marks copies of other synthetic images, and returns the positions of the images that are left."""
        left = np.flatnonzero(~result.reason.astype(bool))
        repeats = self.gate.repeats(self.accepted, result.rows[left])
        result.reason[left[repeats]] = "copy of another synthetic image"
        return left[~repeats]

    def models(self) -> dict[str, str]:
        used = {
            "nearest originals": RESNET,
            "set distances": DINO,
            "LPIPS": self.gate.vgg and (self.settings.lpips_weights or VGG),
        }
        if self.gate.face_models:
            used["faces"] = ", ".join(file.name for file in self.gate.face_models)
        if self.labeller:
            used["boxes"] = self.labeller.foreign or f"heads on {DINO} and {RESNET}, trained on the originals"
        return {use: model for use, model in used.items() if model}

    def table(self, names: list[str], result: Screening) -> pa.Table:
        nearest = result.nearest
        return pa.table({
            "image": pa.array(names, pa.string()),
            "accepted": ~result.reason.astype(bool),
            "reason": pa.array(result.reason, pa.string()),
            "nearest": self.real.table["image"].take(pa.array(nearest.original, mask=nearest.original < 0)),
            "similarity": nearest.similarity,
            "ms_ssim": pa.array(nearest.ms_ssim, from_pandas=True),
            "lpips": pa.array(nearest.lpips, from_pandas=True),
            "row": result.rows,
            "nearest_row": nearest.original,
        })  # fmt: skip
