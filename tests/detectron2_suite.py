"""detectron2's models really learn here, so `make test-detectron2` runs this file in an environment of its own."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from helpers import boxes, read, rows

import fairset
from fairset.data.opinions import Detections
from fairset.demo import found_errors, write_road_scenes
from fairset.jobs.ensemble import resolve_detectors
from fairset.labels.detection_scores import detection_scores
from fairset.labels.model import CleaningModel
from fairset.models.detectors import Photo, load_detector
from fairset.models.detectron import Detectron2Detector
from fairset.models.tensor_files import read_tensors

MODELS = ("faster-rcnn", "retinanet", "fcos")
# Slim enough for two cores.
SLIM = {
    "MODEL.FPN.OUT_CHANNELS": 64,
    "MODEL.RETINANET.NUM_CONVS": 1,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 128,
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 4,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 32,
    "MODEL.RPN.PRE_NMS_TOPK_TRAIN": 100,
    "MODEL.RPN.PRE_NMS_TOPK_TEST": 100,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 100,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 50,
    "MODEL.BACKBONE.FREEZE_AT": 3,
}
TRAINING = {"kind": "detectron2", "backbone": "resnet18", "batch": 2, "epochs": 6, "learning_rate": 1e-3}
SIDE = 256


def write_profile(file, *detectors, **settings):
    file.write_text(yaml.safe_dump({"detectors": list(detectors), "settings": settings}))
    return file


@pytest.fixture(scope="module")
def job(tmp_path_factory, ray_running):
    """The paper's profile, with slimmer models and two folds."""
    root = tmp_path_factory.mktemp("paper")
    planted = write_road_scenes(root / "set", images=120, errors=32, seed=3)
    write_road_scenes(root / "true", images=120, errors=0, seed=3)
    paper = yaml.safe_load((Path(__file__).parent.parent / "actors/paper.yaml").read_bytes())
    slim = [detector | TRAINING | {"overrides": SLIM} for detector in paper["detectors"]]
    profile = write_profile(root / "paper.yaml", *slim, **paper["settings"] | {"folds": 2, "input_size": SIDE})
    summary = fairset.clean(root / "set", out=root / "run", profile=[profile], target=0.9, quiet=True)
    return SimpleNamespace(root=root, out=root / "run", planted=planted, summary=summary)


@pytest.mark.parametrize("number", range(len(MODELS)), ids=MODELS)
def test_each_model_finds_the_objects_in_images_that_it_never_saw(job, number):
    model, truth = CleaningModel.load(job.out / "model"), read(job.root / "true")
    unseen = [truth.names.index(image["image"]) for image in rows(job.out, "images") if image["fold"] == 0][:24]
    detector = load_detector(
        model.detectors[number], job.out / f"model/detectron2{number}-fold0.safetensors", model.classes, SIDE**2
    )
    photos = [Photo((job.root / "set" / truth.names[row]).read_bytes, None, None) for row in unseen]
    found = [
        replace(own, image=own.image + row) for row, (own, _) in zip(unseen, detector.examine(photos), strict=True)
    ]
    labels = truth.labels[np.isin(truth.labels.image, unseen)]
    scores = detection_scores(Detections.concat(found), labels, np.array(unseen))
    assert scores["ap50"] > 0.5


def test_the_papers_procedure_deletes_the_frames_with_errors(job):
    assert job.summary["voters"] == [f"detectron2 {model}" for model in MODELS]
    given, cleaned = boxes(read(job.root / "set")), boxes(read(job.out / "cleaned"))
    dropped, damaged = given.keys() - cleaned.keys(), {error.image for error in job.planted}
    assert len(dropped & damaged) >= 12 and len(dropped & damaged) >= 0.7 * len(dropped)
    assert all(given[name] == labels for name, labels in cleaned.items())
    assert all(image["fold"] not in image["trained_by"] for image in rows(job.out / "model", "images"))


def test_the_stored_model_judges_an_image_as_the_run_did(job):
    worst, dataset = rows(job.out, "issues")[0], read(job.root / "set")
    (fold,) = (image["fold"] for image in rows(job.out, "images") if image["image"] == worst["image"])
    labels = dataset.labels[dataset.labels.image == dataset.names.index(worst["image"])]
    content = (job.root / "set" / worst["image"]).read_bytes()
    issues, _ = CleaningModel.load(job.out / "model").judge_image(content, labels, labels[:0], fold)
    assert issues.probability.max() == pytest.approx(worst["probability"], abs=0.05)


@pytest.fixture(scope="module")
def own_model(job):
    """A user's config and checkpoint: the run's RetinaNet, saved as detectron2 would."""
    stored = CleaningModel.load(job.out / "model").detectors[1]
    (job.root / "own.yaml").write_text(stored.resolved)
    torch.save({"model": read_tensors(job.out / "model/detectron21-fold0.safetensors")}, job.root / "own.pth")
    return {"kind": "detectron2", "config": "own.yaml", "weights": "own.pth", "batch": 2, "max_steps": 4}


def test_evaluate_trains_a_users_own_model_on_each_rounds_data(job, own_model):
    profile = write_profile(job.root / "evaluator.yaml", own_model)
    evaluation = fairset.evaluate(job.out, profile=profile, seeds=1, trusted=job.root / "true", quiet=True)
    given, *_, dropped, trusted = evaluation["rows"]
    assert dropped["images_left"] < given["images_left"] == trusted["images_left"]
    # Four steps teach nothing, so this comes from the checkpoint.
    assert all(row["ap50"]["mean"] > 0.5 for row in evaluation["rows"])


def test_a_users_model_and_a_pretrained_one_vote_together(job, own_model):
    detr = {"kind": "transformers", "input_size": 128, "classes": {"pedestrian": "person", "car": ["car", "truck"]}}
    profile = write_profile(job.root / "mixed.yaml", own_model, detr, folds=2, input_size=SIDE, rounds=1)
    summary = fairset.clean(job.root / "set", out=job.root / "mixed", profile=[profile], quiet=True)
    assert summary["voters"] == ["detectron2 own", "facebook/detr-resnet-50"]
    flagged = [issue for issue in rows(job.root / "mixed", "issues") if issue["flagged"]]
    assert len(found_errors(job.planted, flagged)) >= 10


@pytest.mark.parametrize("model", MODELS)
def test_the_full_size_models_start_from_imagenet(model):
    detector = Detectron2Detector(resolve_detectors([model], ["car"])[0], 1, SIDE**2)
    before = detector.network.backbone.bottom_up.res5[2].conv3.weight.clone()
    detector.load_first_weights()
    assert not torch.equal(before, detector.network.backbone.bottom_up.res5[2].conv3.weight)


@pytest.mark.parametrize(
    ("detector", "message"),
    [
        ({"config": "gone.yaml"}, "does not exist"),
        ({"model": "fcos", "overrides": {"MODEL.NO_SUCH_KEY": 1}}, "can't be used"),
    ],
)
def test_a_config_that_cannot_work_is_refused(tmp_path, detector, message):
    with pytest.raises(fairset.InputError, match=message):
        resolve_detectors([str(write_profile(tmp_path / "profile.yaml", {"kind": "detectron2"} | detector))], ["car"])
