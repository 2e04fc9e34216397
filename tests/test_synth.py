"""Whole synth runs on real Ray, with tiny pipelines of the real diffusers classes."""

import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, contents, encoded, examples, photo, rows
from PIL import Image
from review_runs import opened
from tiny_models import tiny_pipeline
from typer.testing import CliRunner

import fairset
from fairset.cli import app
from fairset.jobs.on_demand import OnDemand
from fairset.models.diffusion import Painter, Recipe

pytestmark = pytest.mark.usefixtures("ray_running")
NO_DOWNLOADS = {"fid_weights": "off", "face_detector": "off", "lpips_weights": "off"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for kind in ("sd", "edit"):
        tiny_pipeline(kind).save_pretrained(folder / kind)
    return NO_DOWNLOADS | {"model": str(folder / "sd"), "edit_model": str(folder / "edit"), "steps": 2, "lora_steps": 3}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for seed in range(28):
        (folder / f"Jane Doe {seed}.jpg").write_bytes(encoded(photo(seed, (96, 64))))
        (folder / f"Jane Doe {seed}.txt").write_text("a yard" * (seed % 2))
    return folder


@pytest.fixture(scope="module")
def job(originals, models, tmp_path_factory, ray_running):
    out = tmp_path_factory.mktemp("run")
    options = models | {"out": out, "prompt": "a {wet|dry} yard", "edit": "night", "adapt_editor": True, "count": 6}
    options |= {"quiet": True, "keep_tag": ["jigsaw", "envelope", "pinwheel"]}
    assert fairset.synth(originals, until="prepare", **options) == {"stopped_after": "prepare"}
    return SimpleNamespace(out=out, summary=fairset.synth(originals, no_one_to_protect=True, **options))


def test_the_lora_sees_captioned_originals_under_neutral_names_and_none_that_were_set_aside(job):
    captions, aside = (
        rows(job.out, "captions"),
        {row["image"] for row in rows(job.out, "originals") if row["set_aside"]},
    )
    assert not any("Jane" in name for name in contents(job.out / "prepared"))
    assert len(aside) == 7 and not aside & {row["image"] for row in captions}
    assert all((row["caption"] == "a yard") == (int(row["image"][-5]) % 2 == 1) for row in captions)
    assert any(row["caption"] not in ("a yard", "") for row in captions)


def test_the_release_is_balanced_over_the_prompts(job):
    accepted = [row for row in rows(job.out, "images") if row["accepted"]]
    assert sorted(row["prompt"] for row in accepted) == ["a dry yard"] * 3 + ["a wet yard"] * 3
    assert (job.summary["shortfall"], len(list((job.out / "release/images").iterdir()))) == (0, 6)


def test_an_image_can_be_made_again_from_its_row(job):
    row = [row for row in rows(job.out, "images") if row["accepted"]][-1]
    generator, editor = (Painter(Recipe(**job.summary[name])) for name in ("generator", "editor"))
    (again,) = editor.paint([row["edit"]], [row["seed"]], generator.paint([row["prompt"]], [row["seed"]]))
    assert np.abs(np.array(again, float) - Image.open(job.out / "release" / row["released_as"])).max() <= 3


def test_the_manuals_example_paints_an_image(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/synth").symlink_to(job.out)
    exec(examples(ROOT / "docs/synth.md", "python")[0], names := {})
    assert names["image"].size == (64, 64)


def test_a_finished_run_generates_on_demand_and_can_be_stopped(job):
    before, source, stop = contents(job.out), OnDemand(job.out), threading.Event()
    *images, summary = source.batch(3, 5, "a roof", stop)
    assert [(image.prompt, image.seed >> 32) for image in images] == [("a roof", 5)] * 3
    assert (summary.accepted, summary.checks[0].status) == (3, "passed")
    stopped = source.batch(100, 6, None, stop)
    next(stopped)
    stop.set()
    assert len(list(stopped)) < 8
    assert contents(job.out) == before


def test_a_moved_run_is_reviewed_and_exported_and_then_no_longer_served(job, tmp_path):
    run, away = shutil.copytree(job.out, tmp_path / "run"), (job.out / "generated").rename(tmp_path / "away")
    try:
        privacy = opened(run).privacy
        privacy.decide(0, "Ann", "recognised")
        privacy.decide(1, "Ann", "clear")
        assert fairset.export(run, out=tmp_path / "out")["images"] == len(contents(tmp_path / "out/images")) == 5
    finally:
        away.rename(job.out / "generated")
    with pytest.raises(fairset.InputError, match="not served"):
        OnDemand(run)


def test_images_without_an_asked_for_object_are_rejected_and_the_shortfall_exits_with_3(
    job, originals, models, tmp_path
):
    options = models | {"prompt": "a giraffe", "count": 3, "max_attempts": 2, "out": tmp_path, "lora": job.out / "lora"}
    options |= {"detector": "facebook/detr-resnet-50"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    result = CliRunner().invoke(app, ["synth", str(originals), *flags])
    assert result.exit_code == 3, result.output
    assert "3 too few" in result.stdout and "Rejected 2: no confident object" in result.stdout
    assert "No GPU was found" in result.stderr
    assert not (tmp_path / "release").exists() and not (tmp_path / "lora").exists()
    with pytest.raises(fairset.InputError, match="failed its checks"):
        OnDemand(tmp_path)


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
