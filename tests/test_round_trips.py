"""Properties of reading and writing, on seeded random data sets."""

import csv
import json
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import boxes, coco, contents, encoded, photo
from pycocotools import mask as masks
from pycocotools.coco import COCO
from samples import EXAMPLES, load
from torchvision.datasets import Kitti, VOCDetection

import fairset
from fairset.data import export
from fairset.data.box_styles import BoxStyle
from fairset.data.collections import image_bytes
from fairset.data.formats import FORMATS
from fairset.data.schema import Edit
from fairset.data.selection import adopt, write_selection
from fairset.jobs.settings.reading import ReadSettings

CLASSES = ["car", "버스", "a<b>&c", "no", "7", 'x,"y";z', "=1"]
MAPPING = {"field_map": EXAMPLES / "aihub_traffic_lights.yaml"}
TARGETS = [format for format in FORMATS if format != "json"]
PICTURES = [(size, encoded(photo(n, size))) for n, size in enumerate([(100, 50), (64, 96), (80, 80)] * 4)]


def random_set(write, seed, stem="도로."):
    """COCO with polygons, run-length masks and attributes. File names repeat across folders."""
    rng, images, labels, files = random.Random(seed), [], [], {}
    for id, ((width, height), picture) in enumerate(PICTURES, 1):
        name = f"cam {id % 2}/{stem}{id // 2}.jpg"
        images.append(
            {"file_name": name, "width": width, "height": height, "split": rng.choice(["train", "val", "test"])}
        )
        files[name] = picture
        for _ in range(rng.choice([0, 1, 3, 8])):
            x, y, w, h = (round(rng.uniform(2, side / 2), 2) for side in (width, height) * 2)
            polygon = [[x, y, x + w, y, x + w, y + h]]
            rle = masks.frPyObjects(polygon, height, width)[0]
            mask = rng.choice([polygon, rle | {"counts": rle["counts"].decode()}])
            more = {"segmentation": mask, "attributes": {"occluded": rng.random() < 0.5}, "area": w * h, "iscrowd": 0}
            labels.append((id, rng.randint(1, len(CLASSES)), [x, y, w, h], more))
    return write({"labels.json": coco(images, labels, CLASSES)} | files)


def in_format(source, format, out):
    if format == "json":  # There is no layout to convert to, but that of a mapping.
        mapped = ReadSettings.checked(dataset=source, **MAPPING).source()
        dataset = replace(load(source), source=mapped, box_style=BoxStyle("xyxy"))
        export.write_files(out, *export.with_images(dataset, *FORMATS["json"].write(dataset)))
    else:
        fairset.convert(source, to=format, out=out)
    return reread(out, format)


def reread(folder, format):
    dataset = load(folder, **(MAPPING if format == "json" else {}))
    assert (dataset.format, dataset.problems) == (format, [])
    return dataset


def pictures(dataset):
    return list(map(image_bytes, dataset.column("path"), dataset.column("position")))


def by_picture(dataset):
    labels = (sorted(own) for own in boxes(dataset).values())
    return dict(zip(pictures(dataset), zip(dataset.column("split"), labels, strict=True), strict=True))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("first", FORMATS)
def test_conversions_keep_every_box_class_and_split(write, tmp_path, seed, first):
    expected = by_picture(load(source := random_set(write, seed)))
    assert by_picture(in_format(source, first, tmp_path / "first")) == expected
    for second in TARGETS:
        fairset.convert(tmp_path / "first", to=second, out=tmp_path / second, **(MAPPING if first == "json" else {}))
        assert by_picture(reread(tmp_path / second, second)) == expected
    if first != "json":
        assert contents(tmp_path / first) == contents(tmp_path / "first")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("format", FORMATS)
