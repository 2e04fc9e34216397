"""Input past a stated limit is refused with its cause, by a process that has little memory."""

import json
import os
import struct
import subprocess
import sys
import zlib

import pyarrow as pa
import pytest
from helpers import coco, voc
from samples import CAR, PICTURE, parquet, sample

from fairset.data.parquet import MAX_ROWS

CAPPED = """
import json, pathlib, resource, sys
import fairset, fairset.data.export, pandas
resource.setrlimit(resource.RLIMIT_DATA, (cap := int(sys.argv[2]) << 20, cap))
said = {}
for folder in pathlib.Path(sys.argv[1]).iterdir():
    try:
        said[folder.name] = [problem["cause"] for problem in fairset.inspect(folder)["problems"]]
        fairset.convert(folder, to="coco", out=f"{sys.argv[1]}-out/{folder.name}")
    except fairset.InputError as error:
        said.setdefault(folder.name, []).append(str(error))
print(json.dumps(said))
"""
CAP_MIB = 2048
LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))


def blank_png(side):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header, rows = struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0), bytes(side * (side // 8 + 1))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 1)) + chunk(b"IEND", b"")


def nested(depth):
    return json.dumps(coco(["a.jpg"], []))[:-1] + f', "info": {"[" * depth}{"]" * depth}}}'


def with_voc(content):
    return sample("voc", [CAR]) | {"annotations/b.xml": content, "images/b.jpg": PICTURE}


# A pair stands for a sparse file: how it starts, and its size.
CASES = {
    "pixels": (lambda: sample("yolo", [CAR], "a.png", picture=blank_png(14_000)), "exceeds limit of 178956970 pixels"),
    "image file": (lambda: sample("yolo", [CAR], picture=(PICTURE, 2 << 30)), "limit of 1 GiB"),
    "label file": (lambda: {"labels.json": (b'{"categories": [', 3 << 30)}, "limit of 2,048 MiB"),
    "table": (lambda: {"labels.csv": (b"file,class,x1,y1,x2,y2\n", 3 << 30)}, "limit of 2,048 MiB"),
    "file of one image": (lambda: with_voc((b"<annotation>", 3 << 30)), "limit of 32 MiB"),
    "yaml file": (lambda: {"data.yaml": (b"names: [a]", 3 << 30)}, "limit of 1 MiB"),
    "boxes in coco": (lambda: sample("coco", [CAR] * 5001), "5001 boxes, above the limit of 5000"),
    "boxes in yolo": (lambda: sample("yolo", []) | {"labels/a.txt": "0 0 0 1 1\n" * 10**6}, "above the limit of 5000"),
    "rows": (lambda: {"a.parquet": parquet(pa.table({"a": pa.nulls(MAX_ROWS + 1)}), None)}, "20,000,000 rows"),
    "json nesting": (lambda: {"labels.json": nested(10**6), "a.jpg": PICTURE}, "nested too deeply"),
    "yaml nesting": (lambda: {"data.yaml": "names: " + "[" * 10**5}, "nested too deeply"),
    "xml nesting": (lambda: with_voc(voc(head="<a>" * 10**5 + "</a>" * 10**5)), "depth"),
    "folder nesting": (lambda: {"a/" * 110 + "a.jpg": PICTURE}, "deeper than the limit of 100"),
    "entities": (lambda: with_voc(f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]>' + voc(("&e9;", 1, 1, 9, 9))), "entit"),
    "aliases": (lambda: {"data.yaml": f"a0: &a0 x\n{ALIASES}names: *a12\ntrain: *a12"}, "list of class names"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="The memory cap is Linux's.")
def test_each_limit_is_named_and_a_100_megapixel_image_is_within_them(write, tmp_path):
    write(sample("yolo", [CAR], "a.png", picture=blank_png(10_000) + b"not its end"), "sets/within")
    for case, (make, _) in CASES.items():
        files = make()
        sparse = {name: content for name, content in files.items() if isinstance(content, tuple)}
        folder = write(files | {name: start for name, (start, _) in sparse.items()}, f"sets/{case}")
        for name, (_, size) in sparse.items():
            os.truncate(folder / name, size)
    line, threads = [sys.executable, "-c", CAPPED, tmp_path / "sets", str(CAP_MIB)], {"OMP_NUM_THREADS": "1"}
    said = json.loads(subprocess.run(line, stdout=subprocess.PIPE, env=os.environ | threads, timeout=120).stdout)
    assert said.pop("within") == []
    assert {case: said[case] for case, (_, cause) in CASES.items() if cause not in " ".join(said[case])} == {}
