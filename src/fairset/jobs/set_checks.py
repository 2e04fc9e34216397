"""The checks on a whole set of accepted images."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from fairset.actors.measuring import DescribeImages
from fairset.data import storage
from fairset.data.columns import to_numpy
from fairset.data.opinions import Predictions
from fairset.data.schema import Labels
from fairset.jobs import stages
from fairset.jobs.gate import Gate
from fairset.jobs.labeller import REAL
from fairset.jobs.originals import Originals
from fairset.jobs.screener import Screener
from fairset.labels.setup import MIN_LABELLED_IMAGES
from fairset.synthesis import quality, utility
from fairset.synthesis.checks import IDENTITY, Check
from fairset.synthesis.privacy import MIN_REGION_PIXELS, SAME_FACE

MAX_DESCRIBED, IMAGES_PER_SHARD = 600, 16
# The study averages over all pairs. We take this many images, each against this many originals.
AVERAGED_IMAGES, AVERAGED_ORIGINALS = 20, 8
SYNTHETIC_TEST_SHARE = 0.2
NONE_ACCEPTED = Check.judged("Accepted images", False, "none", "at least one")


def privacy_checks(screener: Screener) -> list[Check]:
    gate, bars, regions = screener.gate, screener.gate.thresholds, screener.regions

    def kept(name: str, rule: str, threshold: float) -> Check:
        result = "every accepted image is beyond this from its nearest original"
        return Check(name, "passed", result, f"{rule} {threshold:.3f}", {"threshold": threshold})

    checks = [
        screener.planted_copies,
        kept("Aligned pixels", "similarity under", bars.similarity),
        kept("MS-SSIM", "under", bars.ms_ssim),
    ]
    if bars.lpips is None:
        checks.append(Check.not_measured("LPIPS", screener.unavailable["lpips"]))
    else:
        checks.append(kept("LPIPS", "over", bars.lpips))
    if regions and regions.gallery.size > regions.gallery.originals:
        checks.append(kept("Reused regions", "similarity under", regions.threshold))
    else:
        checks.append(
            Check.not_measured("Reused regions", f"it needs boxes of {MIN_REGION_PIXELS} pixels or more in both sets")
        )
    if not gate.networks.faces:
        return [*checks, Check.not_measured(IDENTITY, screener.unavailable["faces"])]
    if not (known := len(gate.faces(gate.originals)[0])):
        return [*checks, Check.not_measured(IDENTITY, "the face detector found no face in the originals")]
    result = f"no accepted image matches any of the {known} faces found in the originals"
    return [*checks, Check(IDENTITY, "passed", result, f"cosine under {SAME_FACE}")]


def _study_averages(job: Originals, rng: np.random.Generator) -> list[Check]:
    originals = rng.permutation(job.distinct)
    against, real = originals[:AVERAGED_ORIGINALS], originals[AVERAGED_ORIGINALS:][:AVERAGED_IMAGES]
    images = np.append(real, rng.permutation(job.screener.accepted)[:AVERAGED_IMAGES])
    pairs = np.repeat(images, len(against)), np.tile(against, len(images))
    measured, checks = job.gate.perceptual(*pairs, np.zeros(len(pairs[0])), "The study's averages"), []
    for name, values in zip(("The study's averaged MS-SSIM", "The study's averaged LPIPS"), measured, strict=True):
        theirs, ours = np.split(values.reshape(len(images), -1).mean(1), [len(real)])
        if np.isnan(ours).any():
            checks.append(Check.not_measured(name, job.unavailable["lpips"]))
            continue
        result = f"{ours.mean():.3f}; the 99th percentile among originals is {np.quantile(theirs, 0.99):.3f}"
        checks.append(
            Check(name, "reported", f"{result}. Sampled: {len(ours)} images against {len(against)} originals")
        )
    return checks


def describe(gate: Gate, rows: np.ndarray, inception: str | None, rng: np.random.Generator) -> pa.Table:
    """Features of a sample of the rows."""
    rows = np.sort(rng.permutation(rows)[:MAX_DESCRIBED])
    with gate.reporter.stage("Describing the sets", len(rows)) as advance:
        images = gate.files.take(rows).append_column("row", pa.array(rows))
        return stages.through(images, IMAGES_PER_SHARD, advance, DescribeImages, inception)


def quality_checks(real: pa.Table, synthetic: pa.Table, seed: int, slack: float, no_fid: str | None) -> list[Check]:
    frechet, kid, coverage, fid = names = "Fréchet distance (DINOv2)", "KID (DINOv2)", "Coverage (DINOv2)", "FID"
    if reason := quality.too_few(len(real), len(synthetic)):
        return [Check.not_measured(name, reason) for name in names]

    def sides(network: str) -> tuple[np.ndarray, np.ndarray, int]:
        return to_numpy(real[network]), to_numpy(synthetic[network]), seed

    return [
        quality.distance_check(frechet, *sides("dino"), slack),
        quality.kid_check(kid, *sides("dino")),
        quality.coverage_check(coverage, *sides("dino")),
        Check.not_measured(fid, no_fid) if no_fid else quality.distance_check(fid, *sides("inception"), slack),
    ]


def _quality(job: Originals, rng: np.random.Generator) -> list[Check]:
    inception = job.inception[0] if job.inception else None
    real, synthetic = (
        describe(job.gate, np.array(rows), inception, rng) for rows in (job.distinct, job.screener.accepted)
    )
    storage.write_table(job.folder / "features.parquet", real)
    return quality_checks(real, synthetic, job.settings.seed, job.settings.distance_slack, job.unavailable.get("fid"))


def _utility(job: Originals, synthetic_labels: Labels, rng: np.random.Generator) -> list[Check]:
    state = np.flatnonzero(np.isin(job.real.classes, job.settings.state_class))

    def state_accuracy(found: Predictions, truth: Labels, rows: np.ndarray) -> float:
        return utility.state_accuracy(found, truth, rows, state)

    measures: dict[str, Callable[..., float]] = {"Utility (AP at IoU 0.5)": utility.average_precision}
    measures |= {"Utility (state of each image)": state_accuracy} if len(state) else {}
    accepted, labeller = rng.permutation(job.screener.accepted), job.screener.labeller
    test, train = np.split(accepted, [int(SYNTHETIC_TEST_SHARE * len(accepted))])
    if not labeller or labeller.foreign:
        return [Check.not_measured(name, job.unavailable["detector"]) for name in measures]
    if len(np.intersect1d(train, synthetic_labels.image)) < MIN_LABELLED_IMAGES or not len(job.test):
        reason = f"it needs {MIN_LABELLED_IMAGES} accepted images with labels to train on, and real ones to test on"
        return [Check.not_measured(name, reason) for name in measures]

    labels, tests = Labels.concat([job.labels, synthetic_labels]), {"real": job.test, "synthetic": np.sort(test)}
    sets = {REAL: job.train, "synthetic": train, "both": np.append(job.train, train)}
    labeller.train(labels, sets, job.settings.seed)
    found = labeller.detect(np.concatenate(list(tests.values())), list(sets), "Testing the detectors")
    checks = []
    for name, measure in measures.items():
        scores: dict[str, dict[str, float]] = {trained_on: {} for trained_on in found}
        for trained_on, boxes in found.items():
            for tested_on, rows in tests.items():
                truth = labels[np.isin(labels.image, rows)]
                scores[trained_on][tested_on] = measure(boxes[np.isin(boxes.image, rows)], truth, rows)
        checks.append(utility.utility_check(name, scores))
    return checks


def set_checks(job: Originals, synthetic_labels: Labels) -> list[Check]:
    if not job.screener.accepted:
        return [job.screener.planted_copies, NONE_ACCEPTED]
    rng = np.random.default_rng(job.settings.seed)
    return (
        privacy_checks(job.screener)
        + _study_averages(job, rng)
        + _quality(job, rng)
        + _utility(job, synthetic_labels, rng)
    )
