import json

import pyarrow as pa
import pytest
from helpers import boxes, problems
from samples import ALL_FORMATS, BUS, CAR, EXAMPLES, PICTURE, SIZE, load, options, parquet, sample

import fairset
from fairset.data.export import edited_copy, write_files
from fairset.data.predictions import read_predictions
from fairset.data.schema import Edit
from fairset.jobs.settings.reading import ReadSettings

VAN, MAN = ("van", 40, 30, 50, 45), ("man", 1, 1, 5, 9)
MAPPING = {"Van": "bus", "car": "ignore", "man": "사람"}
MAPPED = [BUS, ("bus", *VAN[1:]), ("사람", *MAN[1:])]


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_classes_are_merged_renamed_and_ignored_in_all_that_is_written(write, tmp_path, format):
    folder = write(sample(format, [CAR, BUS, VAN, MAN]))
    dataset = load(folder, class_map=MAPPING, **options(format))
    assert (list(boxes(dataset).values()), dataset.classes, dataset.problems) == ([MAPPED], ["bus", "사람"], [])
    lost = fairset.convert(folder, to=dataset.format, out=tmp_path / "same", class_map=MAPPING, **options(format))
    same = load(tmp_path / "same", **options(format))
    assert (list(boxes(same).values()), same.classes, same.problems) == ([MAPPED], ["bus", "사람"], [])
    assert lost == ["1 labels of the classes that --class-map ignores"]
    write_files(tmp_path / "edited", *edited_copy(dataset, [Edit(0, 1, label=1), Edit(0, 2, xyxy=CAR[1:])]))
    assert list(boxes(load(tmp_path / "edited", **options(format))).values()) == [
        [("사람", *BUS[1:]), ("bus", *CAR[1:]), MAPPED[2]]
    ]


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "0 .2 .5 .2 .6\n1 .75 .3 .3 .4", "a.jpg": SIZE},
        {
            "a.parquet": parquet(
                pa.table({"image": ["a.jpg"] * 2, "label": [0, 1], "bbox": [[10, 10, 20, 30], [60, 5, 30, 20]]})
            ),
            "a.jpg": SIZE,
        },
        {
            "a.parquet": parquet(
                pa.table(
                    {"image": [PICTURE], "objects": [{"label": [0, 1], "bbox": [[10, 10, 20, 30], [60, 5, 30, 20]]}]}
                )
            )
        },
    ],
    ids=["yolo", "table", "huggingface"],
)
def test_numbered_classes_get_names(write, tmp_path, files):
    write_files(tmp_path / "out", *edited_copy(load(write(files), class_map="0: car")))
    assert list(boxes(load(tmp_path / "out")).values()) == [[CAR, ("1", *BUS[1:])]]


def test_yolo_files_without_an_image_are_renumbered_too(write, tmp_path):
    folder = write(sample("yolo", [CAR, BUS]) | {"labels/gone.txt": "0 .5 .5 .1 .1\n1 .4 .4 .1 .1\n"})
    fairset.convert(folder, to="yolo", out=tmp_path / "out", class_map="car: ignore")
    assert (tmp_path / "out/labels/gone.txt").read_text() == "0 .4 .4 .1 .1\n"


@pytest.mark.parametrize("ids", [(0, 1, 2, 3), (None, 0, 0, 1)], ids=["the input's", "the mapped"])
def test_predictions_may_number_either_list_of_classes(write, ids):
    files = sample("yolo", [CAR, BUS, VAN, MAN])
    rows = zip(ids, files["labels/a.txt"].splitlines(), strict=True)
    predicted = write({"a.txt": "".join(f"{id}{line[1:]} 0.9\n" for id, line in rows if id is not None)}, "predicted")
    found, unused = read_predictions(load(write(files), class_map=MAPPING), predicted, 0)
    assert (found.label.tolist(), unused) == ([0, 0, 1], [])


def test_a_name_that_fits_no_class_is_listed_with_those_that_there_are(write):
    dataset = load(write(sample("coco", [CAR])), class_map="cra: vehicle")
    assert (problems(dataset), dataset.problems[0].cause) == (
        ["unknown class"],
        "no class is called cra; there are car, bus",
    )


def test_a_mapping_is_kept_by_its_content_however_it_was_given(write):
    file = write({"classes.yaml": "\ufeff# Ours\r\ncar: [van, no]\r\n\r\n7:\r\n"}) / "classes.yaml"
    for given in (
        file,
        str(file),
        "van: car, no: car, 7:",
        '{"car": ["van", "no"], "ignore": [7]}',
        {"car": ["van", "no"], 7: None},
    ):
        stored = json.loads(ReadSettings.checked(dataset=".", class_map=given).model_dump_json())
        assert (
            stored["class_map"]
            == ReadSettings.checked(**stored).source().class_map
            == {"van": "car", "no": "car", "7": None}
        )
    example = ReadSettings.checked(dataset=".", class_map=EXAMPLES / "vehicle_classes.yaml").source().class_map
    assert (example["trailer"], example["pedestrian"], example["train"]) == ("vehicle", "person", None)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"class_map": "van: car, van: bus"}, "van is mapped to two"),
        ({"class_map": "gone.yaml"}, "gone.yaml can't be read"),
        ({"class_map": "van: {a: b}"}, "a name or a list"),
        ({"class_map": "van: [car"}, "not valid YAML"),
        ({"field_map": "boxes: b"}, "boxes is not one of image, "),
        ({"field_map": "box_format: coco"}, "one of xyxy, xywh, cxcywh"),
    ],
)
def test_a_faulty_mapping_is_refused(given, message):
    with pytest.raises(fairset.InputError, match=message):
        ReadSettings.checked(dataset=".", **given)
