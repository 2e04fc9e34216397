"""The faults that users of other tools have reported, each in every format that can have it."""

import json
import unicodedata

import pytest
from helpers import boxes, contents, encoded, photo, problems
from PIL import ExifTags, Image
from samples import ALL_FORMATS, BUS, CAR, PICTURE, SIZE, TEXT_FORMATS, WITH_SIZES, load, options, sample

import fairset
from fairset.data.export import edited_copy, write_files
from fairset.data.schema import Edit

CLUTTER = {"images/._a.jpg": b"\0\5", "images/Thumbs.db": b"x", "labels/._a.txt": b"\xff", "README.txt": "Hello"}


def saved(files, change):
    """With `change` made to the text of every label file."""
    texts = {name: content for name, content in files.items() if not isinstance(content, bytes)}
    plain = {n: c if isinstance(c, str) else json.dumps(c, indent=1, ensure_ascii=False) for n, c in texts.items()}
    return files | {name: change(text) for name, text in plain.items()}


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encoded(photo(0, SIZE), exif=exif)


@pytest.fixture
def converted(tmp_path):
    """The labels of a folder, which must come through a conversion as they were read."""

    def labels(folder, format, **more):
        given = load(folder, **options(format), **more)
        fairset.convert(
            folder, to="voc" if format == "coco" else "coco", out=tmp_path / "out", **options(format), **more
        )
        assert list(boxes(load(tmp_path / "out")).values()) == list(boxes(given).values())
        assert fairset.inspect(folder, **options(format), **more)["boxes"] == len(given.labels)
        return list(boxes(given).values()), problems(given)

    return labels


@pytest.mark.parametrize("format", TEXT_FORMATS)
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: f"\n{text}\n\n  \n",
    ],
    ids=["old mac", "windows", "blank rows"],
)
def test_each_format_is_recognised_and_read_however_it_was_saved(write, format, change):
    dataset = load(write(saved(sample(format, [CAR]), change) | CLUTTER), **options(format))
    assert (dataset.format, boxes(dataset), dataset.problems) == (format, {"images/a.jpg": [CAR]}, [])


@pytest.mark.parametrize("format", ["yolo", "voc", "kitti", "bdd", "json", "table", "parquet table"])
def test_an_image_that_no_label_file_names_is_background(write, converted, format):
    folder = write(sample(format, [CAR]) | {"images/b.PNG": SIZE, "plots/loss.png": SIZE})
    assert converted(folder, format) == ([[CAR], []], [])


@pytest.mark.parametrize("format", ["coco", "cvat"])
def test_formats_that_list_background_images_say_which_they_leave_out(write, converted, format):
    assert converted(write(sample(format, [CAR]) | {"images/b.png": SIZE}), format) == ([[CAR]], ["unlisted images"])


@pytest.mark.parametrize("format", [*TEXT_FORMATS, "parquet table"])
def test_images_may_lie_elsewhere(write, converted, format):
    files = sample(format, [CAR])
    images = write({"a.jpg": files.pop("images/a.jpg")}, "photos")
    assert converted(write(files), format, images=images) == ([[CAR]], [])


@pytest.mark.parametrize("format", TEXT_FORMATS)
@pytest.mark.parametrize("encoding", ["cp949", "euc-kr", "utf-16"])
def test_other_encodings_need_the_option_and_the_message_says_so(write, tmp_path, converted, format, encoding):
    car = ("승용차", *CAR[1:])
    folder = write(saved(sample(format, [car, BUS], "도로.jpg"), lambda text: text.encode(encoding)))
    assert converted(folder, format, encoding=encoding) == ([[car, BUS]], [])
    dataset = load(folder, encoding=encoding, **options(format))
    write_files(tmp_path / "edited", *edited_copy(dataset, [Edit(0, 1), Edit(0, None, 0, (1, 1, 9, 9))]))
    edited = load(tmp_path / "edited", encoding=encoding, **options(format))
    assert list(boxes(edited).values()) == [[car, (dataset.classes[0], 1, 1, 9, 9)]]
    if not (encoding == "utf-16" and format in ("voc", "cvat")):  # There, XML's byte-order mark is a declaration.
        with pytest.raises(fairset.InputError, match="--encoding"):
            raise fairset.InputError(load(folder, **options(format)).problems[0].cause)


