"""Whole validate and synth runs, on real Ray."""

import json
import random
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import boxes, coco, contents, encoded, photo, read, rows
from PIL import Image, ImageDraw, ImageOps
from tiny_models import tiny_pipeline

import fairset
from fairset.models.diffusion import Painter, Recipe

pytestmark = pytest.mark.usefixtures("ray_running")
NO_DOWNLOADS = {"fid_weights": "off", "face_detector": "off", "quiet": True}
SIZE = (160, 120)


def badge_scene(seed):
    """A picture with one labelled object, whose face is its own."""
    rng, image = random.Random(seed), photo(seed, SIZE)
    x, y = rng.randint(5, 110), rng.randint(5, 70)
    image.paste(photo(1000 + seed, (44, 44)), (x, y))
    ImageDraw.Draw(image).rectangle((x, y, x + 43, y + 43), None, "white", 2)
    return image, [x, y, 44, 44]


def write_set(folder, scenes):
    folder.mkdir()
    for name, (image, _) in scenes.items():
        exif = Image.Exif()
        exif[315] = "A Photographer"
        (folder / name).write_bytes(encoded(image, quality=95, exif=exif) if image else b"junk")
    images = [{"file_name": name, "width": SIZE[0], "height": SIZE[1]} for name in scenes]
    labels = [(id, 1, box) for id, (_, box) in enumerate(scenes.values(), 1)]
    (folder / "labels.json").write_text(json.dumps(coco(images, labels, ["badge"])))
    return folder


@pytest.fixture(scope="module")
def job(tmp_path_factory, ray_running):
    root = tmp_path_factory.mktemp("validate")
    real = {f"real{seed}.jpg": badge_scene(seed) for seed in range(60)}
    real |= {f"real{seed} again.jpg": badge_scene(seed) for seed in range(10)}
    made = {f"new{seed}.jpg": badge_scene(seed) for seed in range(100, 145)}
    (donor, (x, y, _, _)), (pasted, box) = real["real20.jpg"], badge_scene(200)
    pasted.paste(donor.crop((x, y, x + 44, y + 44)), tuple(box[:2]))
    made |= {
        "mirrored.jpg": (ImageOps.mirror(real["real30.jpg"][0]), box),
        "pasted.jpg": (pasted, box),
        "repeat.jpg": (made["new100.jpg"][0].rotate(180), box),
        "blank.jpg": (Image.new("RGB", SIZE, "teal"), box),
        "broken.jpg": (None, box),
    }
    options = NO_DOWNLOADS | {
        "real": write_set(root / "real", real),
        "out": root / "run",
        "state_class": ["badge"],
        "input_size": 128,
    }
    write_set(root / "made", made)
    summary = fairset.validate(root / "made", no_one_to_protect=True, consent="<b>Signed</b> forms", **options)
    checks = {check["name"]: check for check in summary["checks"]}
    return SimpleNamespace(root=root, out=root / "run", summary=summary, checks=checks)


def test_each_rejection_has_its_reason(job):
    assert {
        row["image"]: (row["reason"], row["nearest"])
        for row in rows(job.out, "images")
        if row["image"] in ("mirrored.jpg", "pasted.jpg")
    } == {
        "mirrored.jpg": ("copy of an original", "real30.jpg"),
        "pasted.jpg": ("reuses a labelled region of an original", "real20.jpg"),
    }
    reasons = {row["image"]: row["reason"] for row in rows(job.out, "images")}
    assert [reasons[name] for name in ("repeat.jpg", "blank.jpg", "broken.jpg")] == [
        "copy of another synthetic image",
        "blank",
        "broken",
    ]
    assert job.summary["accepted"] >= 41


def test_checks_that_could_not_run_are_not_passed(job):
    statuses = {name: check["status"] for name, check in job.checks.items()}
    assert (statuses["FID"], statuses["Identity"]) == ("not measured", "not measured")
    assert {
        statuses[name] for name in ("Planted copies", "LPIPS", "Fréchet distance (DINOv2)", "Utility (AP at IoU 0.5)")
    } == {"passed"}
    assert job.checks["Utility (AP at IoU 0.5)"]["figures"]["trained_on"]["both"]["real"] > 0.9


