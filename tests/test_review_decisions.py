"""What follows from decisions, and the app's guards, without a browser."""

import csv
import json
import shutil
import sqlite3
import urllib.error
import urllib.request
from contextlib import closing

import fsspec
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import scipy.stats
from fsspec.implementations.memory import MemoryFileSystem
from helpers import boxes, contents, read, rows, wait_until
from review_runs import FORMULA, MARKUP, VALIDATE, opened, served, take_turing_test
from typer.testing import CliRunner

import fairset
from fairset.cli import app
from fairset.data.storage import location
from fairset.review import figures
from fairset.web import review_server


def status(address, body=None):
    request = urllib.request.Request(address, body and json.dumps(body).encode(), {"content-type": "application/json"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def move_paths(run, old, new):
    """As if the run had read its input somewhere else."""
    for file in run.glob("*.parquet"):
        if "path" in (table := pq.read_table(file)).schema.names:
            paths = pc.replace_substring(table["path"], str(old), str(new))
            pq.write_table(table.drop_columns("path").append_column("path", paths), file)
    (run / "summary.json").write_text((run / "summary.json").read_text().replace(str(old), str(new)))


def clear_all(review, but=()):
    for position in np.flatnonzero(review.privacy.accepted).tolist():
        review.privacy.decide(position, "Ann", "recognised" if position in but else "clear")


def test_nothing_is_served_without_the_token_or_beyond_the_runs_images(run_of):
    with served(run_of("clean")) as link:
        root = link.rsplit("/", 2)[0]
        assert root.startswith("http://127.0.0.1:")
        paths = ("", "api/run", "app.js", "pictures/labels/0/scene")
        assert {status(link + path) for path in paths} | {status(link[:-1])} == {200}
        assert {status(start + path) for start in (f"{root}/", f"{link[:-2]}/") for path in paths} == {403}
        assert status(f"{root}/api/flows/labels", {"rater": "a", "answer": "accept"}) == 403
        others = ("summary.json", "../pages.py", "%2e%2e/pages.py", "pictures/labels/-1/scene", "pictures/labels/0/x")
        assert {status(link + path) for path in (*others, "pictures/labels/999999/scene")} == {404}


@pytest.mark.parametrize(
    "step",
    [
        {"answer": "exact"},
        {"answer": "accept", "at": -1},
        {"answer": "edit", "detail": {"label": "no such class", "box": [0, 0, 9, 9]}},
        {"answer": "edit", "detail": {"label": "pedestrian", "box": [9, 9, 0, 0]}},
        {"answer": "edit", "detail": {"label": "pedestrian", "box": "wide"}},
        {"undo": True},
    ],
)
def test_an_answer_that_makes_no_sense_is_refused(run_of, step):
    with served(run := run_of("clean")) as link:
        assert status(f"{link}api/flows/labels", {"rater": "Ann"} | step) == 400
    assert opened(run).store.version == 0


def test_without_decisions_the_export_is_the_runs_own_result(run_of, runs, tmp_path):
    before = contents(runs / "clean/set")
    fairset.export(clean := run_of("clean", "clean"), out=tmp_path / "labels")
    ours, cleaned = read(tmp_path / "labels").labels, read(clean / "cleaned").labels
    assert (ours.image == cleaned.image).all() and (ours.label == cleaned.label).all()
    assert ours.xyxy == pytest.approx(cleaned.xyxy, abs=0.02)
    fairset.export(dedup := run_of("dedup", "dedup"), out=tmp_path / "images")
    assert all(contents(tmp_path / "images" / name) == contents(dedup / name) for name in ("deduplicated", "fair_test"))
    assert contents(runs / "clean/set") == before and contents(clean) == contents(runs / "clean/run")


def test_an_export_never_overwrites_and_needs_the_input_that_was_judged(run_of, runs, tmp_path):
    run, changed = run_of("clean"), shutil.copytree(runs / "clean/set", tmp_path / "changed")
    labels = json.loads((changed / "labels.json").read_bytes())
    (changed / "labels.json").write_text(json.dumps(labels | {"annotations": labels["annotations"][1:]}))
    for options, message in (
        ({"out": run}, "not empty"),
        ({"out": runs / "clean/set/new"}, "never written to"),
        ({"out": tmp_path / "out", "dataset": changed}, "no longer what the run read"),
    ):
        with pytest.raises(fairset.InputError, match=message):
            fairset.export(run, **options)


def test_the_majority_settles_an_item_and_a_tie_leaves_the_runs_result(run_of):
    labels = opened(run_of("clean")).labels
    labels.decide(0, "Ann", "reject")
    labels.decide(0, "Bo", "drop")
    assert not labels.corrections() and labels.result().figures["ties"] == 1
    labels.decide(0, "Cy", "drop")
    assert labels.corrections()["action"].to_pylist() == ["drop frame"]
    labels.decide(0, "Cy", "reject")
    assert labels.corrections()["action"].to_pylist() == ["rule"] and not labels.dropped_frames()[0].any()
    labels.undo("Cy")
    assert labels.dropped_frames()[0].sum() == 1


def test_decisions_outrank_the_model_in_the_next_clean(runs, tmp_path):
    rejected, dropped, _ = decided = rows(runs / "clean/run", "issues")[:3]
    again = shutil.copytree(runs / "clean/next", tmp_path / "next")
    assert rejected["applied"] and not {i["id"] for i in decided} & {i["id"] for i in rows(again, "issues")}
    fairset.export(runs / "clean/decided", out=tmp_path / "first")
    fairset.export(again, out=tmp_path / "second")
    first, *later = (boxes(read(folder), 0) for folder in (tmp_path / "first", tmp_path / "second", again / "cleaned"))
    assert first[rejected["image"]] == boxes(read(runs / "clean/set"), 0)[rejected["image"]]
    assert dropped["image"] not in first
    assert all(labels.get(i["image"]) == first.get(i["image"]) for labels in later for i in decided)


def test_a_frame_that_the_run_dropped_comes_back_once_its_issues_are_answered(runs, tmp_path):
    run = shutil.copytree(runs / "clean/dropping", tmp_path / "run")
    issues, kept, labels = rows(run, "issues"), set(read(run / "cleaned").names), opened(run).labels
    image = next(issue["image"] for issue in issues if issue["image"] not in kept)
    for position in (n for n, issue in enumerate(issues) if issue["image"] == image and issue["flagged"]):
        assert labels.picture(position, "scene").size == (384, 192)
        labels.decide(position, "Ann", "accept")
    assert fairset.export(run, out=tmp_path / "out")["labels_changed"] >= 1
    assert set(read(tmp_path / "out").names) == kept | {image}


def test_decisions_from_copies_of_a_run_merge(run_of):
    ours, theirs = run_of("clean", "ours"), run_of("clean", "theirs")
    opened(ours).labels.decide(0, "Ann", "accept")
    opened(theirs).labels.decide(0, "Bo", "accept")
    shutil.copy(theirs / "review/decisions.sqlite", ours / "review/bo.sqlite")
    assert opened(ours).labels.result().figures["raters"] == {"Ann": 1, "Bo": 1}
    with closing(sqlite3.connect(ours / "review/bo.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(fairset.InputError, match="later Fairset"):
        opened(ours)


def test_flagged_items_stay_text_in_csv_and_read_back_as_cvat(run_of, tmp_path):
    run = run_of("clean")
    flagged = [issue for issue in rows(run, "issues") if issue["flagged"]]
    labels = opened(run).labels
    labels.decide(0, "=Ann", "reject")
    labels.decide(1, "=Ann", "drop")
    labels.undo("=Ann")
    fairset.export(run, out=tmp_path / "out", flagged=True)
    lines, log = (
        list(csv.DictReader((tmp_path / "out" / name).read_text("utf-8-sig").splitlines()))
        for name in ("flagged.csv", "decisions.csv")
    )
    assert [line["image"] for line in lines] == [issue["image"] for issue in flagged]
    assert {line["label"] for line in lines} == {"승용차", MARKUP, "pedestrian", f"'{FORMULA}"}
    assert [(line["decision"], line["raters"]) for line in lines[:2]] == [("reject", "'=Ann"), ("", "")]
    assert [(line["answer"], line["undone"]) for line in log] == [("reject", "False"), ("drop", "True")]
    cvat = read(tmp_path / "out/cvat")
    assert (cvat.format, len(cvat), cvat.present.all()) == ("cvat", len({i["image"] for i in flagged}), True)
    found = {(name, round(x1)) for labels in boxes(cvat).values() for name, x1, *_ in labels}
    assert {(i["fix_label"], round(round(i["fix_x1"], 2))) for i in flagged if i["fix_label"]} <= found


@pytest.mark.parametrize(("kind", "items", "images"), [("dedup", 2, 4), ("validate", 57, 57)])
def test_the_other_runs_flagged_items_are_exported_too(run_of, tmp_path, kind, items, images):
    assert fairset.export(run_of(kind), out=tmp_path / "out", flagged=True)["items"] == items
    assert len(contents(tmp_path / "out/cvat/images")) == images
    assert (tmp_path / "out/cvat/annotations.xml").read_text().count("<tag ") == images


def test_peoples_grades_decide_what_is_removed_evaluated_and_failed_on(run_of, runs, write, tmp_path):
    pairs, review = rows(run := run_of("dedup"), "pairs"), opened(run)
    missed = next(n for n, pair in enumerate(pairs) if not pair["flagged"] and pair["split"] != pair["match_split"])
    for position, grade in ((0, "different"), (1, "similar"), (missed, "near")):
        review.duplicates.decide(position, "Ann", grade)
    outcome = fairset.export(run, out=tmp_path / "out")
    assert [image["image"] for image in rows(tmp_path / "out", "images") if image["removed"]] == [
        pairs[missed]["image"]
    ]
    fair = contents(tmp_path / "out/fair_test")
    assert pairs[0]["image"] in fair and pairs[missed]["image"] not in fair and outcome["fair_test"]["replaced"] == 1

    answers = "".join(f"{name},cat\n" for name in {*fair, pairs[missed]["image"]})
    model = write({"model.csv": f"image,prediction\n{answers}"}) / "model.csv"
    assert fairset.evaluate(tmp_path / "out", predictions=[model])["duplicates"] == 1
    inputs = {"test": runs / "dedup/test", "replace_from": runs / "dedup/pool", "out": run}
    again = fairset.dedup(runs / "dedup/train", fail_on=["leaks=1", "leaks=0"], **inputs)
    assert (again["leaks"], again["limits_passed"]) == (2, ["leaks=0"])


@pytest.mark.filterwarnings("ignore:UPath")
def test_a_copied_dedup_run_shows_thumbnails_and_asks_an_unreachable_store_once(run_of, runs):
    class Unreachable(MemoryFileSystem):
        protocol, calls = "unreachable", 0

        def _open(self, *_, **__):
            Unreachable.calls += 1
            raise RuntimeError("no credentials")

    fsspec.register_implementation("unreachable", Unreachable, clobber=True)
    move_paths(run := run_of("dedup"), runs, "unreachable://bucket")
    with served(run) as link:
        paths = ("duplicates/0/image", "duplicates/1/difference", "replacements/0/0", "replacements/0/3")
        assert {status(f"{link}pictures/{path}") for path in paths} == {200}
    assert Unreachable.calls == 1


def test_a_run_at_a_uri_gets_its_decisions_and_its_report(run_of, monkeypatch):
    local, run = run_of("clean"), location("memory://reviews/run")
    for name in contents(local):
        (run / name).write_bytes((local / name).read_bytes())
    monkeypatch.setattr(review_server, "PAUSE_SECONDS", 0.05)
    with served(run) as link:
        assert status(f"{link}pictures/labels/0/scene") == 200
        assert status(f"{link}api/flows/labels", {"rater": "Ann", "answer": "accept"}) == 200
        wait_until(lambda: b"Answers by Ann" in (run / "report.html").read_bytes(), 20)
    (local / "review").mkdir()
    (local / "review/fetched.sqlite").write_bytes(next((run / "review").glob("*.sqlite")).read_bytes())
    fsspec.filesystem("memory").rm("/reviews", recursive=True)
    assert list(opened(local).labels.answers.settled) == [0]


def test_a_release_waits_until_every_image_is_cleared_beside_its_originals(run_of, runs, tmp_path):
    move_paths(run := run_of("validate"), runs, tmp_path / "gone")
    moved = {"dataset": runs / "validate/made", "real": runs / "validate/real"}
    assert "--real" in opened(run).notice() and opened(run, **moved).notice() is None
    with pytest.raises(fairset.InputError, match="only beside its originals"):
        opened(run, dataset=moved["dataset"]).privacy.decide(0, "Ann", "clear")
    clear_all(review := opened(run, **moved), but=[3])
    review.privacy.undo("Ann")
    line = ["export", str(run), "--out", str(tmp_path / "out"), "--dataset", str(moved["dataset"])]
    assert CliRunner().invoke(app, line).exit_code == 3 and not (tmp_path / "out").exists()
    clear_all(review)
    review.privacy.decide(3, "Bo", "recognised")
    review.privacy.decide(3, "Cy", "clear")
    assert CliRunner().invoke(app, line).exit_code == 0
    assert len(contents(tmp_path / "out/images")) == review.privacy.accepted.sum() - 1


def test_validating_again_never_releases_what_a_rater_rejected(run_of, runs):
    run = run_of("validate")

    def again(**statements):
        summary = fairset.validate(
            runs / "validate/made", real=runs / "validate/real", out=run, **VALIDATE | statements
        )
        released = {image["image"] for image in rows(run, "images") if image["released_as"]}
        assert len(contents(run / "release/images")) == len(released)
        return summary["release"], released

    everything, review = again(no_one_to_protect=True)[1], opened(run)
    review.privacy.decide(0, "Ann", "recognised")
    rest = everything - {review.privacy.keys[0].as_py()}
    assert again(no_one_to_protect=True) == ("written", rest)
    assert again() == ("waiting", set())
    assert again(no_one_to_protect=True) == ("written", rest)
    take_turing_test(review, "Bo", hits=45)
    assert again(no_one_to_protect=True, consent="signed") == ("withheld", set())
    assert "failed the visual Turing test" in (run / "report.html").read_text()


def test_a_release_is_taken_away_while_the_review_still_runs(run_of, runs, monkeypatch):
    run = run_of("validate")
    fairset.validate(runs / "validate/made", real=runs / "validate/real", out=run, no_one_to_protect=True, **VALIDATE)
    assert (run / "release").exists()
    monkeypatch.setattr(review_server, "PAUSE_SECONDS", 0.05)
    with served(run) as link:
        assert status(f"{link}api/flows/privacy", {"rater": "Ann", "answer": "recognised"}) == 200
        wait_until(lambda: not (run / "release").exists(), 20)


def test_each_rater_takes_the_turing_test_once(run_of):
    take_turing_test(review := opened(run_of("validate")), "Ann", hits=35)
    take_turing_test(review, "Bo", hits=14)
    scores = review.turing.result().figures["raters"]
    assert [(score["accuracy"], score["passed"]) for score in scores] == [(0.7, True), (0.28, False)]
    assert scores[0]["p_value"] == pytest.approx(scipy.stats.fisher_exact([[35, 15], [15, 35]]).pvalue)
    with pytest.raises(fairset.InputError, match="once"):
        review.turing.decide(0, "Ann", "start")


@pytest.mark.parametrize("errors", ["scattered", "in heaps"])
def test_the_audits_interval_covers_the_truth(errors):
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        labels = rng.integers(1, 30, 100)
        wrong = rng.binomial(labels, 0.05 if errors == "scattered" else 0.5 * (rng.random(100) < 0.1))
        found = figures.clustered_share(labels - wrong, labels)
        covered.append(found["low"] <= 0.95 <= found["high"])
    assert 0.92 <= np.mean(covered) < 0.995


def test_the_estimate_beyond_the_stop_weighs_each_band_by_its_size():
    assert figures.stratified_count([(10, 10, 3)]) == {"value": 3, "low": 3, "high": 3}
    found = figures.stratified_count([(100, 20, 4), (900, 30, 1)])
    assert found["low"] < found["value"] == 50 < found["high"]
