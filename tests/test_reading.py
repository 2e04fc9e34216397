import pytest
from helpers import boxes, coco, kitti, problems, read, voc

import fairset
from fairset import InputError
from fairset.data.collections import read_images
from fairset.data.source import Source

SIZE = (100, 50)
CAR = ("car", 10, 10, 30, 40)
YOLO_CAR = "0 0.2 0.5 0.2 0.6\n"
NAMES = "names: [car, bus]\n"
COCO_CAR = (1, 1, [10, 10, 20, 30])


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_folder(write):
    dataset = read(write({"labels.json": coco(["day/1.jpg", "night/1.jpg"], [COCO_CAR]), "day/1.jpg": SIZE}))
    assert (dataset.present.tolist(), problems(dataset)) == ([True, False], ["missing image"])


def test_yolo_polygons_and_windows_paths_as_roboflow_writes_them(write):
    config = "train: D:\\me\\set\\train\\images\nval: ../valid/images\nnames:\n  0: car\n  1: no\n"
    labels = {"train/labels/a.txt": "1 0.1 0.2 0.3 0.2 0.2 0.8", "valid/labels/a.txt": YOLO_CAR}
    dataset = read(write({"data.yaml": config, "train/images/a.jpg": SIZE, "valid/images/a.jpg": SIZE} | labels))
    assert boxes(dataset) == {"train/images/a.jpg": [("no", *CAR[1:])], "valid/images/a.jpg": [CAR]}
    assert dataset.column("split").tolist() == ["train", "val"]
    assert dataset.labels.outlined.tolist() == [True, False]


def test_yolo_as_ultralytics_lays_it_out(write):
    config = "path: /gone\ntrain: images/first\nval: holdout.txt\n" + NAMES
    files = {"images/first/a.jpg": SIZE, "images/second/b.jpg": SIZE, "holdout.txt": "./images/second/b.jpg\n"}
    folder = write(files | {"roads.yaml": config, "labels/first/a.txt": YOLO_CAR, "labels/second/b.txt": YOLO_CAR})
    for dataset in (read(folder), read(folder / "roads.yaml")):
        assert (dataset.column("split").tolist(), len(dataset.labels), dataset.problems) == (["train", "val"], 2, [])


def test_yolo_as_cvat_exports_it(write):
    files = {"obj.names": "car\nbus\n", "obj.data": "classes = 2", "train.txt": "data/obj_train_data/a.jpg\n"}
    dataset = read(write(files | {"obj_train_data/a.jpg": SIZE, "obj_train_data/a.txt": YOLO_CAR}))
    assert (boxes(dataset), dataset.column("split").tolist()) == ({"obj_train_data/a.jpg": [CAR]}, ["train"])


@pytest.mark.parametrize(
    ("label_file", "image_folder"),
    [
        ("{}/_annotations.coco.json", "{}"),
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/instances_{}.json", "images/{}"),
    ],
    ids=["roboflow", "coco", "cvat"],
)
def test_coco_with_a_file_for_each_split(write, label_file, image_folder):
    files = {}
    for split, category in (("train", 1), ("val", 2)):
        files[label_file.format(split)] = coco(["a.jpg"], [(1, category, [10, 10, 20, 30])])
        files[f"{image_folder.format(split)}/a.jpg"] = SIZE
    dataset = read(write(files))
    assert boxes(dataset) == {
        f"{image_folder.format('train')}/a.jpg": [CAR],
        f"{image_folder.format('val')}/a.jpg": [("bus", *CAR[1:])],
    }
    assert dataset.column("split").tolist() == ["train", "val"]


def test_voc_splits_difficult_objects_and_parts(write):
    part = "<part><name>wheel</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
    files = {"Annotations/a.xml": voc((*CAR, part), ("bus", 0, 0, 9, 9, "<difficult>1</difficult>"))}
    lists = {
        "ImageSets/Main/val.txt": "a\n",
        "ImageSets/Main/trainval.txt": "a\n",
        "ImageSets/Main/car_train.txt": "a 1",
    }
    dataset = read(write(files | lists | {"JPEGImages/a.jpg": SIZE}))
    assert boxes(dataset) == {"JPEGImages/a.jpg": [CAR, ("bus", 0, 0, 9, 9)]}
    assert (dataset.labels.ignore.tolist(), dataset.column("split").tolist()) == ([False, True], ["val"])


