from collections import Counter

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from helpers import boxes, coco, contents, encoded, photo, read

import fairset
from fairset.data.access import stamps
from fairset.data.collections import image_bytes, read_images
from fairset.data.export import edited_copy, write_files
from fairset.data.images import UnreadableImage, decode, probe, read_bytes
from fairset.data.predictions import read_predictions
from fairset.data.schema import Edit
from fairset.data.selection import write_selection
from fairset.data.source import Source
from fairset.data.storage import location

NAMES = [f"도로 #{n}.jpg" for n in range(20)]
LABELS = coco(NAMES, [(n + 1, n % 2 + 1, [10, 10, 20, 30]) for n in range(20)])
IMAGES = dict.fromkeys((f"images/{name}" for name in NAMES), (100, 50))


@pytest.fixture
def upload():
    def put(folder):
        for name in contents(folder):
            location(f"memory://bucket/{folder.name}/{name}").write_bytes((folder / name).read_bytes())
        return location(f"memory://bucket/{folder.name}")

    yield put
    fsspec.filesystem("memory").rm("/bucket", recursive=True)


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "kitti"])
def test_a_uri_reads_and_writes_as_a_folder_does(write, upload, tmp_path, format):
    given = upload(write({"labels.json": LABELS, "images/._a.jpg": b"x"} | IMAGES))
    fairset.convert(given, to=format, out="memory://bucket/remote")
    fairset.convert(tmp_path / "set", to=format, out=tmp_path / "local")
    remote, local = read(location("memory://bucket/remote")), read(tmp_path / "local")
    assert (boxes(remote), remote.problems, len(remote.labels)) == (boxes(local), [], 20)
    assert fairset.inspect("memory://bucket/remote") == fairset.inspect(tmp_path / "local")
    for dataset, out in ((remote, "a"), (local, "b")):
        write_files(tmp_path / out, *edited_copy(dataset, [Edit(0, 0, label=1)], [3]), link=True)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    with pytest.raises(fairset.InputError, match="never written to"):
        fairset.convert(given, to=format, out="memory://bucket/set/inside")


@pytest.mark.parametrize("named", ["", "annotations/instances_train.json"])
def test_one_listing_finds_all_images(write, upload, monkeypatch, named):
    root, calls = upload(write({"annotations/instances_train.json": LABELS} | IMAGES)), Counter()
    for method in ("find", "isfile"):
        real = getattr(MemoryFileSystem, method)
        monkeypatch.setattr(
            MemoryFileSystem, method, lambda *a, real=real, name=method, **k: calls.update([name]) or real(*a, **k)
        )
    dataset = read(root / named)
    assert dataset.column("path")[0] == f"memory://bucket/set/images/{NAMES[0]}" and dataset.present.all()
    assert calls["find"] == 1 and calls["isfile"] < len(NAMES)


def test_images_and_predictions_by_uri(write, upload):
    large = {f"a.{format}": encoded(photo(0, (640, 480)), format) for format in ("png", "tiff", "webp")}
    root = upload(write(large | {"labels.json": LABELS, "found/도로 #1.txt": "1 .5 .5 .2 .2 .9"} | IMAGES))
    for name, content in large.items():
        uri = f"{root}/{name}"
        assert (read_bytes(uri), probe(uri), decode(uri).size) == (content, (640, 480, 1), (640, 480))
    with pytest.raises(UnreadableImage, match="No such file"):
        probe(f"{root}/gone.jpg")
    found, _ = read_predictions(read(root), root / "found", 0)
    assert (found.image.tolist(), found.xyxy.tolist()) == ([1], [[40, 20, 60, 30]])


def test_parquet_by_uri(write, upload, tmp_path):
    images = [encoded(photo(seed, (32, 32))) for seed in range(5)]
    table = pa.table({"image": [{"bytes": content, "path": None} for content in images], "label": list("aabba")})
    pq.write_table(table, write({"README.md": "x"}) / "train.parquet", row_group_size=2)
    dataset = read_images(Source(upload(tmp_path / "set")))
    assert [image_bytes(path, n) for n, path in enumerate(dataset.column("path"))] == images
    write_selection(dataset, np.arange(5) > 1, location("memory://bucket/out"), link=False)
    assert read_images(Source(location("memory://bucket/out"))).column("category").tolist() == list("bba")


def test_a_stamp_changes_with_its_file_alone(write, upload):
    folder = write({"a.txt": "a", "more/b.txt": "b"})
    for root in (upload(folder), folder):
        before = stamps([root / "a.txt", str(root / "more/b.txt")])
        (root / "a.txt").write_text("longer")
        after = stamps([root / "a.txt", root / "more/b.txt"])
        assert (after[0] != before[0], after[1] == before[1]) == (True, True)
