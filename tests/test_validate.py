"""Whole validate runs, on real Ray."""

import json
import random
import shutil
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from face_stand_ins import with_face, write_face_models
from helpers import boxes, coco, contents, encoded, photo, read, rows
from PIL import Image, ImageDraw, ImageFilter, ImageOps

import fairset
from fairset.synthesis.privacy import Thresholds
from fairset.synthesis.release import write_release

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


def repainted(image):
    """Its layout, under other textures and edges."""
    return Image.blend(image.filter(ImageFilter.GaussianBlur(3)), Image.effect_noise(SIZE, 60).convert("RGB"), 0.15)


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
        "repainted.jpg": (repainted(real["real40.jpg"][0]), box),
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
    return SimpleNamespace(root=root, out=root / "run", summary=summary, checks=checks, options=options)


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
    assert "original" in reasons["repainted.jpg"] and job.summary["accepted"] >= 41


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


def test_new_statements_change_the_release_without_checking_again(job, tmp_path):
    options = job.options | {"out": shutil.copytree(job.out, tmp_path / "run")}
    waiting = fairset.validate(job.root / "made", **options)
    assert (waiting["release"], waiting["seconds"]) == ("waiting", job.summary["seconds"])
    assert not (tmp_path / "run/release").exists()
    assert fairset.validate(job.root / "made", no_one_to_protect=True, **options)["release"] == "written"
    assert contents(tmp_path / "run/release") == contents(job.out / "release")


def test_an_image_that_changed_after_its_check_is_never_released(job, tmp_path):
    shutil.copytree(job.out, tmp_path / "run", ignore=shutil.ignore_patterns("release"))
    images = pq.read_table(job.out / "images.parquet").to_pylist()
    next(image for image in images if image["accepted"])["path"] = str(job.root / "real/real0.jpg")
    pq.write_table(pa.Table.from_pylist(images), tmp_path / "run/images.parquet")
    with pytest.raises(fairset.InputError, match="changed since it was checked"):
        write_release(tmp_path / "run", tmp_path / "release")
    assert not (tmp_path / "release").exists()


def test_a_known_face_in_a_new_scene_is_rejected_and_strangers_are_released(write, tmp_path):
    def scene(seed, person, x):
        return encoded(with_face(photo(seed, (224, 160)), person, x, 40), "PNG")

    real = write({f"{n}.png": scene(n, n, 16) for n in range(22)}, "real")
    made = write({"known.png": scene(50, 7, 144), "stranger.png": scene(51, 99, 144)}, "made")
    options = NO_DOWNLOADS | write_face_models(tmp_path) | {"lpips_weights": "off"}
    summary = fairset.validate(made, real=real, out=tmp_path / "run", **options)
    known, stranger = rows(tmp_path / "run", "images")
    assert (known["reason"], known["nearest"]) == ("the face of a person in the originals", "7.png")
    assert (summary["release"], stranger["released_as"]) == ("written", "images/synthetic_000000.png")


def test_a_gate_that_lets_its_planted_copies_through_fails_the_run(write, tmp_path, monkeypatch):
    real = write({f"{n}.png": encoded(photo(n, (96, 64)), "PNG") for n in range(20)}, "real")
    made = write({"new.png": encoded(photo(50, (96, 64)), "PNG")}, "made")
    monkeypatch.setattr(Thresholds, "among", lambda _: Thresholds(2, 2, None))
    options = NO_DOWNLOADS | {"lpips_weights": "off", "no_one_to_protect": True}
    summary = fairset.validate(made, real=real, out=tmp_path / "run", **options)
    assert (summary["passed"], summary["checks"][0]["figures"]["caught"]) == (False, 0)
    assert not (tmp_path / "run/release").exists()