def test_the_release_holds_accepted_images_alone_marked_and_without_their_metadata(job):
    given, released = boxes(read(job.root / "made")), boxes(read(job.out / "release"))
    assert released == {row["released_as"]: given[row["image"]] for row in rows(job.out, "images") if row["accepted"]}
    assert contents(job.out / "release").keys() - released.keys() == {"labels.json", "README.txt"}
    content = (job.out / "release" / min(released)).read_bytes()
    assert b"trainedAlgorithmicMedia" in content and b"Photographer" not in content


def test_copies_among_the_originals_are_set_aside_together(job):
    aside = {row["image"]: row["set_aside"] for row in rows(job.out, "originals")}
    assert 12 <= sum(aside.values()) <= 23
    assert all(aside[f"real{seed}.jpg"] == aside[f"real{seed} again.jpg"] for seed in range(10))


def test_the_evidence_opens_offline(job, open_page):
    text = (page := open_page(job.out / "report.html")).locator("main").inner_text()
    assert all(
        part in text for part in ("the release is written", "not measured", "<b>Signed</b> forms", "do not prove")
    )
    assert page.locator(".pairs figure").count() >= 14


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for kind in ("sd", "edit"):
        tiny_pipeline(kind).save_pretrained(folder / kind)
    return {
        "model": str(folder / "sd"),
        "edit_model": str(folder / "edit"),
        "steps": 2,
        "lora_steps": 3,
        "lpips_weights": "off",
    }


@pytest.fixture
def originals(write):
    return write(
        {f"Jane Doe {seed}.jpg": encoded(photo(seed, (96, 64))) for seed in range(28)} | {"Jane Doe 0.txt": "a yard"}
    )


def test_synth_in_stages_from_unlabelled_originals_to_a_balanced_release(originals, models, tmp_path):
    run = tmp_path / "run"
    options = (
        NO_DOWNLOADS
        | models
        | {"out": run, "prompt": "a {wet|dry} yard", "edit": "night", "adapt_editor": True, "count": 6}
    )
    assert fairset.synth(originals, until="prepare", **options) == {"stopped_after": "prepare"}
    assert not any("Jane" in name for name in contents(run / "prepared"))
    summary = fairset.synth(originals, no_one_to_protect=True, **options)
    aside = {row["image"] for row in rows(run, "originals") if row["set_aside"]}
    assert len(aside) == 7 and not aside & {row["image"] for row in rows(run, "captions")}
    accepted = [row for row in rows(run, "images") if row["accepted"]]
    assert sorted(row["prompt"] for row in accepted) == ["a dry yard"] * 3 + ["a wet yard"] * 3
    assert (summary["shortfall"], len(list((run / "release/images").iterdir()))) == (0, 6)

    row = accepted[-1]
    generator, editor = (
        Painter(Recipe(**summary[name] | {"lora": run / lora}))
        for name, lora in (("generator", "lora"), ("editor", "edit_lora"))
    )
    (again,) = editor.paint([row["edit"]], [row["seed"]], generator.paint([row["prompt"]], [row["seed"]]))
    assert np.abs(np.array(again, float) - Image.open(run / "release" / row["released_as"])).max() <= 3


def test_a_shortfall_exits_with_3_and_says_why(originals, models, command, tmp_path):
    options = [
        "--model",
        models["model"],
        "--steps",
        2,
        "--lora-steps",
        1,
        "--lpips-weights",
        "off",
        "--face-detector",
        "off",
    ]
    result = command(
        "synth",
        originals,
        "--prompt",
        "a yard",
        "--count",
        3,
        "--max-attempts",
        2,
        "--out",
        tmp_path,
        *options,
    )
    assert result.returncode == 3, result.stderr
    assert "too few" in result.stdout and "--no-one-to-protect" in result.stdout and "No GPU was found" in result.stderr
    assert not (tmp_path / "release").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 100}, "multiple of 8"),
        ({"model": "."}, "has no unet"),
        ({"lora": "missing"}, "holds no LoRA"),
        ({"edit_pairs": "a.csv"}, "needs --edit"),
    ],
)
def test_what_cannot_work_is_refused_before_any_long_work(originals, models, tmp_path, options, message):
    with pytest.raises(fairset.InputError, match=message):
        fairset.synth(originals, **models | {"out": tmp_path / "run", "prompt": "a", "count": 1} | options)
    assert not (tmp_path / "run").exists()
