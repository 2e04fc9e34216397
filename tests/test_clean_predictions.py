"""Runs on real Ray that judge with given predictions, which is quick enough to try many cases."""

import json
import shutil

import numpy as np
import pytest
from helpers import boxes, contents, read, rows

import fairset
from fairset.demo import found_errors, write_road_scenes

pytestmark = pytest.mark.usefixtures("ray_running")


def detector(scenes, seed):
    """COCO results of a decent detector: the right labels, a little off, with some misses and weak false alarms."""
    rng, results = np.random.default_rng(seed), []
    for label in json.loads((scenes / "labels.json").read_bytes())["annotations"]:
        result = {"image_id": label["image_id"], "category_id": label["category_id"]}
        if rng.random() > 0.01:
            results.append(result | {"bbox": list(label["bbox"] + rng.normal(0, 0.5, 4)), "score": rng.uniform(0.6, 1)})
        if rng.random() < 0.2:
            results.append(result | {"bbox": [*rng.uniform(0, 150, 2), 20, 20], "score": rng.uniform(0.05, 0.3)})
    return results


@pytest.fixture
def damaged(scenes, tmp_path):
    """The scenes with errors in their labels, the errors, and two detectors' results."""
    folder = shutil.copytree(scenes, tmp_path / "damaged")
    planted = write_road_scenes(folder, images=120, errors=24, seed=1)
    for seed in (0, 1):
        (tmp_path / f"results{seed}.json").write_text(json.dumps(detector(scenes, seed)))
    return folder, planted, [tmp_path / "results0.json", tmp_path / "results1.json"]


def flagged(run):
    return [issue for issue in rows(run, "issues") if issue["flagged"]]


def test_two_detectors_find_the_errors_and_nothing_is_trained(damaged, tmp_path):
    folder, planted, results = damaged
    summary = fairset.clean(folder, out=tmp_path / "run", predictions=results)
    assert len(found_errors(planted, flagged(tmp_path / "run"))) >= 21 >= 0.8 * summary["flagged"]
    assert summary["voters"] == ["results0.json", "results1.json"]
    assert not list((tmp_path / "run/model").glob("heads*"))


def test_a_flawless_set_is_not_edited(scenes, damaged, tmp_path):
    summary = fairset.clean(scenes, out=tmp_path / "run", predictions=damaged[2])
    assert (summary["applied"], summary["target_reached"]) == (0, True)
    assert contents(tmp_path / "run/cleaned") == contents(scenes)


def test_labels_of_objects_that_the_detector_overlooked_are_not_deleted(scenes, tmp_path):
    results = detector(scenes, 0)
    del results[::20]
    (tmp_path / "results.json").write_text(json.dumps(results))
    fairset.clean(scenes, out=tmp_path / "run", predictions=[tmp_path / "results.json"])
    assert any(issue["kind"] == "spurious" and issue["fix_probability"] > 0.8 for issue in flagged(tmp_path / "run"))
    assert contents(tmp_path / "run/cleaned") == contents(scenes)


def test_ids_are_stable_across_runs(damaged, tmp_path):
    folder, _, results = damaged
    ids = []
    for seed, result in enumerate(results):
        fairset.clean(folder, out=tmp_path / f"run{seed}", predictions=[result], seed=seed)
        ids.append({issue["annotation_id"]: issue["id"] for issue in flagged(tmp_path / f"run{seed}")})
    shared = ids[0].keys() & ids[1].keys() - {None}
    assert len(shared) >= 10 and all(ids[0][label] == ids[1][label] for label in shared)


def test_drop_deletes_the_worst_frames_up_to_the_cap(damaged, tmp_path):
    folder, planted, results = damaged
    summary = fairset.clean(folder, out=tmp_path / "run", predictions=results, policy="drop", max_drop=0.1)
    given, cleaned = boxes(read(folder)), boxes(read(tmp_path / "run/cleaned"))
    assert len(given) - len(cleaned) == summary["images_dropped"] == 12
    assert given.keys() - cleaned.keys() <= {error.image for error in planted}
    assert all(given[name] == labels for name, labels in cleaned.items())
    assert len((tmp_path / "run/changes.jsonl").read_text().splitlines()) == 12
    assert summary["rounds"][0]["threshold"] < 0.5


def test_a_validation_split_is_edited_only_when_asked(damaged, tmp_path):
    folder, _, results = damaged
    labels = (folder / "labels.json").rename(folder / "instances_val.json")
    assert fairset.clean(labels, out=tmp_path / "kept", predictions=results)["applied"] == 0
    assert fairset.clean(labels, out=tmp_path / "asked", predictions=results, edit_eval_splits=True)["applied"] > 5


@pytest.mark.parametrize("form", ["yolo text", "results from 0", "results from 1"])
def test_predictions_for_a_yolo_set(damaged, write, tmp_path, form):
    folder, planted, results = damaged
    fairset.convert(folder, to="yolo", out=tmp_path / "yolo")
    files, listed = {}, []
    for result in json.loads(results[0].read_bytes()):
        (x, y, w, h), name, label = result["bbox"], f"scene{result['image_id']:04d}", result["category_id"] - 1
        line = f"{label} {(x + w / 2) / 384} {(y + h / 2) / 192} {w / 384} {h / 192} {result['score']}\n"
        files[f"labels/{name}.txt"] = files.get(f"labels/{name}.txt", "") + line
        listed.append(result | {"image_id": name, "category_id": label + form.endswith("1")})
    given = write(files) if form == "yolo text" else write({"results.json": listed}) / "results.json"
    summary = fairset.clean(tmp_path / "yolo", out=tmp_path / "run", predictions=[given])
    assert len(found_errors(planted, flagged(tmp_path / "run"))) >= 18 >= 0.65 * summary["flagged"]
    assert read(tmp_path / "run/cleaned").format == "yolo"


def test_predictions_of_another_data_set_are_refused_and_leave_the_folder_free(damaged, write, tmp_path):
    folder, _, results = damaged
    found = json.loads(results[0].read_bytes())
    other = write({
        "ids.json": [result | {"image_id": result["image_id"] + 5000} for result in found],
        "units.json": [result | {"bbox": [edge / 384 for edge in result["bbox"]]} for result in found],
    })  # fmt: skip
    for name, message in (("ids.json", "name no single image"), ("units.json", "Check the predictions")):
        with pytest.raises(fairset.InputError, match=message):
            fairset.clean(folder, out=tmp_path / "run", predictions=[other / name])
    assert fairset.clean(folder, out=tmp_path / "run", predictions=results)["flagged"] > 0


def test_changed_labels_do_not_resume_a_run(damaged, tmp_path):
    folder, _, results = damaged
    fairset.clean(folder, out=tmp_path / "run", predictions=results)
    write_road_scenes(folder, images=120, errors=23, seed=1)
    with pytest.raises(fairset.InputError, match="its input differs"):
        fairset.clean(folder, out=tmp_path / "run", predictions=results)