def test_voc_falls_back_on_the_file_name_that_it_gives(write):
    dataset = read(write({"annotations/1.xml": voc(CAR, head="<filename>a.jpg</filename>"), "images/a.jpg": SIZE}))
    assert boxes(dataset) == {"images/a.jpg": [CAR]}


def test_kitti_dont_care_and_calibration_files(write):
    labels = {
        "training/label_2/0.txt": kitti(*CAR) + kitti("DontCare", 0, 0, 5, 5) + kitti("traffic light", 1, 1, 4, 4)
    }
    dataset = read(write(labels | {"training/image_2/0.png": SIZE, "training/calib/0.txt": "P0: " + "1.0e+02 " * 12}))
    assert boxes(dataset) == {"training/image_2/0.png": [CAR, ("DontCare", 0, 0, 5, 5), ("traffic light", 1, 1, 4, 4)]}
    assert (dataset.labels.ignore.tolist(), dataset.problems) == ([False, True, False], [])


@pytest.mark.parametrize(
    ("bbox", "kind", "kept"),
    [
        ([5, 5, 0, 9], "empty box", []),
        ([30, 40, -20, -20], "inverted box", [("car", 10, 20, 30, 40)]),
        ([10, 10, 20, 30], "doubled box", [CAR]),
        ([90, 10, 20, 30], "box partly outside", [("car", 90, 10, 110, 40)]),
        ([200, 10, 20, 30], "malformed label", []),
        ([1, 2, 3], "malformed label", []),
        ([1, float("nan"), 3, 4], "malformed label", []),
        (None, "malformed label", []),
    ],
)
def test_odd_boxes_are_listed(write, bbox, kind, kept):
    dataset = read(write({"labels.json": coco(["a.jpg"], [COCO_CAR, (1, 1, bbox)]), "a.jpg": SIZE}))
    assert (boxes(dataset), problems(dataset)) == ({"a.jpg": [CAR, *kept]}, [kind])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 0.5 0.5", "4 numbers"),
        ("7 .5 .5 .1 .1", "not among"),
        ("0 20 25 20 30", "pixels"),
        ("car .5 .5 .1 .1", "car"),
    ],
)
def test_a_malformed_line_is_skipped_with_its_file_and_cause(write, line, cause):
    dataset = read(write({"data.yaml": NAMES, "labels/a.txt": YOLO_CAR + line, "images/a.jpg": SIZE}))
    (problem,) = dataset.problems
    assert (boxes(dataset), problem.file, problem.skipped) == ({"images/a.jpg": [CAR]}, "labels/a.txt", True)
    assert problem.cause.startswith("line 2") and cause in problem.cause
    assert dataset.column("doubtful").all()


def test_images_that_share_an_id_are_skipped(write):
    labels = coco(["a.jpg", {"id": 1, "file_name": "b.jpg"}], [COCO_CAR])
    dataset = read(write({"labels.json": labels, "a.jpg": SIZE, "b.jpg": SIZE}))
    assert (problems(dataset), dataset.present.any()) == (["repeated id"] * 2, False)


def test_xml_entities_are_not_expanded(write):
    secret = write({"secret.txt": "hidden"}, "outside") / "secret.txt"
    doctype = f'<!DOCTYPE annotation [<!ENTITY e SYSTEM "{secret.as_uri()}">]>'
    dataset = read(write({"a.xml": doctype + voc(("&e;", 1, 1, 9, 9)), "a.jpg": SIZE}))
    assert (dataset.classes, problems(dataset)) == ([], ["malformed label file"])


