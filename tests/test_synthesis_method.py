import numpy as np
import pytest
import torch
from helpers import photo
from tiny_models import tiny_pipeline
from torchmetrics.image.fid import _compute_fid
from torchmetrics.image.kid import poly_mmd

from fairset import InputError
from fairset.data.opinions import Predictions
from fairset.data.schema import Labels
from fairset.models import diffusion
from fairset.models.diffusion import Painter, Recipe
from fairset.models.lora import train_lora
from fairset.synthesis import prompts, quality, utility
from fairset.synthesis.checks import IDENTITY, Check, release_state
from fairset.synthesis.labelling import Quota, label_reasons
from fairset.synthesis.privacy import canary_check


def features(count, seed, shift=0):
    return np.random.default_rng(seed).normal(shift, 1, (count, 24))


def found(*rows):
    """Rows are (image, class, left edge, score)."""
    image, label, left, score = map(np.array, zip(*rows, strict=True))
    return Predictions(image, left[:, None] * [1.0, 0, 1, 0] + [0, 0, 40, 40], label, score)


def test_the_distances_match_torchmetrics():
    a, b = features(200, 0), features(200, 1, 0.3)
    x, y = torch.tensor(a), torch.tensor(b)
    assert quality.frechet_distance(a, b) == pytest.approx(
        float(_compute_fid(x.mean(0), x.T.cov(), y.mean(0), y.T.cov()))
    )
    assert quality.kernel_distance(a, b) == pytest.approx(float(poly_mmd(x, y)))


def test_the_set_checks_pass_real_images_and_fail_shifted_and_collapsed_ones():
    real, collapsed = features(200, 0), features(100, 2) / 20 + features(1, 3)
    assert [quality.distance_check("", real, features(100, 1, shift), 0, 1.25).status for shift in (0, 0.5)] == [
        "passed",
        "failed",
    ]
    assert [quality.coverage_check("", real, other, 0).status for other in (features(100, 1), collapsed)] == [
        "passed",
        "failed",
    ]


def test_one_unedited_copy_that_gets_through_fails_the_run():
    edits, caught = ["unedited"] + ["cropped"] * 19, np.arange(20)
    assert [canary_check(edits, caught != missed).status for missed in (0, 1)] == ["failed", "passed"]


def test_utility_figures():
    truth, images = Labels.plain(found((0, 0, 0, 1), (1, 1, 0, 1))), np.arange(2)
    assert utility.average_precision(found((0, 0, 2, 0.9), (1, 1, 2, 0.9)), truth, images) == pytest.approx(1)
    assert utility.average_precision(found((0, 0, 2, 0.9), (1, 1, 30, 0.9)), truth, images) == pytest.approx(0.5)
    assert utility.state_accuracy(found((0, 1, 0, 0.9), (1, 1, 0, 0.9)), truth, images, np.array([1])) == 0.5
    scores = [{"real": {"real": 0.8}, "synthetic": {"real": ours}} for ours in (0.77, 0.75)]
    assert [utility.utility_check("", table).status for table in scores] == ["passed", "failed"]


def test_images_without_the_asked_object_or_with_a_doubtful_one_are_rejected():
    boxes = found((0, 0, 0, 0.9), (0, 0, 5, 0.35), (1, 1, 0, 0.9), (2, 0, 0, 0.9), (2, 0, 90, 0.4))
    reasons = label_reasons(boxes, [{0}, {0}, set(), set()])
    assert {reason.split()[1]: images.tolist() for reason, images in reasons.items()} == {
        "confident": [1, 3],
        "doubtful": [2],
    }


def test_the_quota_balances_variants_and_classes():
    quota = Quota(10, 2, {"helmet": 0.5, "head": 0.5})
    assert sum(quota.admit(variant, "helmet") for variant in [0] * 9 + [1] * 9) == 7
    assert quota.lacking().tolist() == [0, 3]


def test_templates():
    assert prompts.expand("{red| blue} hat, {rain|}") == ["red hat, rain", "red hat, ", "blue hat, rain", "blue hat, "]
    assert prompts.classes_named("Two Helmets, no vest, overhead", ["head", "helmet", "vest"]) == {1}
    with pytest.raises(InputError, match="braces"):
        prompts.expand("a {rain|fog")


@pytest.mark.parametrize("kind", ["sd", "xl", "edit"])
def test_a_trained_lora_loads_and_an_image_does_not_depend_on_its_batch(tmp_path, kind):
    tiny_pipeline(kind).save_pretrained(model := str(tmp_path / "model"))
    sources = [photo(seed, (64, 64)) for seed in range(3)] if kind == "edit" else []
    examples = [(photo(9, (64, 64)), "a yard", sources[0] if sources else None)]
    list(train_lora(diffusion.load_pipeline(model), examples, 4, 4, 0.01, 0, tmp_path / "lora"))
    diffusion.check(model, 64, tmp_path / "lora", edits=kind == "edit")
    plain, adapted = (Painter(Recipe(model, lora, 64, 2, 3)) for lora in (None, str(tmp_path / "lora")))
    batch = np.array(adapted.paint(["rain", "fog", "sun"], [1, 2, 3], sources), float)
    alone, without = (np.array(painter.paint(["fog"], [2], sources[1:2]), float)[0] for painter in (adapted, plain))
    assert np.abs(batch[1] - alone).max() <= 1 < np.abs(without - alone).max()

    tiny_pipeline(kind, text_width=48).save_pretrained(other := str(tmp_path / "other"))
    with pytest.raises(InputError, match="made for another model"):
        diffusion.check(other, 64, tmp_path / "lora", edits=kind == "edit")


def test_the_batch_shrinks_when_memory_runs_out(tmp_path):
    tiny_pipeline().save_pretrained(tmp_path)
    painter = Painter(Recipe(str(tmp_path), None, 64, 1, 1))

    def small_memory(_, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError

    painter.pipeline.unet.register_forward_pre_hook(small_memory)
    assert (len(painter.paint(["a"] * 5, range(5))), painter.batch) == (5, 2)


def test_a_release_needs_passed_checks_and_either_a_face_check_or_the_users_statement():
    faces, no_faces = Check(IDENTITY, "passed", ""), Check.not_measured(IDENTITY, "")
    assert [release_state([no_faces], stated) for stated in (False, True)] == ["waiting", "written"]
    assert release_state([faces], False) == "written"
    assert release_state([faces, Check("FID", "failed", "")], True) == "withheld"
