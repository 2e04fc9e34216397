"""One real run, with training, on a set that holds everything awkward at once."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import boxes, contents, read, rows
from PIL import Image

import fairset
from fairset.demo import found_errors, write_road_scenes
from fairset.jobs import evaluate_cleaning
from fairset.labels.kinds import KINDS
from fairset.labels.model import CleaningModel

OPTIONS = {"group_by": r"scene01([0-2])", "target": 1, "rounds": 2, "input_size": 288, "quiet": True}
BROKEN, CROWDED, ORIGINAL = "images/scene0140.jpg", "images/scene0141.jpg", "images/scene0142.jpg"
MARKUP = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def job(tmp_path_factory, ray_running):
    folder, out = tmp_path_factory.mktemp("scenes"), tmp_path_factory.mktemp("run")
    planted = write_road_scenes(folder, images=150, errors=40, seed=2)
    labels = json.loads((folder / "labels.json").read_bytes())
    (folder / BROKEN).write_bytes((folder / BROKEN).read_bytes()[:2000])
    for image in labels["images"]:
        image["split"] = "test" if image["id"] < 12 else "train"
    crowd = {"id": 9000, "image_id": 141, "category_id": 1, "bbox": [0, 0, 384, 192], "iscrowd": 1}
    rare = {"id": 9001, "image_id": 143, "category_id": 9, "bbox": [5, 5, 30, 30]}
    malformed = {"id": 9002, "image_id": 20, "category_id": 1, "bbox": "?"}
    labels["annotations"] = [a for a in labels["annotations"] if a["image_id"] != 141] + [crowd, rare, malformed]
    labels["categories"].append({"id": 9, "name": MARKUP})
    shutil.copy(folder / ORIGINAL, folder / "images/copy0.jpg")
    for number in (1, 2, 3):
        Image.open(folder / ORIGINAL).save(folder / f"images/copy{number}.jpg", quality=30 + 15 * number)
    for number in range(4):
        labels["images"].append(
            {"id": 200 + number, "file_name": f"images/copy{number}.jpg", "width": 384, "height": 192}
        )
        own = [a for a in labels["annotations"] if a["image_id"] == 142]
        labels["annotations"] += [a | {"id": a["id"] + 1000 * (number + 1), "image_id": 200 + number} for a in own]
    (folder / "labels.json").write_text(json.dumps(labels))
    before = contents(folder)
    summary = fairset.clean(folder, out=out, **OPTIONS)
    issues = rows(out, "issues")
    return SimpleNamespace(folder=folder, out=out, planted=planted, before=before, summary=summary, issues=issues)


def test_planted_errors_of_every_kind_are_flagged_and_little_else(job):
    flagged = [issue for issue in job.issues if issue["flagged"]]
    found = found_errors(job.planted, flagged)
    assert len(found) >= 0.75 * len(job.planted)
    assert len(found) >= 0.8 * len(flagged)
    assert {error.kind for error in found} == {issue["kind"] for issue in flagged} == set(KINDS)
    assert len({issue["id"] for issue in job.issues}) == len(job.issues) > len(flagged)


def test_the_estimate_covers_the_number_of_planted_errors(job):
    before = job.summary["before"]
    true_accuracy = 1 - len(job.planted) / before["labels"]
    assert before["semantic_accuracy"]["low"] < true_accuracy < before["semantic_accuracy"]["high"]


def test_an_unreached_target_is_reported_so(job):
    assert (job.summary["target_reached"], len(job.summary["rounds"])) == (False, 2)


def test_the_cleaned_set_differs_by_the_logged_changes_alone(job):
    changes = [json.loads(line) for line in (job.out / "changes.jsonl").read_text().splitlines()]
    given, cleaned = boxes(read(job.folder)), boxes(read(job.out / "cleaned"))
    assert len(changes) == job.summary["applied"] >= 10
    assert {name for name in given if given[name] != cleaned[name]} == {change["image"] for change in changes}
    assert {change["image"] for change in changes} <= {error.image for error in job.planted}
    assert contents(job.folder) == job.before


def test_test_images_and_those_with_a_malformed_label_are_judged_but_not_edited(job):
    protected = [i for i in job.issues if i["split"] == "test" or i["image"] == "images/scene0020.jpg"]
    assert any(issue["fix_probability"] > 0.9 for issue in protected)
    assert not any(issue["applied"] for issue in protected)


def test_bad_input_is_listed_and_stays_in_the_cleaned_set(job):
    listed = {(problem["file"], problem["kind"]) for problem in job.summary["problems"]}
    assert listed == {(BROKEN, "unreadable image"), ("labels.json", "malformed label")}
    assert contents(job.out / "cleaned")[BROKEN] == job.before[BROKEN]
    assert BROKEN not in {image["image"] for image in rows(job.out, "images")}


def test_crowds_and_rare_classes_are_left_alone(job):
    assert not any(i["image"] == CROWDED or MARKUP in (i["label"], i["fix_label"]) for i in job.issues)
    assert [row["name"] for row in job.summary["classes"] if "too rare" in (row["left_alone"] or "")] == [MARKUP]


def test_no_model_judges_what_it_trained_on_and_groups_share_a_fold(job):
    images = rows(job.out / "model", "images")
    assert all(image["fold"] not in image["trained_by"] for image in images)
    assert len({image["fold"] for image in images}) == 3
    for names in ((ORIGINAL, "images/copy"), "images/scene010", "images/scene011", "images/scene012"):
        assert len({image["fold"] for image in images if image["image"].startswith(names)}) == 1


def test_the_stored_model_gives_the_runs_result_again(job):
    model, dataset = CleaningModel.load(job.out / "model"), read(job.folder)
    fold = {image["image"]: image["fold"] for image in rows(job.out / "model", "images")}
    for row, name in enumerate(dataset.names[:4]):
        labels = dataset.labels[dataset.labels.image == row]
        issues, _ = model.judge_image((job.folder / name).read_bytes(), labels, labels[:0], fold[name])
        worst = max((issue for issue in job.issues if issue["image"] == name), key=lambda issue: issue["probability"])
        assert issues.probability.max() == pytest.approx(worst["probability"], abs=0.03)
        assert KINDS[issues.kind[np.argmax(issues.probability)]] == worst["kind"]


def test_the_report_opens_offline_with_the_verdict_first_and_names_as_text(job, open_page):
    page = open_page(job.out / "report.html")
    assert page.locator("h1").inner_text() == "Target of 100.0% not reached"
    assert page.locator("figure rect.given").count() >= 10 <= page.locator("figure rect.suggested").count()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("script").count() == 0
    assert MARKUP in page.locator("main").inner_text()


def test_a_finished_run_is_returned_and_any_other_is_refused(job):
    before = contents(job.out)
    assert fairset.clean(job.folder, out=job.out, **OPTIONS) == job.summary
    with pytest.raises(fairset.InputError, match="its policy differs"):
        fairset.clean(job.folder, out=job.out, policy="drop", **OPTIONS)
    assert contents(job.out) == before


def test_after_a_few_labels_changed_the_heads_serve_again_and_find_the_new_error(job, tmp_path):
    folder = shutil.copytree(job.folder, tmp_path / "set")
    labels = json.loads((folder / "labels.json").read_bytes())
    changed = next(label for label in labels["annotations"] if label["image_id"] == 70)
    changed["category_id"] = changed["category_id"] % 4 + 1
    (folder / "labels.json").write_text(json.dumps(labels))
    summary = fairset.clean(folder, out=tmp_path / "run", **OPTIONS | {"rounds": 1})
    assert summary["reused_earlier_heads"] and not any("training" in stage for stage in summary["seconds"])
    assert str(changed["id"]) in {i["annotation_id"] for i in rows(tmp_path / "run", "issues") if i["flagged"]}
    assert rows(tmp_path / "run/model", "images") == rows(job.out / "model", "images")


def test_evaluate_trains_on_each_rounds_data_and_tests_on_the_test_split(job, monkeypatch):
    monkeypatch.setattr(evaluate_cleaning, "steps_for", lambda profile, images: 30)
    evaluation = fairset.evaluate(job.out, seeds=1, quiet=True)
    given, *rounds = evaluation["rows"]
    assert (evaluation["tested_on"], evaluation["test_images"]) == ("the test split", 12)
    assert [row["data"] for row in rounds] == ["repaired, round 1", "repaired, round 2"]
    edited = {issue["image"] for issue in job.issues if issue["applied"]}
    assert (given["cleaning_ratio"], given["images_left"]) == (0, 141)
    assert rounds[-1]["cleaning_ratio"] == pytest.approx(len(edited) / 141, abs=1e-4)
    assert all(0.05 < row["ap"]["mean"] < row["ar"]["mean"] for row in evaluation["rows"])
    assert json.loads((job.out / "evaluation.json").read_bytes()) == evaluation