def test_too_many_boxes_skip_the_image(write):
    lines = "".join(f"0 0.5 0.5 0.2 {0.1 + n / 1e4}\n" for n in range(5001))
    dataset = read(write({"data.yaml": NAMES, "labels/a.txt": lines, "images/a.jpg": SIZE}))
    assert (problems(dataset), dataset.present.any()) == (["too many boxes"], False)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.md": "hello", "a.jpg": SIZE}, "no format that Fairset knows"),
        ({"labels.json": '{"categories": [}'}, "not valid JSON"),
        ({"labels.json": '{"categories": ' + "[" * 100_000}, "not valid JSON"),
        ({"labels.json": {"images": [], "categories": [], "Annotations": []}}, "`Annotations` where COCO has"),
        ({"labels.json": coco(["a.jpg"], [(1, 1, [0.1, 0.1, 0.5, 0.5])]), "a.jpg": SIZE}, "look like shares"),
        ({"data.yaml": "names: [a"}, "not valid YAML"),
        ({"data.yaml": NAMES, "labels/a.txt": YOLO_CAR}, "--images"),
    ],
)
def test_what_cannot_be_read_is_refused_with_a_remedy(write, files, message):
    with pytest.raises(InputError, match=message):
        read(write(files))


def test_a_folder_of_images_with_sidecar_files_is_no_detection_set(write):
    files = {"cat/a.jpg": SIZE, "dog/b.jpg": SIZE, "cat/a.txt": "2 cats on a sofa by night", "dog/b.xml": "<metadata/>"}
    dataset = read_images(Source(write(files)))
    assert (dataset.format, dataset.column("category").tolist()) == ("folder", ["cat", "dog"])


def test_inspect_takes_plain_images_and_says_when_labels_may_lie_unread(write):
    found = fairset.inspect(write({"cat/a.jpg": SIZE, "dog/b.jpg": SIZE, "fox/c.jpg": SIZE}), class_map="fox: dog")
    assert (found["classes"]["dog"], found["problems"]) == ({"boxes": 0, "images": 2}, [])
    (problem,) = fairset.inspect(write({"a.jpg": SIZE, "a.json": {"objects": [{"box": []}]}}, "json"))["problems"]
    assert "--field-map: a.json holds objects [box]" in problem["cause"]
    (problem,) = fairset.inspect(write({"a.jpg": SIZE, "a.txt": "car 1 2 3 4"}, "text"))["problems"]
    assert "a.txt are not YOLO" in problem["cause"]


@pytest.mark.parametrize("change", [("object>", "Object>"), ("object>", "item>")])
def test_voc_boxes_in_another_element_do_not_pass_for_background(write, change):
    dataset = read(write({"a.xml": voc(("car", 1, 1, 9, 9)).replace(*change), "a.jpg": SIZE}))
    assert (problems(dataset), dataset.present.any()) == (["malformed label file"], False)


def test_a_title_or_odd_spaces_in_a_list_of_classes_change_no_class(write):
    dataset = read(write({"classes.txt": "# Classes\n\nfire\xa0truck \n", "a.txt": YOLO_CAR, "a.jpg": SIZE}))
    assert dataset.classes == ["fire truck"]


def test_a_split_that_the_yaml_names_and_the_folder_lacks_is_listed(write):
    dataset = read(write({"labels/a.txt": YOLO_CAR, "data.yaml": NAMES + "val: gone", "images/a.jpg": SIZE}))
    assert problems(dataset) == ["unknown split"]


def test_other_fields_of_an_image_are_kept(write):
    images = [{"file_name": "a.jpg", "batch": 7, "attributes": {"weather": "rain"}, "tags": [1]}, "b.jpg"]
    labels = [(2, 1, [1, 1, 9, 9], {"annotator": "김"}), (2, 1, [2, 2, 9, 9], {"attributes": {"created_by": "Lee"}})]
    dataset = read(write({"labels.json": coco(images, labels), "a.jpg": SIZE, "b.jpg": SIZE}))
    assert {name: column.tolist() for name, column in dataset.fields.items()} == {
        "batch": ["7", None],
        "weather": ["rain", None],
        "annotator": [None, "Lee, 김"],
    }
    dataset = read(write({"a.xml": voc(CAR, head="<owner><name>Kim</name></owner>"), "a.jpg": SIZE}, "voc"))
    assert dataset.fields["owner.name"].tolist() == ["Kim"]
