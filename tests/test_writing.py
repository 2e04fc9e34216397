import json
from pathlib import Path

import pytest
import yaml
from helpers import boxes, coco, contents, kitti, read, voc
from pycocotools.coco import COCO
from samples import CAR, sample

import fairset
from fairset.data.export import edited_copy, write_files
from fairset.data.schema import Edit

SIZE = (100, 50)
FORMATS = ["coco", "yolo", "voc", "kitti"]
# Relabel the first, move the second, delete the third, add one.
EDITS = [Edit(0, 0, label=1), Edit(0, 1, xyxy=(50, 5, 70, 25)), Edit(0, 2), Edit(0, None, 0, (80, 30, 90, 45))]


def by_content(dataset):
    described = zip(dataset.column("path"), dataset.column("split"), boxes(dataset).values(), strict=True)
    return {Path(path).read_bytes(): (split, labels) for path, split, labels in described}


def test_a_conversion_says_what_it_cannot_carry(write, tmp_path):
    labels = [(1, 1, [1, 1, 9, 9], {"segmentation": [[1, 1, 9, 1, 9, 9]]}), (1, 2, [9, 9, 9, 9], {"iscrowd": 1})]
    folder = write({"labels.json": coco(["a.jpg"], labels), "a.jpg": SIZE})
    assert fairset.convert(folder, to="yolo", out=tmp_path / "yolo") == [
        "`segmentation`",
        "1 crowd, DontCare or difficult regions",
    ]
    assert fairset.convert(folder, to="coco", out=tmp_path / "coco") == []
    assert contents(tmp_path / "coco") == contents(folder)


def test_nothing_is_written_into_the_input_or_over_other_files(write):
    folder = write({"labels.json": coco(["a.jpg"], []), "a.jpg": SIZE})
    with pytest.raises(fairset.InputError, match="never written to"):
        fairset.convert(folder, to="voc", out=folder / "voc")
    with pytest.raises(fairset.InputError, match="not empty"):
        fairset.convert(folder, to="voc", out=write({"thesis.tex": "x"}, "papers"))


@pytest.mark.parametrize("format", FORMATS)
def test_edits_and_drops_reach_every_format(write, tmp_path, format):
    labels = [(1, 1, [10, 10, 20, 30]), (1, 1, [40, 10, 9, 9]), (1, 2, [1, 1, 5, 5]), (3, 2, [1, 1, 5, 5])]
    images = [{"file_name": name, "split": "train"} for name in ("a.jpg", "b.jpg", "c.jpg")]
    source = write({"labels.json": coco(images, labels, ("a", "b"))} | dict.fromkeys(("a.jpg", "b.jpg", "c.jpg"), SIZE))
    fairset.convert(source, to=format, out=tmp_path / "given")
    for background in (tmp_path / "given").rglob("b.[tx]??"):
        background.unlink()
    before = contents(tmp_path / "given")
    edits = [*EDITS, Edit(1, None, 1, (2, 2, 8, 8))]
    write_files(tmp_path / "out", *edited_copy(read(tmp_path / "given"), edits, dropped=[2]))
    edited = read(tmp_path / "out")
    assert list(boxes(edited).values()) == [
        [("b", 10, 10, 30, 40), ("a", 50, 5, 70, 25), ("a", 80, 30, 90, 45)],
        [("b", 2, 2, 8, 8)],
    ]
    assert (edited.problems, set(edited.column("split"))) == ([], {"train"})
    assert not any(Path(name).stem == "c" for name in contents(tmp_path / "out"))
    assert not any("c" in path.read_text().split() for path in (tmp_path / "out").rglob("train.txt"))
    assert contents(tmp_path / "given") == before


def relabelled(folder, out):
    write_files(out, *edited_copy(read(folder), [Edit(0, 0, label=0)]))
    return out


def test_coco_fields_that_we_do_not_know_come_through(write, tmp_path):
    labels = [(1, 2, [1, 1, 9, 9], {"attributes": {"by": "김"}}), (1, 1, "broken"), (2, 1, [1.23456789, 1, 9, 9])]
    given = coco([{"file_name": "a.jpg", "weather": "rain"}, "gone.jpg"], labels) | {"vendor": {"batch": 7}}
    out = relabelled(write({"labels.json": given, "a.jpg": SIZE}), tmp_path / "out")
    given["annotations"][0]["category_id"] = 1
    assert json.loads((out / "labels.json").read_bytes()) == given


