"""Whole dedup runs, on real Ray."""

import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import boxes, contents, encoded, photo, read, rows
from PIL import Image, ImageDraw, ImageOps

import fairset
from fairset.jobs import matching

pytestmark = pytest.mark.usefixtures("ray_running")
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def job(tmp_path_factory, ray_running):
    root = tmp_path_factory.mktemp("folders")
    files = {f"train/{'cat' if seed % 2 else 'dog'}/{seed}.jpg": encoded(photo(seed)) for seed in range(30)}
    files |= {f"test/{'cat' if seed % 2 else 'dog'}/{seed}.jpg": encoded(photo(seed)) for seed in range(30, 40)}
    files |= {
        "train/dog/small 2.jpg": encoded(photo(2).resize((160, 120))),
        "train/dog/broken.jpg": b"junk",
        "test/cat/same 1.jpg": files["train/cat/1.jpg"],
        "test/cat/same 1 again.jpg": files["train/cat/1.jpg"],
        f"test/cat/{MARKUP}.jpg": encoded(ImageOps.mirror(photo(4))),
        "test/dog/crop 30.jpg": encoded(photo(30).crop((20, 20, 290, 220))),
        "test/dog/turned 6.jpg": encoded(photo(6).rotate(90, expand=True)),
        # Of the pool's dogs only one can be used: the others copy train, test or each other.
        "pool/dog/train copy.jpg": encoded(photo(8), quality=40),
        "pool/dog/test copy.jpg": encoded(photo(32), quality=40),
        "pool/dog/new.jpg": encoded(photo(50)),
        "pool/dog/new again.jpg": encoded(photo(50), quality=40),
        **{f"pool/cat/{seed}.jpg": encoded(photo(seed)) for seed in range(60, 66)},
    }
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    before, out = contents(root), tmp_path_factory.mktemp("run")
    options = {"test": root / "test", "replace_from": root / "pool", "out": out, "quiet": True}
    return SimpleNamespace(
        root=root, out=out, before=before, options=options, summary=fairset.dedup(root / "train", **options)
    )


def test_leaks_are_named_with_the_test_image_first(job):
    pairs = rows(job.out, "pairs")
    leaks = {(p["image"], p["match"], p["grade"]) for p in pairs if p["flagged"] and p["split"] != p["match_split"]}
    assert leaks == {
        ("cat/same 1.jpg", "cat/1.jpg", "exact"),
        ("cat/same 1 again.jpg", "cat/1.jpg", "exact"),
        (f"cat/{MARKUP}.jpg", "dog/4.jpg", "near"),
        ("dog/turned 6.jpg", "dog/6.jpg", "near"),
    }
    assert len({p["image"] for p in pairs if (p["split"], p["match_split"]) == ("test", "train")}) == 15
    assert [p["image"] for p in pairs if p["labels_disagree"]] == [f"cat/{MARKUP}.jpg"]
    assert (job.summary["leaks"], job.summary["duplicates"], job.summary["source_leaks"]) == (4, 6, 0)


def test_the_larger_copy_is_kept_and_the_input_is_untouched(job):
    expected = contents(job.root / "train")
    del expected["dog/small 2.jpg"]
    assert contents(job.out / "deduplicated") == expected
    assert [(problem["file"], problem["kind"]) for problem in job.summary["problems"]] == [
        ("dog/broken.jpg", "unreadable image")
    ]
    assert contents(job.root) == job.before


def test_replacements_keep_the_class_and_match_nothing_until_the_pool_runs_out(job):
    assert Counter(name.split("/")[0] for name in contents(job.out / "fair_test")) == {"cat": 8, "dog": 6}
    assert job.summary["fair_test"]["pool_ran_out"] == {"dog": 1}
    dogs = [row["pool_image"] for row in rows(job.out, "replacements") if row["label"] == "dog" and row["replacement"]]
    assert dogs in (["dog/new.jpg"], ["dog/new again.jpg"])


def test_the_runs_index_answers_queries(job):
    with fairset.open_index(job.out / "index") as index:
        (match,) = index.query(encoded(photo(35), quality=30))
    assert (match.id, match.split, match.flagged) == ("cat/35.jpg", "test", True)


def test_the_report_shows_pairs_with_their_difference(job, open_page):
    page = open_page(job.out / "report.html")
    assert page.locator("h1").inner_text() == "6 duplicates in 47 images, 4 leaked across splits"
    assert page.locator("img").count() == 3 * page.locator(".pairs figure").count() > 20
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert MARKUP in page.locator("main").inner_text()


@pytest.mark.parametrize(
    ("limit", "status"), [("leaks", 3), ("leaks=4", 0), ("leaks=20%", 3), ("source-leaks", 0), ("x", 2)]
)
def test_fail_on_sets_the_exit_status(job, command, limit, status):
    paths = ["--test", job.root / "test", "--replace-from", job.root / "pool", "--out", job.out]
    assert command("dedup", job.root / "train", *paths, "--fail-on", limit).returncode == status


