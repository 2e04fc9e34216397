"""The round trip with a vendor: a rework package goes out, and a redelivery is compared with it."""

import copy
import csv
import json
import shutil
from types import SimpleNamespace

import pyarrow as pa
import pytest
from helpers import rows
from PIL import Image
from review_runs import opened
from test_clean_predictions import detector

import fairset
from fairset.demo import write_road_scenes
from fairset.labels.comparison import Delivery, compare

ID_SHIFT = 7000


@pytest.fixture(scope="module")
def first(scenes, tmp_path_factory, ray_running):
    """A delivery with an error in each of its first 24 images. A person rejects one issue and confirms another."""
    root = tmp_path_factory.mktemp("vendor")
    folder = shutil.copytree(scenes, root / "set")
    write_road_scenes(folder, images=120, errors=24, seed=1)
    labels = json.loads((folder / "labels.json").read_bytes())
    for label in labels["annotations"]:
        label["id"] += ID_SHIFT
    (folder / "labels.json").write_text(json.dumps(labels))
    (root / "results.json").write_text(json.dumps(detector(scenes, 0)))
    fairset.clean(folder, out=root / "run", predictions=[root / "results.json"], quiet=True)
    flagged = [issue for issue in rows(root / "run", "issues") if issue["flagged"]]
    review = opened(root / "run")
    for position, answer in enumerate(("reject", "accept")):
        review.labels.decide(position, "kim", answer)
    return SimpleNamespace(root=root, labels=labels, flagged=flagged)


def test_the_package_lists_each_error_by_the_vendors_ids_with_a_crop(first, command, tmp_path):
    assert command("export", first.root / "run", "--out", tmp_path / "package", "--rework").returncode == 0
    with (tmp_path / "package/rework.csv").open(encoding="utf-8-sig") as sheet:
        lines = list(csv.DictReader(sheet))
    assert {line["id"] for line in lines} == {issue["id"] for issue in first.flagged[1:]}
    assert [line["id"] for line in lines if line["confirmed"] == "yes"] == [first.flagged[1]["id"]]
    assert {line["action"] for line in lines} == {"add label", "change class", "redraw box", "delete label"}
    by_id = {str(label["id"]): label for label in first.labels["annotations"]}
    for line in lines:
        assert line["image"] == f"images/scene{int(line['image_id']):04d}.jpg"
        assert Image.open(tmp_path / "package" / line["crop"]).size == (320, 240)
        if line["action"] != "add label":
            label = by_id[line["annotation_id"]]
            assert label["image_id"] == int(line["image_id"])
            assert label["bbox"][0] == pytest.approx(float(line["x1"]), abs=0.1)


def test_a_redelivery_is_told_apart_into_fixed_not_fixed_and_newly_broken(first, scenes, open_page, tmp_path):
    labels, true = copy.deepcopy(first.labels), json.loads((scenes / "labels.json").read_bytes())
    # Twelve images are redone and one is left out. One label is only nudged, and seven go wrong.
    kept = [label for label in labels["annotations"] if label["image_id"] >= 12 and label["image_id"] != 23]
    labels["annotations"] = [label for label in true["annotations"] if label["image_id"] < 12] + kept
    labels["images"] = [image for image in labels["images"] if image["id"] != 23]
    last = {label["image_id"]: label for label in kept}
    last[14]["bbox"][1] += 1.5
    for image in range(60, 66):
        last[image]["category_id"] = last[image]["category_id"] % 4 + 1
    labels["annotations"].remove(last[66])
    for id, label in enumerate(labels["annotations"], 1):  # A vendor's tool numbers them anew.
        label["id"] = id
    (tmp_path / "set").mkdir()
    (tmp_path / "set/labels.json").write_text(json.dumps(labels))
    options = {"predictions": [first.root / "results.json"], "compare": first.root / "run", "quiet": True}
    summary = fairset.clean(tmp_path / "set", out=tmp_path / "run", fail_on=["newly-broken>0"], **options)

    def images(status):
        return sorted(
            int(row["image"][-8:-4]) for row in rows(tmp_path / "run", "comparison") if row["status"] == status
        )

    asked = sorted(int(issue["image"][-8:-4]) for issue in first.flagged[1:])
    # The detector overlooks one object in a hundred, whose label stays suspect however it is redone.
    assert set(images("fixed")) <= set(range(12)) and len(images("fixed")) >= sum(n < 12 for n in asked) - 1 >= 9
    assert [n for n in images("not_fixed") if n >= 12] == [n for n in asked if n >= 12 and n != 23] and 14 in asked
    assert (images("not_delivered"), images("newly_broken")) == ([23], list(range(60, 67)))
    assert summary["limits_passed"] == ["newly-broken is 7, above the limit of 0."]
    assert "7\nnewly broken" in open_page(tmp_path / "run/report.html").locator("main").inner_text()


@pytest.mark.parametrize(
    ("was", "probability", "statuses"),
    [("car", 0.3, ["newly_broken"]), ("bus", 0.3, []), ("bus", 0.6, ["newly_noticed"])],
)
def test_a_mere_doubt_counts_only_on_a_label_that_changed(was, probability, statuses):
    box = {"x1": 10.0, "y1": 10.0, "x2": 50.0, "y2": 50.0}
    issue = {"image": "a", "kind": "wrong_class", "probability": probability, "label": "bus", "fix_label": "car"}
    issues = pa.Table.from_pylist([issue | box | {f"fix_{edge}": value for edge, value in box.items()}])

    def delivery(label, issues):
        own = {"label": label, "box": list(box.values()), "ignore": False}
        columns = pa.struct({"label": pa.string(), "box": pa.list_(pa.float64(), 4), "ignore": pa.bool_()})
        return Delivery(pa.table({"image": ["a"], "labels": pa.array([[own]], pa.list_(columns))}), ["a"], issues, [])

    assert compare(delivery(was, issues[:0]), delivery("bus", issues))[0]["status"].to_pylist() == statuses


def test_a_run_of_other_images_is_refused(first, write, tmp_path):
    labels = copy.deepcopy(first.labels)
    for image in labels["images"]:
        image["file_name"] = f"other/{image['id']}.jpg"
    folder = write({"labels.json": labels})
    with pytest.raises(fairset.InputError, match="has no image of this set"):
        fairset.clean(
            folder, out=tmp_path / "run", predictions=[first.root / "results.json"], compare=first.root / "run"
        )
