from dataclasses import replace

import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms

from fairset.data.boxes import Boxes, iou, side
from fairset.data.opinions import Detections
from fairset.data.schema import Labels
from fairset.labels import policy, setup
from fairset.labels.cases import Cases
from fairset.labels.ensemble import Panel
from fairset.labels.estimates import estimate
from fairset.labels.judge import fit_judge
from fairset.labels.kinds import BAD_BOX, MISSING, NO_ERROR, SPURIOUS, WRONG_CLASS
from fairset.labels.planting import plant
from fairset.labels.verdict import Issues


def random_boxes(count, images, size=30, classes=3):
    rng = np.random.default_rng(0)
    corner = rng.uniform(0, 300, (count, 2))
    xyxy = np.hstack([corner, corner + size * rng.uniform(0.8, 1.2, (count, 2))]).astype(np.float32)
    return Boxes(np.sort(rng.integers(0, images, count)), xyxy, rng.integers(0, classes, count))


def issues(kinds, probability, source=None):
    count, xyxy = len(kinds), np.array([[20.0 * n, 0, 20 * n + 10, 10] for n in range(len(kinds))])
    zeros, chance = np.zeros(count, int), np.full(count, probability)
    return Issues(
        zeros, xyxy, zeros, np.array(kinds), chance, chance, np.array(source or zeros), xyxy, zeros, zeros - 1
    )


def test_merging_keeps_as_many_objects_as_greedy_suppression():
    found = random_boxes(3000, 10, size=60)
    score = np.random.default_rng(1).uniform(0.2, 1, len(found)).astype(np.float32)
    objects = Panel.of_equals(2, 3).merge(Detections(**found.columns(), score=score, voter=np.arange(len(found)) % 2))
    kept = batched_nms(*map(torch.tensor, (found.xyxy, score, found.image)), 0.5)
    assert np.array_equal(np.bincount(objects.image), np.bincount(found.image[kept]))


@pytest.mark.parametrize("size", [4, 40])
def test_planted_boxes_are_really_wrong_whatever_their_size(size):
    labels = random_boxes(600, 100, size)
    planted = plant(labels, labels.label != 2, np.full((100, 2), 400), 300, np.random.default_rng(0))
    original = labels[np.searchsorted(labels.image, planted.image) + planted.replaces]
    moved, swapped = planted.kind == BAD_BOX, planted.kind == WRONG_CLASS
    assert set(planted.kind) == {MISSING, WRONG_CLASS, BAD_BOX, SPURIOUS} and set(planted.label) == {0, 1}
    assert iou(planted.xyxy, original.xyxy)[moved].max() < 0.6
    assert np.abs(planted.xyxy - original.xyxy)[moved].max(1).min() >= 2.99
    assert (planted.label != original.label)[swapped].all()


def test_planted_misses_lean_toward_small_objects():
    labels = random_boxes(4000, 4000)
    labels.xyxy[::2, 2:] += 200
    planted = plant(labels, labels.label >= 0, np.full((4000, 2), 600), 1000, np.random.default_rng(0))
    assert 0.65 < (side(planted.xyxy[planted.kind == MISSING]) < 100).mean() < 0.8


@pytest.mark.parametrize("real_errors", [50, 400])
def test_the_judges_probabilities_add_up_to_the_real_errors(real_errors):
    rng = np.random.default_rng(0)
    wrong = np.arange(6000) < 2000 + real_errors
    figures = (rng.normal(size=(6000, 4)) + 2 * wrong[:, None]).astype(np.float32)
    planted, zeros, xyxy = np.where(np.arange(6000) < 2000, MISSING, NO_ERROR), np.zeros(6000, int), np.zeros((6000, 4))
    cases = Cases(np.arange(6000), xyxy, zeros, zeros, xyxy, zeros, zeros, zeros, zeros, figures, planted, wrong, zeros)
    fold = np.arange(6000) % 3
    chance = fit_judge(cases, (MISSING,), fold, 1, 0).weigh(cases[2000:], fold)[0][:, 0]
    assert chance.sum() == pytest.approx(real_errors, rel=0.25)
    assert wrong[2000:][chance > 0.85].mean() > 0.9