@pytest.mark.parametrize("format", [*TEXT_FORMATS, "parquet table"])
@pytest.mark.parametrize(
    ("named", "stored"),
    [
        ("a.jpg", "a.JPG"),
        ("a.jpeg", "a.png"),
        ("도로.jpg", unicodedata.normalize("NFD", "도로.jpg")),
        (unicodedata.normalize("NFD", "도로.jpg"), "도로.jpg"),
        ("license_plate_1.jpg", "license_plate_1.jpg"),
    ],
)
def test_a_name_finds_its_file(write, converted, format, named, stored):
    files = sample(format, [CAR], named)
    picture = files.pop(f"images/{named}")
    assert converted(write(files | {f"images/{stored}": picture}), format) == ([[CAR]], [])


@pytest.mark.parametrize("format", ["coco", "bdd", "cvat", "table"])
@pytest.mark.parametrize("folder", ["images\\", "D:\\work\\export\\", "/mnt/vendor/", "https://example.org/set/"])
def test_a_path_from_another_machine_finds_its_file(write, converted, format, folder):
    spelt = json.dumps(folder)[1:-1] if format in ("coco", "bdd") else folder
    files = saved(sample(format, [CAR]), lambda text: text.replace("images/", spelt))
    assert converted(write(files), format) == ([[CAR]], [])


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_one_file_name_in_two_folders(write, converted, format):
    day = {f"train/{name}": content for name, content in sample(format, [CAR]).items()}
    night = {f"val/{name}": content for name, content in sample(format, [BUS]).items()}
    folder = write(day | night | ({"data.yaml": day["train/data.yaml"]} if format == "yolo" else {}))
    assert converted(folder, format) == ([[CAR], [BUS]], [])
    assert load(folder, **options(format)).column("split").tolist() == ["train", "val"]


@pytest.mark.parametrize("format", [*TEXT_FORMATS, "parquet table"])
def test_a_label_whose_image_is_missing_is_listed(write, format):
    gone = {f"test/{name}": content for name, content in sample(format, [BUS], "b.jpg").items() if "jpg" not in name}
    dataset = load(write(sample(format, [CAR]) | gone), **options(format))
    assert (problems(dataset), dataset.present.sum()) == (["missing image"], 1)
    assert boxes(dataset)["images/a.jpg"] == [CAR]


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_odd_boxes_are_listed(write, tmp_path, format):
    odd = [CAR, CAR, ("car", 5, 5, 5, 9), ("bus", 90, 25, 60, 5), ("car", 90, 10, 110, 40)]
    dataset = load(write(sample(format, odd)), **options(format))
    assert list(boxes(dataset).values()) == [[CAR, CAR, BUS, odd[-1]]]
    assert sorted(problems(dataset)) == ["box partly outside", "doubled box", "empty box", "inverted box"]


@pytest.mark.parametrize("format", WITH_SIZES)
@pytest.mark.parametrize(("size", "kind"), [((0, 0), "no size"), ((640, 480), "wrong size")])
def test_the_files_own_size_outranks_the_declared_one(write, converted, tmp_path, format, size, kind):
    assert converted(write(sample(format, [CAR], size=size)), format) == ([[CAR]], [kind])
    assert load(tmp_path / "out").sizes.tolist() == [[100, 50]]