def test_random_edits_change_what_they_name_and_nothing_else(write, tmp_path, seed, format):
    rng, dataset = random.Random(seed), in_format(random_set(write, seed), format, tmp_path / "given")
    before, edits, expected = contents(tmp_path / "given"), [], {}
    dropped = rng.sample(range(len(dataset)), 2)
    positions = iter(dataset.labels.position.tolist())
    for row, (picture, labels) in enumerate(zip(pictures(dataset), boxes(dataset).values(), strict=True)):
        kept = []
        for position, (name, *box) in [*((next(positions), label) for label in labels), (None, [None])]:
            label = rng.choice([None, rng.randrange(len(dataset.classes))])
            xyxy = rng.choice(
                [None, (rng.randint(0, 19), rng.randint(0, 19), rng.randint(20, 50), rng.randint(20, 50))]
            )
            if rng.random() < 0.4 or (position is None and None in (label, xyxy)):
                kept += [(name, *box)] if name else []
                continue
            edits.append(edit := Edit(row, position, label, xyxy))
            kept += [] if edit.deletes else [(name if label is None else dataset.classes[label], *(xyxy or box))]
        expected |= {} if row in dropped else {picture: (dataset.column("split")[row], sorted(kept))}
    export.write_files(tmp_path / "out", *export.edited_copy(dataset, edits, dropped))
    assert by_picture(reread(tmp_path / "out", format)) == expected
    assert contents(tmp_path / "given") == before


@pytest.mark.parametrize("format", FORMATS)
def test_a_selection_with_new_splits_or_new_images_stays_in_its_format(write, tmp_path, format):
    dataset = in_format(random_set(write, 0), format, tmp_path / "given")
    labels, kept = [own for _, own in by_picture(dataset).values()], np.arange(12) > 0
    splits = np.array(["train", "test"] * 6, object)
    write_selection(dataset, kept, tmp_path / "resplit", link=False, splits=splits)
    expected = dict(list(zip(pictures(dataset), zip(splits, labels, strict=True), strict=True))[1:])
    assert by_picture(reread(tmp_path / "resplit", format)) == expected
    write_selection(dataset, kept, tmp_path / "refilled", False, adopt(dataset, dataset, np.array([0]), np.array([0])))
    assert by_picture(reread(tmp_path / "refilled", format)) == by_picture(dataset)


@pytest.mark.parametrize("seed", range(3))
def test_pycocotools_finds_every_mask_and_attribute_in_a_copy(write, tmp_path, seed):
    source = random_set(write, seed)
    assert fairset.convert(source, to="coco", out=tmp_path / "out") == []
    given, copied = COCO(source / "labels.json"), COCO(tmp_path / "out/labels.json")
    assert copied.dataset == given.dataset
    assert all(masks.area(copied.annToRLE(label)) for label in copied.anns.values())
    assert fairset.convert(source, to="voc", out=tmp_path / "voc")[:2] == ["`attributes`", "`segmentation`"]


@pytest.mark.parametrize("seed", range(2))
def test_other_readers_find_every_box_in_our_output(write, tmp_path, seed):
    def counted(labels):
        return Counter((name, *(round(float(edge), 2) for edge in box)) for name, *box in labels)

    source = random_set(write, seed, "도로")  # torchvision ends a name at its first dot.
    given = json.loads((source / "labels.json").read_bytes())["annotations"]
    expected = counted((CLASSES[a["category_id"] - 1], x, y, x + w, y + h) for a in given for x, y, w, h in [a["bbox"]])

    fairset.convert(source, to="voc", out=(voc := tmp_path / "VOCdevkit/VOC2012"))
    parsed = (VOCDetection(tmp_path, image_set=split) for split in ("train", "val"))
    objects = [item for split in parsed for _, target in split for item in target["annotation"]["object"]]
    tested = load(voc).column("split")[load(voc).labels.image] == "test"
    found = counted((item["name"], *item["bndbox"].values()) for item in objects)
    assert found <= expected and found.total() == (~tested).sum()

    fairset.convert(voc, to="kitti", out=tmp_path / "Kitti/raw/training")
    assert counted((item["type"], *item["bbox"]) for _, items in Kitti(tmp_path) for item in items) == expected

    fairset.convert(tmp_path / "Kitti/raw/training", to="coco", out=tmp_path / "coco")
    loaded = COCO(tmp_path / "coco/labels.json")
    named = ((loaded.cats[a["category_id"]]["name"], *a["bbox"]) for a in loaded.anns.values())
    assert counted((name, x, y, x + w, y + h) for name, x, y, w, h in named) == expected
    assert all(Path(tmp_path, "coco", image["file_name"]).is_file() for image in loaded.imgs.values())

    fairset.convert(source, to="table", out=tmp_path / "table")
    rows = csv.reader((tmp_path / "table/labels.csv").read_text().splitlines()[1:])
    assert counted((row[3].lstrip("'"), *row[4:8]) for row in rows if row[3]) == expected
