"""Errors that come in runs, on drawn labels with a detector's results."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from drawn_labels import DrawnLabels
from helpers import contents, read, rows

import fairset
from fairset.data.columns import pack, to_arrow, unpack
from fairset.data.opinions import Detections, Predictions
from fairset.data.predictions import read_predictions
from fairset.labels.cases import Cases
from fairset.labels.ensemble import Panel
from fairset.labels.planting import Planted
from fairset.labels.scoring import score_batch
from fairset.labels.subject import Subject
from fairset.labels.systematic.groupings import Groupings
from fairset.labels.systematic.survey import Survey
from fairset.review.corrections import Rulings

IMAGES = 400
BATCHES = [f"b{n // 40}" for n in range(IMAGES)]


def survey(drawn, folder, pretrained=None, **fields):
    """The findings. With `pretrained` results, the drawn ones stand for a detector that learnt from the labels."""
    labels, results = drawn.write(folder, **fields)
    dataset = read(labels)
    found, panel = read_predictions(dataset, results, 0)[0], Panel.of_equals(1, len(dataset.classes))
    if pretrained:
        found = Detections.concat([found, read_predictions(dataset, pretrained, 1)[0]])
        panel = Panel(np.ones(2), np.ones((2, len(dataset.classes)), bool), np.array([False, True]))
    subject = Subject.of(dataset, np.ones(IMAGES, bool), Rulings())
    boxes = {"labels": subject.labels.bare(), "planted": Planted.none(), "detections": found}
    columns = {name: pack(own, own.image, IMAGES) for name, own in boxes.items()}
    scored = score_batch(pa.table({"row": np.arange(IMAGES), "size": to_arrow(dataset.sizes)} | columns), panel)
    cases = (unpack(Cases, scored[name]) for name in ("on_labels", "on_objects"))
    return Survey.of(subject, *cases, unpack(Predictions, scored["predictions"]), Groupings(dataset, None)).findings


@pytest.fixture
def drawn():
    return DrawnLabels.of(IMAGES, 6)


def test_scattered_errors_raise_no_finding(drawn, tmp_path):
    rng = np.random.default_rng(0)
    swapped, moved, lost = rng.random((3, len(drawn.image))) < 0.06
    drawn.label[swapped] = rng.integers(6, size=swapped.sum())
    drawn.xywh[moved, :2] += rng.normal(0, 0.4, (moved.sum(), 2)) * drawn.xywh[moved, 2:]
    drawn.kept = ~lost
    assert survey(drawn, tmp_path, batch=BATCHES) == []


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda b: np.hstack([b[:, :2] + b[:, 2:] / 2, b[:, 2:]]), "centre was taken for its corner"),
        (lambda b: np.hstack([b[:, :2] - b[:, 2:] / 2, b[:, 2:]]), "corner was taken for its centre"),
        (lambda b: np.hstack([b[:, :2], b[:, :2] + b[:, 2:]]), "far corner was taken for its size"),
        (lambda b: b + np.array([30, -20, 0, 0]), "by -30 pixels in x and +20 in y"),
        (lambda b: b / 2, "each x by 2.00 and each y by 2.00"),
        (lambda b: np.hstack([b[:, :2] + b[:, 2:] / 4, b[:, 2:] / 2]), "too large or too small"),
    ],
)
def test_a_batch_of_misplaced_boxes_is_one_finding_with_its_cause(drawn, tmp_path, damage, words):
    inside = drawn.image // 40 == 3
    true = drawn.xywh[inside]
    drawn.xywh[inside] = damage(true)
    (finding,) = survey(drawn, tmp_path, batch=BATCHES)
    assert finding.kind == "misplaced_boxes" and "In batch b3," in finding.message
    assert words in finding.message + finding.remedy
    assert finding.images.tolist() == list(range(120, 160))


@pytest.mark.parametrize(
    ("new_class", "words"), [([1, 2, 3, 4, 5, 0], "are 1 too high"), ([1, 0, 2, 3, 4, 5], "person → car")]
)
def test_shifted_class_ids_are_found_by_the_images_order_alone(drawn, tmp_path, new_class, words):
    inside = drawn.image >= 350
    drawn.label[inside] = np.array(new_class)[drawn.label[inside]]
    (finding,) = survey(drawn, tmp_path)
    assert finding.kind == "shifted_classes" and words in finding.message + finding.remedy
    assert finding.images.min() >= 350 and len(finding.images) >= 40


def test_a_second_name_for_a_class_and_a_stray_class(drawn, tmp_path):
    drawn.classes += ["lorry", "buss"]
    drawn.label[(drawn.label == 2) & (drawn.image >= 200)] = 6
    drawn.label[np.flatnonzero(drawn.label == 3)[:3]] = 7
    for result in drawn.results[::2]:  # A detector that learnt both names says either.
        result["category_id"] += 4 * (result["category_id"] == 3)
    twins, stray = survey(drawn, tmp_path)
    assert (twins.kind, twins.subject) == ("twin_classes", "truck and lorry")
    assert (stray.kind, stray.subject) == ("stray_class", "buss") and "Rename it to bus" in stray.remedy


def test_a_class_that_one_batch_skips(drawn, tmp_path):
    drawn.kept = (drawn.label != 1) | (drawn.image // 40 != 7)
    (finding,) = survey(drawn, tmp_path, batch=BATCHES)
    assert finding.kind == "partial_class" and "person is hardly labelled in batch b7" in finding.message


def test_a_whole_that_is_labelled_around_its_parts_in_a_few_images_only(drawn, tmp_path):
    parts = np.flatnonzero((drawn.label == 0) & (drawn.image < 30))
    wholes = parts[np.arange(len(parts)) % 3 > 0]
    around = drawn.xywh[wholes] + np.tile(drawn.xywh[wholes, 2:], 2) * [-0.1, -0.1, 0.2, 1]
    drawn.classes.append("worker")
    drawn.image, drawn.xywh = np.append(drawn.image, drawn.image[wholes]), np.vstack([drawn.xywh, around])
    drawn.label = np.append(drawn.label, np.full(len(wholes), 6))
    (finding,) = survey(drawn, tmp_path)
    assert finding.kind == "partial_class" and "worker is labelled in only" in finding.message


def test_only_a_pretrained_detector_sees_what_was_skipped_everywhere(drawn, tmp_path):
    outside = drawn.write(tmp_path / "true")[1]
    drawn.kept = (drawn.label != 1) | (drawn.xywh[:, 2] > 100)
    drawn.results = [r for r in drawn.results if r["category_id"] != 2 or r["bbox"][2] > 100]
    assert survey(drawn, tmp_path / "alone") == []
    (finding,) = survey(drawn, tmp_path / "helped", outside)
    assert "person is often skipped" in finding.message


@pytest.fixture(scope="module")
def job(tmp_path_factory, ray_running):
    """One careless annotator, and one batch with shifted class ids."""
    folder, drawn, rng = tmp_path_factory.mktemp("job"), DrawnLabels.of(IMAGES, 6), np.random.default_rng(0)
    annotator = np.array(["kim", "lee", "park", "<b>choi</b>"])[np.arange(IMAGES) % 4]
    drawn.kept = rng.random(len(drawn.image)) > np.where(annotator[drawn.image] == "<b>choi</b>", 0.12, 0.01)
    shifted = drawn.image // 40 == 2
    drawn.label[shifted] = (drawn.label[shifted] + 1) % 6
    labels, results = drawn.write(folder, batch=BATCHES, annotator=annotator.tolist())
    options = {"out": folder / "run", "predictions": [results], "quiet": True}
    summary = fairset.clean(labels, **options)
    return SimpleNamespace(labels=labels, options=options, out=folder / "run", summary=summary, drawn=drawn)


def test_a_faulty_batch_is_reported_once_and_counts_against_the_accuracy(job):
    batch, issues = job.summary["findings"][0], rows(job.out, "issues")
    own = [issue for issue in issues if issue["finding"] == batch["id"]]
    assert batch["kind"] == "shifted_classes" and len(batch["examples"]) == 4
    assert len(own) == batch["issues"] == job.drawn.kept[job.drawn.image // 40 == 2].sum()
    assert not any(issue["flagged"] or issue["applied"] for issue in own)
    assert not any(issue["flagged"] for issue in issues if issue["image"] in {its["image"] for its in own})
    true_accuracy = 1 - (len(own) + (~job.drawn.kept).sum()) / len(job.drawn.kept)
    assert job.summary["before"]["semantic_accuracy"]["value"] == pytest.approx(true_accuracy, abs=0.02)


def test_the_careless_annotator_is_named(job):
    (outlier,) = job.summary["findings"][1:]
    (rates,) = (field["worst"] for field in job.summary["error_rates"] if field["field"] == "annotator")
    assert [row["value"] for row in rates if row["outlier"]] == ["<b>choi</b>"]
    assert outlier["kind"] == "outlier" and "<b>choi</b>" in outlier["message"]


def test_the_report_shows_each_finding_with_its_remedy_and_examples(job, open_page):
    findings = open_page(job.out / "report.html").locator("#findings")
    assert findings.locator("figure").count() == 8
    for finding in job.summary["findings"]:
        assert f"{finding['message']} {finding['remedy']}" in findings.inner_text()


def test_a_finished_run_is_held_against_limits(job, command):
    before = contents(job.out)
    passed = fairset.clean(job.labels, fail_on=["accuracy<0.5", "error-rate>5%", "findings>0"], **job.options)
    assert [breach.split()[0] for breach in passed["limits_passed"]] == ["error-rate", "findings"]
    line = "clean", job.labels, "--out", job.out, "--predictions", job.options["predictions"][0]
    result = command(*line, "--fail-on", "accuracy=0.95")
    assert result.returncode == 3 and "below the limit of 95.00%" in result.stdout
    assert contents(job.out) == before


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("accuracy>0.9", "better deliveries"),
        ("accuracy<95", "add %"),
        ("speed>1", "one of"),
        ("newly-broken>0", "--compare"),
    ],
)
def test_a_senseless_limit_is_refused(limit, message):
    with pytest.raises(fairset.InputError, match=message):
        fairset.clean("set", out="run", fail_on=[limit])
