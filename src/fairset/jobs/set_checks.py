"""The checks on a whole set of accepted images."""

import numpy as np
import pyarrow as pa

from fairset.actors.measuring import DescribeImages
from fairset.data.columns import to_numpy
from fairset.data.schema import Labels
from fairset.errors import InputError
from fairset.jobs import stages
from fairset.jobs.validation import Validation
from fairset.labels.setup import MIN_LABELLED_IMAGES
from fairset.models.perceptual import InceptionFeatures
from fairset.synthesis import quality, utility
from fairset.synthesis.checks import IDENTITY, Check
from fairset.synthesis.privacy import SAME_FACE

MAX_DESCRIBED = 600
# The study averages over all pairs. We take this many images, each against this many originals.
AVERAGED_IMAGES, AVERAGED_ORIGINALS = 20, 8
SYNTHETIC_TEST_SHARE = 0.2


def _privacy(job: Validation) -> list[Check]:
    gate, bars = job.gate, job.gate.thresholds
    assert bars is not None
    nearest = "each accepted image is beyond this from its nearest original"
    checks = [
        gate.canaries,
        Check(
            "Aligned pixels",
            "passed",
            nearest,
            f"similarity under {bars.similarity:.3f}",
            {"threshold": bars.similarity},
        ),
        Check("MS-SSIM", "passed", nearest, f"under {bars.ms_ssim:.3f}", {"threshold": bars.ms_ssim}),
        Check("LPIPS", "passed", nearest, f"over {bars.lpips:.3f}", {"threshold": bars.lpips})
        if gate.vgg
        else Check.not_measured("LPIPS", job.unavailable["lpips"]),
        Check("Reused regions", "passed", "no accepted image holds an original's region", f"similarity under {bar:.3f}")
        if (bar := job.regions.threshold)
        else Check.not_measured(
            "Reused regions", "there were no regions of 20 pixels or more on both sides to compare"
        ),
    ]
    if not gate.face_models:
        return [*checks, Check.not_measured(IDENTITY, job.unavailable["faces"])]
    if not (known := len(gate.faces(gate.originals)[0])):
        return [*checks, Check.not_measured(IDENTITY, "the face detector found no face in the originals")]
    result = f"no accepted image matches any of the {known} faces found in the originals"
    return [*checks, Check(IDENTITY, "passed", result, f"cosine under {SAME_FACE}")]


def _study_averages(job: Validation, rng: np.random.Generator) -> list[Check]:
    originals = rng.permutation(job.gate.distinct)
    against, real = originals[:AVERAGED_ORIGINALS], originals[AVERAGED_ORIGINALS:][:AVERAGED_IMAGES]
    images = np.append(real, rng.permutation(job.accepted)[:AVERAGED_IMAGES])
    pairs = np.repeat(images, len(against)), np.tile(against, len(images))
    measured, checks = job.gate.perceptual(*pairs, np.zeros(len(pairs[0])), "The study's averages"), []
    for name, values in {"MS-SSIM": measured.ms_ssim, "LPIPS": measured.lpips}.items():
        theirs, ours = np.split(values.reshape(len(images), -1).mean(1), [len(real)])
        result = (
            f"{ours.mean():.3f}; the 99th percentile among originals is {np.quantile(theirs, 0.99):.3f}. "
            f"Sampled: {len(ours)} images against {len(against)} originals"
        )
        title = f"The study's averaged {name}"
        checks.append(
            Check.not_measured(title, job.unavailable["lpips"])
            if np.isnan(ours).any()
            else Check(title, "reported", result)
        )
    return checks


def _quality(job: Validation, rng: np.random.Generator) -> list[Check]:
    settings, names = job.settings, ("Fréchet distance (DINOv2)", "KID (DINOv2)", "Coverage (DINOv2)", "FID")
    real, synthetic = (
        np.sort(rng.permutation(rows)[:MAX_DESCRIBED]) for rows in (job.gate.distinct, np.array(job.accepted))
    )
    if quality.too_few(names[0], len(real), len(synthetic)):
        return [check for name in names if (check := quality.too_few(name, len(real), len(synthetic)))]
    no_fid = "it was turned off" if settings.fid_weights == "off" else None
    if not no_fid:
        try:
            InceptionFeatures(settings.fid_weights)
        except InputError as error:
            no_fid = str(error)
    rows = np.append(real, synthetic)
    data = stages.shards(job.gate.files.take(rows).append_column("row", pa.array(rows)), 16)
    with job.reporter.stage("Measuring the sets' distance", len(rows)) as advance:
        features = stages.collect(stages.on_actors(data, DescribeImages, not no_fid, settings.fid_weights), advance)

    def sides(network: str) -> tuple[np.ndarray, np.ndarray, int]:
        values = to_numpy(features[network])
        return values[: len(real)], values[len(real) :], settings.seed

    return [
        quality.distance_check(names[0], *sides("dino"), settings.distance_slack),
        quality.kid_check(names[1], *sides("dino")),
        quality.coverage_check(names[2], *sides("dino")),
        Check.not_measured("FID", no_fid)
        if no_fid
        else quality.distance_check("FID", *sides("inception"), settings.distance_slack),
    ]


def _utility(job: Validation, synthetic_labels: Labels, rng: np.random.Generator) -> list[Check]:
    names = ["Utility (AP at IoU 0.5)", *["Utility (state of each image)"] * bool(job.settings.state_class)]
    accepted = rng.permutation(job.accepted)
    test, train = np.split(accepted, [int(SYNTHETIC_TEST_SHARE * len(accepted))])
    if not job.labeller or job.labeller.foreign:
        return [Check.not_measured(name, job.unavailable["detector"]) for name in names]
    if len(np.intersect1d(train, synthetic_labels.image)) < MIN_LABELLED_IMAGES or not len(job.test):
        reason = f"needs {MIN_LABELLED_IMAGES} accepted images with labels to train on, and real ones to test on"
        return [Check.not_measured(name, reason) for name in names]
    labels, tests = Labels.concat([job.labels, synthetic_labels]), {"real": job.test, "synthetic": np.sort(test)}
    sets = {"real": job.train, "synthetic": train, "both": np.append(job.train, train)}
    job.labeller.train(labels, sets)
    found = job.labeller.detect(np.concatenate(list(tests.values())), list(sets), "Testing the detectors")
    state = np.flatnonzero(np.isin(job.real.classes, job.settings.state_class))
    measures = utility.average_precision, lambda boxes, truth, rows: utility.state_accuracy(boxes, truth, rows, state)
    return [
        utility.utility_check(name, {
            trained_on: {
                tested_on: measure(boxes[np.isin(boxes.image, rows)], labels[np.isin(labels.image, rows)], rows)
                for tested_on, rows in tests.items()
            }
            for trained_on, boxes in found.items()
        })
        for name, measure in zip(names, measures, strict=False)
    ]  # fmt: skip


def set_checks(job: Validation, synthetic_labels: Labels) -> list[Check]:
    if not job.accepted:
        return [job.gate.canaries, Check.judged("Accepted images", False, "none", "at least one")]
    rng = np.random.default_rng(job.settings.seed)
    return _privacy(job) + _study_averages(job, rng) + _quality(job, rng) + _utility(job, synthetic_labels, rng)