@pytest.mark.parametrize("format", WITH_SIZES)
@pytest.mark.parametrize(("size", "upright"), [((100, 50), (10, 10, 40, 30)), ((50, 100), (10, 10, 30, 40))])
def test_the_declared_size_tells_which_way_up_an_image_was_labelled(write, converted, tmp_path, format, size, upright):
    folder = write(sample(format, [CAR], size=size, picture=turned(6)))
    assert converted(folder, format) == ([[("car", *upright)]], [])
    write_files(tmp_path / "edited", *edited_copy(load(folder, **options(format)), [Edit(0, 0, xyxy=(1, 2, 30, 70))]))
    assert list(boxes(load(tmp_path / "edited", **options(format))).values()) == [[("car", 1, 2, 30, 70)]]


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_a_rotation_that_no_size_settles_is_reported(write, format):
    dataset = load(write(sample(format, [CAR], picture=turned(3))), **options(format))
    assert (problems(dataset), dataset.column("doubtful").all()) == (["unclear rotation"], True)


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_a_truncated_image_is_listed_and_left_out_of_a_conversion(write, tmp_path, format):
    cut = {f"test/{name}": content for name, content in sample(format, [BUS], "b.jpg", picture=PICTURE[:-300]).items()}
    folder, to = write(sample(format, [CAR]) | cut), "voc" if format == "yolo" else "yolo"
    (problem,) = fairset.inspect(folder, **options(format))["problems"]
    assert "b.jpg" in problem["file"] and "truncated" in problem["cause"] and problem["skipped"]
    assert "b.jpg" in "".join(fairset.convert(folder, to=to, out=tmp_path / "out", **options(format)))
    assert list(boxes(load(tmp_path / "out")).values()) == [[CAR]]


def test_an_image_whose_labels_cannot_be_read_does_not_become_background(write, tmp_path):
    folder = write(sample("voc", [CAR]) | {"annotations/b.xml": "<annotation><obj", "images/b.jpg": SIZE})
    assert "b.jpg" in "".join(fairset.convert(folder, to="yolo", out=tmp_path / "out"))
    assert sorted(contents(tmp_path / "out")) == ["data.yaml", "images/a.jpg", "labels/a.txt"]


@pytest.mark.parametrize("name", ["train", "notes"])
def test_an_image_may_have_the_name_of_a_list(write, name):
    line = "0 0.2 0.5 0.2 0.6"
    dataset = load(
        write({"classes.txt": "car", "a.jpg": SIZE, "a.txt": line, f"{name}.jpg": SIZE, f"{name}.txt": line})
    )
    assert boxes(dataset) == {"a.jpg": [CAR], f"{name}.jpg": [CAR]}


def test_annotations_that_share_an_id_are_all_kept(write, tmp_path):
    files = sample("coco", [CAR, BUS])
    files["labels.json"]["annotations"][1]["id"] = 1
    dataset = load(write(files))
    assert (boxes(dataset), problems(dataset)) == ({"images/a.jpg": [CAR, BUS]}, ["repeated id"])
    fairset.convert(tmp_path / "set", to="coco", out=tmp_path / "out")
    assert load(tmp_path / "out").label_ids.to_pylist() == ["1", "2"]


@pytest.mark.parametrize("format", ["coco", "bdd", "cvat", "table"])
@pytest.mark.parametrize("to", ["coco", "yolo", "table", "huggingface"])
def test_no_name_reads_or_writes_outside(write, tmp_path, format, to):
    secret = write({"a.jpg": PICTURE}, "outside") / "a.jpg"
    for n, folder in enumerate(("../outside/", f"{secret.parent}/", "../../")):
        files = saved(sample(format, [CAR]), lambda text, folder=folder: text.replace("images/", folder))
        del files["images/a.jpg"]
        given, out = write(files, f"set{n}"), tmp_path / f"deep/er/out{n}"
        before = set(contents(tmp_path))
        assert not load(given).present.any()
        fairset.convert(given, to=to, out=out)
        assert all(name.startswith(f"deep/er/out{n}/") for name in set(contents(tmp_path)) - before)
        assert not any(PICTURE in path.read_bytes() for path in out.rglob("*") if path.is_file())
