"""BDD100K, CVAT, AI Hub, tables and Hugging Face, as their makers lay them out."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import boxes, coco, problems, voc
from lxml import etree
from samples import BUS, CAR, EXAMPLES, PICTURE, SIZE, bdd_label, cvat, cvat_box, huggingface, load, parquet

import fairset
from fairset.data.collections import image_bytes, read_images
from fairset.data.export import edited_copy, write_files
from fairset.data.schema import Edit
from fairset.data.source import Source


def fields(dataset):
    return {name: column.tolist() for name, column in dataset.fields.items()}


def edited(dataset, out, edits, dropped=(), **options):
    write_files(out, *edited_copy(dataset, edits, dropped))
    return load(out, **options)


@pytest.fixture
def bdd100k(write):
    lane = {"id": "1", "category": "lane", "poly2d": [{"vertices": [[1, 2], [3, 4]]}]}
    labels = [lane, bdd_label(*CAR), bdd_label(*BUS, attributes={"crowd": True})]
    train = [{"name": "a.jpg", "attributes": {"weather": "rainy"}, "labels": labels}, {"name": "b.jpg"}]
    return write(
        {
            "labels/det_20/det_train.json": train,
            "labels/det_20/det_val.json": [
                {"name": "a.jpg", "labels": [bdd_label(*BUS)]},
                {"name": "d.jpg", "labels": None},
            ],
            "labels/lane/lane_train.json": [{"name": "a.jpg", "labels": [lane]}],
        }
        | {f"images/100k/{name}.jpg": SIZE for name in ("train/a", "train/b", "train/c", "val/a", "val/d", "test/e")}
    )


def test_bdd100k_with_frames_that_have_no_labels_or_no_entry(bdd100k):
    dataset = load(bdd100k)
    assert (dataset.format, dataset.problems) == ("bdd", [])
    assert boxes(dataset) == {
        "images/100k/train/a.jpg": [CAR, BUS],
        "b.jpg": [],
        "images/100k/val/a.jpg": [BUS],
        "d.jpg": [],
        "c.jpg": [],
    }
    assert dataset.column("split").tolist() == ["train", "train", "val", "val", "train"]
    assert (dataset.labels.ignore.tolist(), fields(dataset)["weather"][:2]) == ([False, True, False], ["rainy", None])
    for images in ("images", "images/100k", "images/100k/val"):
        alone = load(bdd100k / "labels/det_20/det_val.json", images=bdd100k / images)
        assert (boxes(alone), alone.problems) == ({"a.jpg": [BUS], "d.jpg": []}, [])


def test_bdd100k_takes_labels_for_frames_that_it_lacked(bdd100k, tmp_path):
    edits = [Edit(0, 1), Edit(1, None, 1, CAR[1:]), Edit(4, None, 0, BUS[1:])]
    found = boxes(edited(load(bdd100k), tmp_path / "out", edits))
    assert (found["images/100k/train/a.jpg"], found["b.jpg"], found["c.jpg"]) == ([BUS], [CAR], [BUS])
    assert (
        json.loads((tmp_path / "out/labels/det_20/det_train.json").read_bytes())[0]["labels"][0]["category"] == "lane"
    )


def test_scalabel_videos_with_a_config(write):
    frames = [{"name": "1.jpg", "videoName": v, "labels": [bdd_label(*label)]} for v, label in (("x", CAR), ("y", BUS))]
    content = {"config": {"categories": [{"name": "car"}], "imageSize": {"width": 100, "height": 50}}, "frames": frames}
    dataset = load(write({"export.json": content, "images/x/1.jpg": SIZE, "images/y/1.jpg": SIZE}))
    assert boxes(dataset) == {"images/x/1.jpg": [CAR], "images/y/1.jpg": [BUS]}
    assert (fields(dataset), dataset.problems) == ({"videoName": ["x", "y"]}, [])


def test_bdd100k_with_a_file_for_each_image(write, tmp_path):
    files = {f"images/train/{name}.jpg": SIZE for name in "abc"}
    for name, label in (("a", CAR), ("b", BUS)):
        frames = [{"timestamp": 10000, "objects": [bdd_label(*label)]}]
        files[f"labels/train/{name}.json"] = {"name": name, "frames": frames, "attributes": {"scene": "city"}}
    dataset = load(write(files))
    assert (boxes(dataset), fields(dataset)["scene"]) == ({"a": [CAR], "b": [BUS], "c.jpg": []}, ["city", "city", None])
    after = edited(dataset, tmp_path / "out", [Edit(0, 0, label=0), Edit(2, None, 1, CAR[1:])], [1])
    assert (boxes(after), after.problems) == ({"a": [("bus", *CAR[1:])], "c": [CAR]}, [])


def test_images_of_another_splits_table_are_not_taken_for_background(write):
    header = "image,label,x1,y1,x2,y2\n"
    files = {"train.csv": header + "a.jpg,car,10,10,30,40", "test.csv": header + "b.jpg,bus,60,5,90,25"}
    folder = write(files | {f"images/{name}.jpg": SIZE for name in "abc"})
    assert (boxes(load(folder / "train.csv")), problems(load(folder / "train.csv"))) == (
        {"a.jpg": [CAR]},
        ["unlisted images"],
    )
    assert load(folder).column("split").tolist() == ["test", "train", None]


def test_cvat_project_with_every_shape(write, tmp_path):
    def task(id, name, user):
        segments = "".join(f"<segment><id>{id}{n}</id><start>{n}</start><stop>{n}</stop></segment>" for n in (0, 1))
        assignee = f"<assignee><username>{user}</username></assignee>"
        return f"<task><id>{id}</id><name>{name}</name><segments>{segments}</segments>{assignee}</task>"

    shapes = [
        cvat_box(*CAR, inner='<attribute name="parked">true</attribute>'),
        '<polyline label="lane" points="1,1;5,5"/>',
        '<polygon label="bus" points="60,5;90,5;70.5,25"/>',
        '<mask label="car" rle="1, 599" left="10" top="9" width="20" height="30"/>',
        '<ellipse label="car" cx="50" cy="25" rx="10" ry="5"/>',
        cvat_box("car", 40, 20, 60, 30, 'rotation="90"'),
    ]
    body = f'<image id="0" name="a.jpg" subset="Train" task_id="1" width="100" height="50">{"".join(shapes)}</image>'
    body += '<image id="1" name="a.jpg" subset="Validation" task_id="2" width="100" height="50"/>'
    meta = f"<project><tasks>{task(1, 'day', 'kim')}{task(2, 'night', 'lee')}</tasks></project>"
    dataset = load(
        write({"annotations.xml": cvat(body, meta), "images/Train/a.jpg": SIZE, "images/Validation/a.jpg": SIZE})
    )
    assert boxes(dataset) == {
        "images/Train/a.jpg": [CAR, BUS, ("car", 10, 9, 30, 39), ("car", 40, 20, 60, 30), ("car", 45, 15, 55, 35)],
        "images/Validation/a.jpg": [],
    }
    assert (dataset.column("split").tolist(), dataset.labels.outlined.sum(), dataset.problems) == (
        ["train", "val"],
        4,
        [],
    )
    assert fields(dataset) == {"task": ["day", "night"], "job": ["10", "20"], "annotator": ["kim", "lee"]}
    edited(dataset, tmp_path / "out", [Edit(0, 0, label=1)])
    relabelled = etree.fromstring(cvat(body.replace('"car"', '"bus"', 1), meta))
    assert (tmp_path / "out/annotations.xml").read_bytes() == etree.tostring(relabelled)


def test_cvat_tracks_are_edited_frame_by_frame(write, tmp_path):
    shapes = "".join(cvat_box("", *CAR[1:], f'frame="{n}" outside="{int(n == 4)}" keyframe="0"') for n in range(5))
    files = {"annotations.xml": cvat(f'<track id="0" label="car">{shapes}</track>'.replace('label="" ', ""))}
    dataset = load(write(files | {f"images/frame_{n:06d}.PNG": SIZE for n in range(6)}))
    assert (list(boxes(dataset).values()), dataset.problems) == ([[CAR]] * 4 + [[], []], [])
    edits = [Edit(1, 1, 1, BUS[1:]), Edit(2, 2), Edit(5, None, 1, BUS[1:])]
    after = edited(dataset, tmp_path / "out", edits, [3])
    assert ([own for _, own in sorted(boxes(after).items())], after.problems) == ([[CAR], [BUS], [], [], [BUS]], [])


def test_voc_as_cvat_and_roboflow_export_it(write):
    files = {"Annotations/a.xml": voc(CAR), "JPEGImages/a.jpg": SIZE, "SegmentationClass/a.png": SIZE}
    dataset = load(write(files | {"ImageSets/Main/Validation.txt": "a\n", "labelmap.txt": "car:1,2,3::\n"}, "cvat"))
    assert (boxes(dataset), dataset.column("split").tolist()) == ({"JPEGImages/a.jpg": [CAR]}, ["val"])
    dataset = load(write({"valid/a.rf.1.xml": voc(CAR), "valid/a.rf.1.jpg": SIZE, "README.roboflow.txt": "x"}))
    assert (boxes(dataset), dataset.column("split").tolist()) == ({"valid/a.rf.1.jpg": [CAR]}, ["val"])


def test_results_beside_a_coco_file_are_not_taken_for_labels(write):
    results = [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5], "score": 0.5}]
    files = {"labels.json": coco(["a.jpg"], [(1, 1, [10, 10, 20, 30])]), "results.json": results, "a.jpg": SIZE}
    assert boxes(load(write(files))) == {"a.jpg": [CAR]}


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("1.Training/[라벨]c_{}", "1.Training/[원천]c_{}"),
        ("Training/02.라벨링데이터/TL_{}", "Training/01.원천데이터/TS_{}"),
    ],
)
def test_ai_hub_folders_and_the_traffic_light_example(write, tmp_path, labels, images):
    files = {}
    for place, (name, *box) in (("day", CAR), ("night", BUS)):
        objects = [{"class": name, "box": box, "type": "경고"}, {"class": "lane", "line": [1, 2]}]
        files[f"{labels.format(place)}/1.json"] = {
            "image": {"filename": "1.jpg", "imsize": SIZE},
            "annotation": objects,
        }
        files[f"{images.format(place)}/1.jpg"] = SIZE
    folder, mapping = write(files), EXAMPLES / "aihub_traffic_lights.yaml"
    dataset = load(folder, field_map=mapping)
    assert (list(boxes(dataset).values()), set(dataset.column("split")), dataset.problems) == (
        [[CAR], [BUS]],
        {"train"},
        [],
    )
    edited(dataset, tmp_path / "out", [Edit(0, 0, xyxy=(1, 2, 3, 4))], field_map=mapping)
    file = f"{labels.format('day')}/1.json"
    assert json.loads((tmp_path / "out" / file).read_bytes())["annotation"] == [
        {"class": "car", "box": [1, 2, 3, 4], "type": "경고"},
        {"class": "lane", "line": [1, 2]},
    ]
    with pytest.raises(
        fairset.InputError, match=r"needs a --field-map.*image/filename.*annotation \[class, box, type\]"
    ):
        load(folder)
    with pytest.raises(fairset.InputError, match="--field-map does not fit"):
        load(folder, field_map=EXAMPLES / "aihub_road_facilities.yaml")


def test_the_road_facilities_example_with_names_for_its_classes(write):
    image = {"id": 7, "file_name": "a.jpg", "width": 100, "height": 50, "weather": "sunny"}
    objects = [{"id": 5, "image_id": 7, "category_id": 3, "bbox": [10, 10, 20, 30]}]
    folder = write({"json/0001.json": {"image": image, "annotations": objects}, "jpg/a.jpg": SIZE})
    dataset = load(folder, field_map=EXAMPLES / "aihub_road_facilities.yaml", class_map="3: car")
    assert (boxes(dataset), fields(dataset)["image.weather"]) == ({"jpg/a.jpg": [CAR]}, ["sunny"])


@pytest.mark.parametrize(
    ("box", "mapping"),
    [
        ({"at": [[10, 10], [30, 40]]}, {"box": "at", "box_format": "xyxy"}),
        ({"at": "10, 10, 20, 30"}, {"box": "at", "box_format": "xywh"}),
        (
            {"at": {"x": "20", "y": 25, "w": 20, "h": 30}},
            {"box": ["at/x", "at/y", "at/w", "at/h"], "box_format": "cxcywh"},
        ),
        ({"at": [0.1, 0.2, 0.3, 0.8]}, {"box": "at", "box_format": "xyxy"}),
    ],
)
def test_a_mapping_reads_and_writes_any_spelling_of_a_box(write, tmp_path, box, mapping):
    mapping = mapping | {"objects": "Data_Info/things", "class": "kind", "size": "Resolution"}
    document = {"Resolution": "100, 50", "Data_Info.": {"things": [{"kind": "car"} | box]}}
    dataset = load(write({"a.json": document, "a.jpg": SIZE, "b.jpg": SIZE}), field_map=mapping)
    assert (boxes(dataset), dataset.problems) == ({"a.jpg": [CAR], "b.jpg": []}, [])
    after = edited(dataset, tmp_path / "out", [Edit(0, 0, xyxy=BUS[1:]), Edit(1, None, 0, CAR[1:])], field_map=mapping)
    assert boxes(after) == {"a.jpg": [("car", *BUS[1:])], "b.jpg": [CAR]}


@pytest.mark.parametrize(
    "text",
    [
        "Labels, March\n\nFile Name;Class;X Min;Y Min;X Max;Y Max\n;;;;;\na.jpg;car;10,0;10;30,00;40\n",
        "sep=;\nimage;label;left;top;width;height\r\na.jpg; car ;10;10;20;30",
        ",image_path\tcategory\tx_center\ty_center\tw\th\n0,a.jpg\tcar\t.2\t.5\t.2\t.6\n".replace(",", "\t"),
        "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,car,0.1,0.3,0.2,0.8,0\n",
        'image_id,width,height,label,bbox\na,100,50,car,"[10.0, 10.0, 20.0, 30.0]"\n',
        "image,class,x,y,width,height\na.jpg,car,10,10,20,30\nimage,class,x,y,width,height\n",
        "a.jpg,10,10,30,40,car\n",
    ],
    ids=["european", "excel", "pandas", "open images", "kaggle", "joined", "retinanet"],
)
def test_tables_as_people_have_them(write, tmp_path, text):
    dataset = load(write({"boxes.csv": text, "a.jpg": SIZE, "b.jpg": SIZE}))
    assert list(boxes(dataset).values()) == [[CAR], []]
    assert set(problems(dataset)) <= {"unclear box format"}
    after = edited(dataset, tmp_path / "out", [Edit(1, None, 0, BUS[1:])])
    assert list(boxes(after).values()) == [[CAR], [("car", *BUS[1:])]]
    assert (tmp_path / "out/boxes.csv").read_bytes().decode().startswith(text)


def test_a_tables_other_columns_describe_images_or_boxes(write, tmp_path):
    text = "img,what,l,t,r,b,set,camera,colour,Annotator\n"
    text += (
        "a.jpg,car,10,10,30,40,Valid,front,red,kim\na.jpg,bus,60,5,90,25,Valid,front,blue,lee\nb.jpg,,,,,,test,rear,,\n"
    )
    folder = write({"boxes.csv": text, "a.jpg": SIZE, "b.jpg": SIZE})
    mapping = "class: what, box: [l, t, r, b], box_format: xyxy"
    dataset = load(folder, field_map=mapping)
    assert (boxes(dataset), dataset.column("split").tolist()) == ({"a.jpg": [CAR, BUS], "b.jpg": []}, ["val", "test"])
    assert fields(dataset) == {"annotator": ["kim, lee", None], "camera": ["front", "rear"]}
    edited(dataset, tmp_path / "out", [Edit(0, 0), Edit(0, 1), Edit(1, None, 0, BUS[1:])], field_map=mapping)
    assert (tmp_path / "out/boxes.csv").read_text().splitlines()[1:] == [
        "b.jpg,bus,60,5,90,25,test,rear,,",
        "a.jpg,,,,,,Valid,front,,",
    ]
    with pytest.raises(fairset.InputError, match=r"img,what,l,t,r,b.*--field-map"):
        load(folder)
    with pytest.raises(fairset.InputError, match="no column of classes"):
        load(folder, field_map="box: [l, t, r, b]")


@pytest.mark.parametrize(
    ("cells", "cause"), [('"1,010",5,9,9', "decimals or thousands"), ("1,5,5,9,9", "7 cells"), ("x,5,9,9", "'x'")]
)
def test_a_row_that_could_be_misread_is_skipped_with_its_cause(write, cells, cause):
    dataset = load(write({"boxes.csv": f"image,label,x1,y1,x2,y2\na.jpg,car,{cells}\n", "a.jpg": SIZE}))
    (problem,) = dataset.problems
    assert (len(dataset.labels), problem.cause[:5], cause in problem.cause) == (0, "row 2", True)


def test_no_spreadsheet_takes_a_class_for_a_formula(write, tmp_path):
    folder = write({"labels.json": coco(["a.jpg"], [(1, 1, [10, 10, 20, 30])], ["=1+1"]), "a.jpg": SIZE})
    fairset.convert(folder, to="table", out=tmp_path / "out")
    assert ",'=1+1," in (tmp_path / "out/labels.csv").read_text()
    assert load(tmp_path / "out").classes == ["=1+1"]


OBJECTS = {
    "lists by key": {
        "objects": {"id": [7, 8], "bbox": [[10, 10, 20, 30], [60, 5, 30, 20]], "category": [0, 1], "area": [600, 600]}
    },
    "corners": {"objects": {"bbox": [[10, 10, 30, 40], [60, 5, 90, 25]], "category": [0, 1], "area": [600, 600]}},
    "a list of objects": {
        "objects": [{"bbox": [10.0, 10, 20, 30], "label": "car"}, {"bbox": [60.0, 5, 30, 20], "label": "bus"}]
    },
    "columns": {"boxes": [[10.0, 10, 30, 40], [60.0, 5, 90, 25]], "labels": ["car", "bus"]},
}


@pytest.mark.parametrize("layout", OBJECTS)
def test_hugging_face_parquet(write, tmp_path, layout):
    row = {"image": {"bytes": PICTURE, "path": None}, "city": "Seoul"} | OBJECTS[layout]
    rows = [row, row | dict.fromkeys(OBJECTS[layout]), row, row]
    content = huggingface(rows) if layout in ("lists by key", "corners") else parquet(pa.Table.from_pylist(rows))
    card = "---\ndataset_info:\n  splits:\n  - num_examples: 4\nlicense: mit\n---\nText\n"
    folder = write({"data/validation-00000-of-00001.parquet": content, "README.md": card})
    dataset = read_images(Source(folder))
    assert (dataset.format, list(boxes(dataset).values()), dataset.problems) == (
        "huggingface",
        [[CAR, BUS], [], [CAR, BUS], [CAR, BUS]],
        [],
    )
    assert (set(dataset.column("split")), fields(dataset)) == ({"val"}, {"city": ["Seoul"] * 4})
    assert image_bytes(dataset.column("path")[3], 3) == PICTURE
    bus = dataset.classes.index("bus")
    after = edited(
        dataset, tmp_path / "out", [Edit(0, 0), Edit(1, None, bus, BUS[1:]), Edit(3, 0, bus, (1, 2, 9, 8))], [2]
    )
    assert list(boxes(after).values()) == [[BUS], [BUS], [("bus", 1, 2, 9, 8), BUS]]
    assert pq.read_schema(after.column("path")[0]).types == pq.read_schema(dataset.column("path")[0]).types
    assert (tmp_path / "out/README.md").read_text() == "---\nlicense: mit\n---\nText\n"
    fairset.convert(folder, to="yolo", out=tmp_path / "yolo")
    assert (tmp_path / "yolo/val/images/validation-00000-of-00001-3.jpg").read_bytes() == PICTURE


def test_boxes_that_do_not_show_their_format_are_not_guessed_in_silence(write):
    def folder(box):
        rows = [{"image": {"bytes": PICTURE, "path": None}, "objects": {"bbox": [box], "category": [0]}}]
        return write({"a.parquet": huggingface(rows)})

    dataset = load(folder([10, 10, 20, 30]))
    assert (list(boxes(dataset).values()), problems(dataset)) == ([[CAR]], ["unclear box format"])
    with pytest.raises(fairset.InputError, match="box_format"):
        load(folder([0.2, 0.3, 0.3, 0.4]))
