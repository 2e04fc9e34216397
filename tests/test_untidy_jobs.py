"""One data set with every kind of untidiness at once, through the jobs."""

import json
import random
import unicodedata

import numpy as np
import pytest
from helpers import boxes, contents, encoded, photo, rows
from PIL import ExifTags, Image
from samples import EXAMPLES, load

import fairset
from fairset.demo import CLASSES, HEIGHT, WIDTH, draw_scene

KOREAN = dict(zip(CLASSES, ("승용차", "버스", "사람", "표지판"), strict=True))
BY_KOREAN_NAME = sorted(CLASSES, key=KOREAN.get)  # The order of the classes in a set without a list of them.
OPTIONS = {
    "encoding": "cp949",
    "field_map": EXAMPLES / "aihub_traffic_lights.yaml",
    "class_map": {korean: name for name, korean in KOREAN.items()} | {"잡음": "ignore"},
}
TURNED, CUT, BACKGROUND = "도로0.jpg", "도로1.jpg", "empty.PNG"


def sideways(image):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encoded(image.transpose(Image.Transpose.ROTATE_90), exif=exif, quality=95)


SAVERS = [
    sideways,
    lambda image: encoded(image)[:-900],
    lambda image: encoded(image.convert("CMYK"), quality=95),
    lambda image: encoded(image, "WEBP", quality=95),
    lambda image: encoded(image, "TIFF"),
    lambda image: encoded(image.quantize(), "PNG"),
    lambda image: encoded(image.convert("RGBA"), "PNG"),
    lambda image: encoded(Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257), "PNG"),
]


def stored_name(name):
    return unicodedata.normalize("NFD", name)


def untidy_set(write, pictures):
    """A JSON file in CP949 for each image, whose first label is of a class to ignore. Returns the options."""
    labels, images = {"._도로0.json": b"\0\5"}, {BACKGROUND: (WIDTH, HEIGHT), "Thumbs.db": b"x"}
    for n, (picture, objects) in enumerate(pictures):
        name, size = f"도로{n}.jpg", [WIDTH, HEIGHT]
        images[stored_name(name)] = SAVERS[n](picture) if n < len(SAVERS) else encoded(picture)
        if name == TURNED:  # Labelled in its stored pixels.
            size, objects = size[::-1], [(c, (y1, WIDTH - x2, y2, WIDTH - x1)) for c, (x1, y1, x2, y2) in objects]
        annotation = [{"class": KOREAN.get(c, c), "box": box} for c, box in [("잡음", (1, 1, 9, 9)), *objects]]
        document = {"image": {"filename": f"D:\\촬영\\{name}", "imsize": size}, "annotation": annotation}
        text = json.dumps(document, ensure_ascii=False, indent=1).replace("\n", "\r\n")
        labels[f"도로{n}.json"] = text.encode("cp949")
    labels["gone.json"] = {"image": {"filename": "gone.jpg"}, "annotation": []}
    return OPTIONS | {"dataset": write(labels, "labels"), "images": write(images, "photos")}


def test_clean_finds_the_errors_and_repairs_them_in_the_files_own_terms(write, tmp_path):
    rng = random.Random(0)
    scenes, results = [draw_scene(rng) for _ in range(120)], []
    for n, (_, objects) in enumerate(scenes):
        for name, (x1, y1, x2, y2) in objects:
            bbox = [value + rng.gauss(0, 0.3) for value in (x1, y1, x2 - x1, y2 - y1)]
            ids = {"file_name": f"도로{n}.jpg", "category_id": BY_KOREAN_NAME.index(name)}
            results.append(ids | {"bbox": bbox, "score": 0.99 if n == 0 else rng.uniform(0.8, 1)})
    right = [(name, *(round(edge, 2) for edge in box)) for name, box in scenes[0][1]]
    for _, objects in scenes[11::-1]:  # With a single error in the set, the judge would not be sure enough to edit.
        name, box = objects.pop()
        objects.append((next(other for other in CLASSES if other != name), box))
    options = untidy_set(write, scenes)
    predictions, before = write({"results.json": results}, "detector") / "results.json", contents(tmp_path / "labels")
    summary = fairset.clean(**options, out=tmp_path / "run", predictions=[predictions])
    flagged = {issue["image"]: issue for issue in rows(tmp_path / "run", "issues") if issue["flagged"]}
    assert set(flagged) == {stored_name(f"도로{n}.jpg") for n in range(12)}
    issue = flagged[stored_name(TURNED)]
    assert (issue["kind"], issue["fix_label"]) == ("wrong_class", name)
    assert [issue[edge] for edge in ("x1", "y1", "x2", "y2")] == pytest.approx(box, abs=0.01)
    assert ("gone.json", "missing image") in [(problem["file"], problem["kind"]) for problem in summary["problems"]]
    cleaned = boxes(load(tmp_path / "run/cleaned", encoding="cp949", field_map=OPTIONS["field_map"]))
    assert (cleaned[f"images/{stored_name(TURNED)}"], cleaned[f"images/{BACKGROUND}"]) == (right, [])
    assert (len(cleaned), contents(tmp_path / "labels")) == (121, before)


def test_dedup_sees_each_picture_as_a_viewer_does_and_reads_both_sets_alike(write, tmp_path):
    pictures = [(photo(n, (WIDTH, HEIGHT)), [(CLASSES[0], (10, 10, 50, 50))]) for n in range(len(SAVERS))]
    options, test = untidy_set(write, pictures), {}
    for n, (picture, _) in enumerate(pictures):
        document = {"image": {"filename": f"{n}.jpg", "imsize": [WIDTH, HEIGHT]}}
        document["annotation"] = [{"class": "승용차", "box": [10, 10, 50, 50]}]
        test |= {f"{n}.jpg": encoded(picture), f"{n}.json": json.dumps(document, ensure_ascii=False).encode("cp949")}
    summary = fairset.dedup(**options, test=write(test, "test"), test_images=tmp_path / "test", out=tmp_path / "run")
    found = {pair["image"]: pair["match"] for pair in rows(tmp_path / "run", "pairs") if pair["flagged"]}
    assert found == {f"{n}.jpg": stored_name(f"도로{n}.jpg") for n in range(len(SAVERS)) if f"도로{n}.jpg" != CUT}
    (cut,) = [problem for problem in summary["problems"] if problem["kind"] == "unreadable image"]
    assert stored_name(CUT) in cut["file"] and "truncated" in cut["cause"]
    assert summary["label_conflicts"] == 0