def test_misses_that_are_all_hard_to_see_are_still_flagged():
    rng, zeros, xyxy, fold = np.random.default_rng(0), np.zeros(4000, int), np.zeros((4000, 4)), np.arange(4000) % 3
    clarity = np.concatenate([rng.uniform(0, 4, 2000), rng.uniform(0, 1, 20), rng.uniform(-4, -1, 1980)])
    planted, figures = np.where(np.arange(4000) < 2000, MISSING, NO_ERROR), clarity[:, None].astype(np.float32)
    cases = Cases(
        np.arange(4000), xyxy, zeros, zeros, xyxy, zeros, zeros, zeros, zeros, figures, planted, fold > 0, zeros
    )
    without, chance = (fit_judge(cases, (MISSING,), fold, 1, 0, n).weigh(cases[2000:], fold)[0][:, 0] for n in (0, 60))
    assert np.median(without[:20]) < 0.5 < np.median(chance[:20]) and chance[20:].max() < 0.5


def test_an_object_far_fainter_than_any_planted_miss_is_not_flagged():
    zeros, xyxy, fold = np.zeros(600, int), np.zeros((600, 4)), np.arange(600) % 3
    figures = np.random.default_rng(0).normal(size=(600, 4)).astype(np.float32)
    planted, support = np.where(np.arange(600) < 500, MISSING, NO_ERROR), np.append(np.full(599, 0.9), 0.14)
    cases = Cases(
        np.arange(600), xyxy, zeros, zeros, xyxy, zeros, support, zeros, zeros, figures, planted, fold > 0, zeros
    )
    *clear, faint = fit_judge(cases, (MISSING,), fold, 1, 0).weigh(cases[500:], fold)[0][:, 0]
    assert np.median(clear) > 0.5 > 3 * faint


def test_the_audit_figures_follow_their_definitions():
    found = issues([MISSING] * 4 + [WRONG_CLASS] * 6 + [SPURIOUS] * 4, 1.0)
    given = estimate(found, np.zeros(14, bool), np.array([100]), np.array([True]))
    assert given.semantic_accuracy.value == pytest.approx(90 / 104, abs=1e-4)
    assert (given.mislabel_rate.value, given.missing_label_rate.value) == pytest.approx((10 / 90, 4 / 90), abs=1e-4)
    assert given.mislabel_rate.low < given.mislabel_rate.value < given.mislabel_rate.high
    repaired = estimate(found, np.ones(14, bool), np.array([100]), np.array([True]))
    assert (repaired.labels, repaired.semantic_accuracy.value, repaired.frames_without_error) == (100, 1, 1)


def test_outlines_are_not_redrawn_and_two_repairs_never_share_an_object():
    found = issues([BAD_BOX, WRONG_CLASS, BAD_BOX, MISSING], 0.99, [0, 0, 1, -1])
    labels = Labels(
        **found.bare()[:2].columns(), position=np.arange(2), ignore=np.zeros(2, bool), outlined=np.arange(2) < 1
    )
    assert policy.repairs(found, labels, np.array([True])).tolist() == [False, True, True, False]
    plain, colliding = replace(labels, outlined=np.zeros(2, bool)), replace(found, fix_xyxy=found.xyxy[[0, 1, 3, 3]])
    assert policy.repairs(colliding, plain, np.array([True])).tolist() == [True, True, False, False]


def test_the_input_grows_for_a_class_of_small_objects():
    sizes, cars = np.tile([1920, 1080], (100, 1)), random_boxes(2000, 100, 150, classes=1)
    pedestrians = replace(random_boxes(60, 100, 28), label=np.ones(60, int))
    assert setup.input_side(cars, sizes, 2) == 448
    assert setup.input_side(Boxes.concat([cars, pedestrians]), sizes, 2) > 800


def test_a_bounded_sample_keeps_the_rare_class():
    images = np.arange(50_000)
    labels = Boxes(images, np.zeros((len(images), 4)), (images < 100).astype(int))
    sample = setup.training_sample(labels, images != 0, 448**2, np.random.default_rng(0))
    assert sample.sum() <= setup.MAX_SAMPLE_IMAGES and sample[:100].sum() == 99