def test_untouched_lines_keep_every_byte(write, tmp_path):
    rest = "0  0.50000 0.5 0.1 0.1\r\nbroken line\r\n1 0.1 0.1 0.3 0.1 0.2 0.4"
    files = {"data.yaml": "names: [a, b]", "labels/a.txt": "1 0.20 0.5 0.2 0.6\r\n" + rest, "images/a.jpg": SIZE}
    out = relabelled(write(files | {"images/broken.jpg": "junk"}), tmp_path / "out")
    assert (out / "labels/a.txt").read_bytes().decode() == "0 0.20 0.5 0.2 0.6\r\n" + rest
    assert (out / "images/broken.jpg").read_text() == "junk"


def test_voc_and_kitti_keep_the_other_fields_of_an_edited_label(write, tmp_path):
    text = voc(("b", 1, 1, 9, 9, "<!-- seen --><pose>Left</pose>"), ("a", 2, 2, 8, 8))
    out = relabelled(write({"a.xml": text, "a.jpg": SIZE}, "voc"), tmp_path / "voc-out")
    assert (out / "a.xml").read_text() == text.replace(">b<", ">a<")
    text = kitti("b", 1, 1, 9, 9) + kitti("a", 2, 2, 8, 8)
    out = relabelled(write({"a.txt": text, "a.jpg": SIZE}, "kitti"), tmp_path / "kitti-out")
    assert (out / "a.txt").read_text() == text.replace("b ", "a ")


def test_a_yolo_copy_does_not_point_back_at_the_input(write, tmp_path):
    root = tmp_path / "set"
    config = f"path: {root}\ntrain:\n- {root}/train/images\nval: val.txt\nnames: [a, b]\nowner: me\n"
    files = {"train/images/a.jpg": SIZE, "train/labels/a.txt": "1 .5 .5 .2 .2", "more/images/b.jpg": SIZE}
    write(files | {"data.yaml": config, "val.txt": f"{root}/more/images/b.jpg\n"})
    out = tmp_path / "out"
    write_files(out, *edited_copy(read(root)))
    expected = {"train": "train/images", "val": "val.txt", "names": ["a", "b"], "owner": "me"}
    assert yaml.safe_load((out / "data.yaml").read_text()) == expected
    assert (out / "val.txt").read_text() == "./more/images/b.jpg\n"


def test_a_coco_file_for_each_split_merges_into_one_with_its_masks(write, tmp_path):
    mask = {"segmentation": [[1, 1, 9, 1, 9, 9]]}
    train = {"train/labels.json": coco(["a.jpg"], [(1, 1, [1, 1, 8, 8], mask)]), "train/a.jpg": SIZE}
    val = {"val/labels.json": coco(["a.jpg"], [(1, 1, [2, 2, 8, 8])], ("bus", "car")), "val/a.jpg": SIZE}
    assert fairset.convert(write(train | val), to="coco", out=tmp_path / "out") == []
    assert by_content(read(tmp_path / "out")) == by_content(read(tmp_path / "set"))
    assert COCO(tmp_path / "out/labels.json").anns[1]["segmentation"] == mask["segmentation"]


@pytest.mark.parametrize("to", ["coco", "yolo"])
def test_a_conversion_may_link_to_the_images_or_leave_them_out(write, tmp_path, to):
    given = write(sample("yolo", [CAR]))
    fairset.convert(given, to=to, out=tmp_path / "linked", link_images=True)
    assert [path.resolve() for path in (tmp_path / "linked").rglob("*") if path.is_symlink()] == [
        given / "images/a.jpg"
    ]
    fairset.convert(given, to=to, out=tmp_path / "bare", labels_only=True)
    assert not list((tmp_path / "bare").rglob("*.jpg"))
    assert list(boxes(read(tmp_path / "bare", images=given / "images")).values()) == [[CAR]]
