"""Profiles, class mapping and the pretrained voter. detectron2's models are in detectron2_suite.py."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers import encoded, photo

import fairset
from fairset.data.opinions import Detections
from fairset.jobs.settings.clean import CleanSettings
from fairset.labels.ensemble import Panel
from fairset.models.class_mapping import map_classes
from fairset.models.detectors import Photo, load_detector
from fairset.models.profiles import BUILT_IN, HeadsProfile, PretrainedProfile, read_profile

ACTORS = Path(__file__).parent.parent / "actors"
COCO = ["person", "bicycle", "car", "bus", "truck", "traffic light", "stop sign"]


def test_the_shipped_profiles_load():
    assert read_profile(str(ACTORS / "paper.yaml")) == BUILT_IN["paper"]
    assert [d.kind for d in read_profile(str(ACTORS / "mixed.yaml")).detectors] == [
        "heads",
        "detectron2",
        "transformers",
    ]
    assert read_profile(str(ACTORS / "detr.yaml")).detectors[0].classes["pedestrian"] == ["person"]


def test_a_profiles_settings_yield_to_the_users():
    settings = CleanSettings.checked(dataset="set", out="run", profile=["paper"], rounds=2)
    assert (settings.policy, settings.rounds) == ("drop", 2)


@pytest.mark.parametrize(
    "content",
    ["\ufeffdetectors:\r\n  - kind: heads\r\n".encode(), "---\n# 주석\ndetectors: [{kind: heads}]".encode("utf-16")],
)
def test_a_profile_may_be_saved_on_windows(write, content):
    assert read_profile(str(write({"p.yaml": content}) / "p.yaml")) == BUILT_IN["heads"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("detectors: [{kind: yolo}]", "not a detector profile"),
        ("detectors: [{kind: detectron2}]", "either `model` or `config`"),
        ("detectors: [{kind: heads}]\nsettings: {rounds: many}", "rounds"),
        ("detectors: [", "not valid YAML"),
        ("", "not a detector profile"),
    ],
)
def test_a_bad_profile_is_refused(write, text, message):
    with pytest.raises(fairset.InputError, match=message):
        fairset.clean("set", out="run", profile=[write({"p.yaml": text}) / "p.yaml"])


@pytest.mark.skipif(bool(find_spec("detectron2")), reason="detectron2 is installed")
def test_without_detectron2_the_install_command_is_given(scenes, tmp_path):
    with pytest.raises(fairset.InputError, match="micromamba install -c conda-forge detectron2"):
        fairset.clean(scenes, out=tmp_path / "run", profile=["paper"])
    assert not (tmp_path / "run").exists()


def test_classes_are_matched_by_name_or_as_given():
    ours = ["Pedestrians", "big bus", "bus-l-", "bus stop", "TrafficLights", "vehicles", "helmet"]
    assert map_classes({}, ours, COCO, "detr") == {
        "Pedestrians": ["person"],
        "big bus": ["bus"],
        "bus-l-": ["bus"],
        "TrafficLights": ["traffic light"],
        "vehicles": ["car", "truck"],
    }
    assert map_classes({"helmet": ["person"]}, ours, COCO, "detr") == {"helmet": ["person"]}
    with pytest.raises(fairset.InputError, match=r"class hat, which detr lacks\. It has: person"):
        map_classes({"helmet": ["hat"]}, ours, COCO, "detr")


def test_a_voter_does_not_count_against_a_class_that_it_does_not_know():
    panel = Panel.of([PretrainedProfile(classes={"car": ["car"]}), HeadsProfile()], ["car", "helmet"])
    xyxy, both = np.array([[0, 0, 9, 9], [20, 20, 29, 29]] * 2, np.float32), np.array([0, 1, 0, 1])
    objects = panel.merge(Detections(both * 0, xyxy, both, np.full(4, 0.9, np.float32), np.array([1, 1, 2, 2])))
    assert objects.score == pytest.approx([0.6, 0.9]) and not objects.outside_vote.any()


def test_the_pretrained_voter_gives_the_models_boxes_in_our_classes_and_pixels(monkeypatch):
    from fairset.models import foreign_detector

    monkeypatch.setattr(foreign_detector, "MIN_SCORE", 0)  # A drawn picture holds nothing that it is sure of.
    name, picture = PretrainedProfile().model, photo(0, (640, 160))
    theirs = foreign_detector.class_names(name)
    profile = PretrainedProfile(classes={"thing": theirs}, input_size=160)
    voter = load_detector(profile, Path(), ["other", "thing"], 0)
    ((found, _),) = voter.examine([Photo(lambda: encoded(picture, "PNG"), None, None)])
    (own,) = voter.detector.detect_batch([picture.resize((320, 80))], [(160, 640)], do_resize=False)
    assert len(found) == len(own) == 100 and (found.label == 1).all()
    assert found.xyxy == pytest.approx(own.xyxy, abs=0.1)
