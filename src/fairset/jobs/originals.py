"""The originals of a `validate` or `synth` run: which are copies, which are set aside, and the checks they set."""

from functools import cached_property

import numpy as np

from fairset.actors.measuring import check_weights
from fairset.data import storage
from fairset.data.schema import Dataset
from fairset.duplicates.groups import components, links_between_equal, named_groups, split_groups
from fairset.duplicates.verification import FLOORS, NEAR
from fairset.errors import InputError
from fairset.jobs import regions, stages
from fairset.jobs.gate import ALLOWANCE, FILES, Gate, Networks, read_originals
from fairset.jobs.labeller import REAL, Labeller
from fairset.jobs.progress import Reporter
from fairset.jobs.run_folder import RunFolder
from fairset.jobs.screener import Screener, store_for
from fairset.jobs.settings.synthesis import CheckSettings
from fairset.labels import setup
from fairset.models import faces
from fairset.models.cache import FeatureCache
from fairset.models.weights import DINO, RESNET

VGG = "timm/vgg16.tv_in1k/model.safetensors"
MIN_ORIGINALS = 20
TEST_SHARE = 0.25


def _require_enough(count: int, kind: str) -> None:
    if count < MIN_ORIGINALS:
        raise InputError(f"There are {count} {kind} originals, and the thresholds need {MIN_ORIGINALS}. Add more.")


def check_originals(real: Dataset, settings: CheckSettings) -> None:
    """What can be refused before Ray starts."""
    _require_enough(int(real.present.sum()), "readable")
    named_groups(real.names, settings.group_by)
    if unknown := set(settings.state_class) - set(real.classes):
        known = ", ".join(real.classes) or "none"
        raise InputError(f"--state-class {min(unknown)} is no class of the originals, which have: {known}.")


class Originals:
    def __init__(
        self,
        real: Dataset,
        settings: CheckSettings,
        run: RunFolder,
        reporter: Reporter,
        detector: tuple[str, list[str]] | None = None,
    ) -> None:
        """`detector` is the name and the classes of one that labels in place of our own."""
        self.real, self.settings, self.run, self.reporter, self.detector = real, settings, run, reporter, detector
        self.folder = (run.path if run.header["command"] == "synth" else run.work) / "gate"
        self.unavailable: dict[str, str] = {}
        self.gate = self._read()
        matcher = self.gate.gallery.matcher
        self.problems = real.problems + matcher.problems(real.names)

        pairs, rows = matcher.search(np.zeros(len(real), int), ALLOWANCE, FLOORS[NEAR]), self.gate.originals
        self.copy_group = components(len(real), pairs[pairs.similarity >= FLOORS[NEAR]].links)
        self.distinct = np.sort(rows[np.unique(self.copy_group[rows], return_index=True)[1]])
        _require_enough(len(self.distinct), "distinct")
        named = links_between_equal(named_groups(real.names, settings.group_by))
        self.source = components(len(real), named, setup.fold_links(pairs, matcher.usable))
        self.labels = real.visible_labels()[matcher.usable[real.labels.image]]
        self.test, self.train = self._set_aside()

    def _optional(self, check: str, given: list[str | None], usual: list[str]) -> list[str] | None:
        """Weights that the user named must be there. Without the usual ones, the check is not measured."""
        if "off" in given:
            self.unavailable[check] = "it was turned off"
            return None
        weights = [own or default for own, default in zip(given, usual, strict=True)]
        try:
            stages.in_worker(check_weights, check, weights)
        except InputError as error:
            if any(given):
                raise
            self.unavailable[check] = str(error).split(". ")[0]
            return None
        return weights

    def _read(self) -> Gate:
        settings, files = self.settings, self.real.table.select(FILES.names)
        face_models = self._optional(
            "faces", [settings.face_detector, settings.face_matcher], [faces.DETECTOR, faces.MATCHER]
        )
        vgg = self._optional("lpips", [settings.lpips_weights], [VGG])
        self.inception = self._optional("fid", [settings.fid_weights], [""])
        networks = Networks(face_models, vgg[0] if vgg else None)
        seen = read_originals(files, self.real.present, self.folder / "images", networks, self.reporter)
        _require_enough(seen["error"].null_count, "readable")
        storage.write_table(self.folder / "originals.parquet", seen)
        return Gate(files, seen, store_for("images", self.folder, self.run.work), networks, self.reporter)

    def _set_aside(self) -> tuple[np.ndarray, np.ndarray]:
        """Whole sources for testing: those of the set's own test split, or else a quarter."""
        originals, is_test = self.gate.originals, self.real.column("split") == "test"
        if not 0.1 <= np.isin(self.source, self.source[is_test])[originals].mean() <= 0.5:
            shares, rng = np.array([1 - TEST_SHARE, TEST_SHARE]), np.random.default_rng(self.settings.seed)
            is_test = split_groups(self.source, self.labels.image, self.labels.label, shares, rng) == 1
        is_test = np.isin(self.source, self.source[is_test])[originals]
        return originals[is_test], originals[~is_test]

    def _labeller(self) -> Labeller | None:
        settings, folder = self.settings, self.folder / "detectors"
        if self.detector:
            self.unavailable["detector"] = "the labels come from a detector that was not trained on the originals"
            return Labeller(self.gate, self.detector[1], FeatureCache(folder, 0, 0), folder, self.detector[0])
        own, classes = self.labels[np.isin(self.labels.image, self.train) & ~self.labels.ignore], self.real.classes
        try:
            setup.require_enough(own, len(classes))
        except InputError:
            self.unavailable["detector"] = "the originals have too few boxes to train a detector on, or none"
            return None
        side = settings.input_size or setup.input_side(own, self.real.sizes, len(classes))
        cache = FeatureCache(settings.cache_dir, int(settings.cache_gb * 1e9), side**2)
        labeller = Labeller(self.gate, classes, cache, folder)
        labeller.train(self.labels, {REAL: self.train}, settings.seed)
        return labeller

    def _region_gate(self) -> regions.RegionGate | None:
        if not len(boxes := regions.large(self.labels[~self.labels.ignore])):
            return None
        seen = regions.read_regions(self.gate.files, boxes, self.folder / "regions", self.reporter)
        storage.write_table(self.folder / "regions.parquet", seen)
        gate = regions.RegionGate(seen, store_for("regions", self.folder, self.run.work), self.reporter)
        gate.calibrate(self.source)
        return gate

    @cached_property
    def screener(self) -> Screener:
        rng = np.random.default_rng(self.settings.seed)
        self.gate.calibrate(self.distinct, self.copy_group, rng)
        planted = self.gate.plant_copies(self.distinct, rng)
        screener = Screener(
            self.real.names, self.gate, self._region_gate(), self._labeller(), planted, self.unavailable
        )
        screener.save(self.folder)
        return screener

    def models(self) -> dict[str, str]:
        networks, labeller = self.gate.networks, self.screener.labeller
        used = {
            "nearest originals": RESNET,
            "set distances": DINO,
            "LPIPS": networks.lpips,
            "FID": self.inception and (self.inception[0] or "torch-fidelity's Inception v3"),
            "faces": ", ".join(networks.faces or []),
            "boxes": labeller and (labeller.foreign or f"heads on {DINO} and {RESNET}, trained on the originals"),
        }
        return {use: str(model) for use, model in used.items() if model}