@pytest.mark.parametrize(
    "form", ["image,prediction\n{}", "\ufeffModel 7\r\n\r\nImage ; Prediction\r\n{}", "prediction\timage\n{}\n\t\n"]
)
def test_evaluate_reads_predictions_as_people_save_them(job, command, write, form):
    names = sorted({*contents(job.root / "test"), *contents(job.out / "fair_test")})
    # Right on every old image and wrong on every replacement.
    answers = {name: ("cat" if name.startswith("cat") != ("pool" in name) else "dog") for name in names}
    line = "{1}\t{0}" if "\t" in form else "{0} ; {1}" if ";" in form else '"{0}",{1}'
    file = (
        write({"model.csv": form.format("\n".join(line.format(*answer) for answer in answers.items()))}) / "model.csv"
    )
    assert "28.57%" in command("evaluate", job.out, "--predictions", file).stdout
    (model,) = json.loads((job.out / "evaluation.json").read_bytes())["models"]
    assert (model["old_error"]["value"], model["fair_error"]["value"]) == pytest.approx((0, 4 / 14), abs=1e-5)


def test_evaluate_refuses_predictions_that_leave_images_out(job, write):
    with pytest.raises(fairset.InputError, match="no prediction for"):
        fairset.evaluate(job.out, predictions=[write({"model.csv": "image,prediction\ncat/31.jpg,cat"}) / "model.csv"])


def parquet(path, images):
    """As Hugging Face writes it, with class numbers and their names in the metadata."""
    features = {"info": {"features": {"label": {"names": ["even", "odd"], "_type": "ClassLabel"}}}}
    table = pa.table({
        "img": [{"bytes": encoded(photo(seed, (32, 32)), "PNG"), "path": f"{n}.png"} for n, seed in images.items()],
        "label": [seed % 2 for seed in images.values()],
        "note": list(images),
    })  # fmt: skip
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(features)}), path, row_group_size=16)
    return path


def test_parquet_with_the_papers_cnn_and_a_pool(tmp_path):
    parquet(tmp_path / "set/data/train-00000-of-00001.parquet", {f"train{seed}": seed for seed in range(60)})
    parquet(tmp_path / "set/data/test-00000-of-00001.parquet", {f"test{seed}": seed for seed in (70, 41, 71)})
    pool = parquet(tmp_path / "pool.parquet", {"a": 80, "b": 3, "c": 81})
    summary = fairset.dedup(tmp_path / "set", out=tmp_path / "run", replace_from=pool, encoder="cnn")
    fair = pq.read_table(tmp_path / "run/fair_test").to_pylist()
    assert [(row["img"]["path"], row["label"], row["note"]) for row in fair] == [
        ("test70.png", 0, "test70"),
        ("test71.png", 1, "test71"),
        ("pool2_c.png", 1, None),
    ]
    assert (summary["classes"][0]["name"], pq.read_table(tmp_path / "run/deduplicated").num_rows) == ("odd", 62)
    with fairset.open_index(tmp_path / "run/index") as index:
        assert [match.id for match in index.query(encoded(photo(7, (32, 32)), "PNG"))] == ["train7.png"]


def test_a_crowd_of_copies_is_one_group_with_few_pairs(write, tmp_path):
    image, rng = photo(0, (32, 32)), np.random.default_rng(0)
    files = dict.fromkeys((f"same/{n}.png" for n in range(3000)), encoded(image, "PNG"))
    for n in range(300):
        noise = rng.integers(-3, 4, (32, 32, 3)) + 10 * (n % 5)
        files[f"noisy/{n}.png"] = encoded(Image.fromarray((image + noise).clip(0, 255).astype(np.uint8)), "PNG")
    files |= {f"other/{seed}.png": encoded(photo(seed, (32, 32)), "PNG") for seed in range(1, 50)}
    summary = fairset.dedup(write(files), out=tmp_path / "run")
    assert (summary["groups"], summary["largest_group"]) == (1, 3300)
    assert len(rows(tmp_path / "run", "pairs")) < 3 * len(files)


@pytest.mark.parametrize("group_by", [None, r"video\d"], ids=["from similarity", "from names"])
def test_videos_in_several_splits_are_reported_and_split_anew(write, tmp_path, group_by):
    files, rng = {"data.yaml": "names: [car]"}, np.random.default_rng(0)
    for video in range(6):
        for frame in range(6):
            image, split, labels = (
                photo(video if not group_by else 10 * video + frame),
                "test" if frame > 3 else "train",
                "",
            )
            for x, y in rng.uniform(0.1, 0.9, (4, 2)):
                ImageDraw.Draw(image).ellipse(
                    (320 * x - 16, 240 * y - 12, 320 * x + 16, 240 * y + 12), "white", "black", 3
                )
                labels += f"0 {x:.3f} {y:.3f} 0.1 0.1\n"
            files |= {
                f"{split}/images/video{video}-{frame}.jpg": encoded(image),
                f"{split}/labels/video{video}-{frame}.txt": labels,
            }
    summary = fairset.dedup(write(files), out=tmp_path / "run", group_by=group_by, resplit=True)
    assert (summary["duplicates"], summary["source_leaks"], summary["new_split"]) == (0, 6, {"train": 24, "test": 12})
    resplit = read(tmp_path / "run/resplit")
    assert len({name.split("-")[0] for name in resplit.names}) == 6
    assert sorted(boxes(resplit).values()) == sorted(boxes(read(tmp_path / "set")).values())
    assert set(read(tmp_path / "run/fair_test").column("split")) == {"test"}


def test_a_sharded_search_gives_the_result_of_a_whole_one(monkeypatch):
    vectors = np.random.default_rng(0).normal(size=(900, 128)).astype(np.float32)
    monkeypatch.setattr(matching, "MAX_LOCAL_COMPARISONS", 0)
    monkeypatch.setattr(matching, "SHARD_VECTORS", 250)
    assert np.array_equal(matching.nearest(vectors, vectors[:50], 5)[1], np.argsort(-vectors[:50] @ vectors.T)[:, :5])
