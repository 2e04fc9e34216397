"""Loads a million COCO boxes with Fairset and with pycocotools, each in a process of its own."""

import compileall
import importlib.util
import io
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
from measure import FAIRSET, options, ratio, report
from PIL import Image

LOAD = """
import pathlib, sys
from fairset.data.formats import read_dataset
from fairset.data.source import Source
read_dataset(Source(pathlib.Path(sys.argv[1])))
"""
LOADERS = {
    "pycocotools": [sys.executable, "-c", "import sys; from pycocotools.coco import COCO; COCO(sys.argv[1])"],
    "fairset": [sys.executable, "-c", LOAD],
    "fairset inspect": [*FAIRSET, "inspect"],
}
# The points in a box's polygon, of which COCO train has about 24, and whether the image files are there.
CASES = {
    "boxes": (0, False),
    "boxes and images": (0, True),
    "boxes with polygons, and images": (24, True),
}
BOXES_PER_IMAGE = 8
LINKS_TO_A_FILE = 10_000


def write_set(folder: Path, boxes: int, points: int, with_images: bool) -> Path:
    rng, count = np.random.default_rng(0), boxes // BOXES_PER_IMAGE
    (folder / "images").mkdir(parents=True)
    images = [{"id": id, "file_name": f"{id:012d}.jpg", "width": 640, "height": 480} for id in range(count)]
    categories = [{"id": id, "name": f"class{id}"} for id in range(80)]
    with (folder / "labels.json").open("wb") as file:
        file.write(msgspec.json.encode({"images": images, "categories": categories})[:-1] + b',"annotations":[')
        for id, (x, y, w, h) in enumerate(rng.uniform(2, 238, (boxes, 4)).round(2).tolist()):
            label = {"id": id, "image_id": id % count, "category_id": id % 80, "bbox": [x, y, w, h]}
            label |= {"area": round(w * h, 2), "iscrowd": 0}
            label |= {"segmentation": [rng.uniform(0, 480, 2 * points).round(2).tolist()]} if points else {}
            file.write(b"," * bool(id) + msgspec.json.encode(label))
        file.write(b"]}")
    Image.new("RGB", (640, 480)).save(picture := io.BytesIO(), "JPEG")
    for id, image in enumerate(images if with_images else ()):
        if id % LINKS_TO_A_FILE:
            os.link(folder / "images" / images[id - 1]["file_name"], folder / "images" / image["file_name"])
        else:
            (folder / "images" / image["file_name"]).write_bytes(picture.getvalue())
    return folder / "labels.json"


def compile_fairset() -> None:
    """As pip does for every package that it installs."""
    compileall.compile_dir(Path(importlib.util.find_spec("fairset").origin).parent, quiet=1)


def measured(line: list, errors: int | None = None) -> tuple[float, float]:
    """Seconds and peak resident gigabytes, with the start of Python and its imports."""
    started = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=errors).pid, 0)
    if status:
        raise SystemExit(f"{line} failed")
    return time.monotonic() - started, usage.ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("--boxes", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--case", choices=CASES, action="append")
    arguments = parser.parse_args()
    compile_fairset()
    for case in arguments.case or CASES:
        labels = arguments.out / f"{case} {arguments.boxes}" / "labels.json"
        if not labels.exists():
            with ProcessPoolExecutor(1) as pool:  # A child's peak memory starts at its parent's, which must stay small.
                pool.submit(write_set, labels.parent, arguments.boxes, *CASES[case]).result()
        runs = [{name: measured([*line, labels]) for name, line in LOADERS.items()} for _ in range(arguments.runs)]
        if not runs:
            continue
        medians = {name: np.median([run[name] for run in runs], 0).round(2).tolist() for name in LOADERS}
        figures = {name: {"seconds": seconds, "peak_gb": peak} for name, (seconds, peak) in medians.items()}
        speedup = ratio(medians["pycocotools"][0] / medians["fairset"][0], 1)
        report(f"{arguments.boxes:,} {case}", {"file_mb": labels.stat().st_size // 10**6} | figures | speedup)
