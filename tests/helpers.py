import hashlib
import io
import os
import re
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import sync_playwright

from fairset.data.formats import read_dataset
from fairset.data.source import Source

ROOT = Path(__file__).parent.parent


def read(path, **options):
    return read_dataset(Source(path, **options))


def boxes(dataset, digits=2):
    """Each image's labels, as the class name and four edges."""
    return {
        image["image"]: [
            (dataset.classes[label["label"]], *(round(label[edge], digits) for edge in ("x1", "y1", "x2", "y2")))
            for label in image["labels"]
        ]
        for image in dataset.table.to_pylist()
    }


def problems(dataset):
    return [problem.kind for problem in dataset.problems]


def rows(run, name):
    return pq.read_table(run / f"{name}.parquet").to_pylist()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def coco(images, annotations, classes=("car", "bus")):
    """Images are names or dicts, 100×50 and counted from 1. Annotations are (image, class, bbox, more fields)."""
    return {
        "images": [
            {"id": id, "width": 100, "height": 50} | (image if isinstance(image, dict) else {"file_name": image})
            for id, image in enumerate(images, 1)
        ],
        "annotations": [
            {"id": id, "image_id": image, "category_id": category, "bbox": bbox} | dict(*more)
            for id, (image, category, bbox, *more) in enumerate(annotations, 1)
        ],
        "categories": [{"id": id, "name": name} for id, name in enumerate(classes, 1)],
    }


def voc(*objects, size=(100, 50), head=""):
    """Objects are (name, x1, y1, x2, y2, more XML)."""
    body = "".join(
        f"<object><name>{name}</name>{''.join(more)}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for name, x1, y1, x2, y2, *more in objects
    )
    return f"<annotation>{head}<size><width>{size[0]}</width><height>{size[1]}</height></size>{body}</annotation>"


def kitti(name, x1, y1, x2, y2):
    return f"{name} 0.00 1 -1.57 {x1} {y1} {x2} {y2} 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n"


def photo(seed, size=(320, 240)):
    """A picture with shapes and texture at every scale, unlike that of any other seed."""
    rng = np.random.default_rng(seed)
    layers = (rng.integers(0, 256, (cells, cells, 3), np.uint8) for cells in (3, 9, 40))
    blended = np.average(
        [np.asarray(Image.fromarray(layer).resize(size, Image.BICUBIC)) for layer in layers], 0, (5, 3, 1)
    )
    image = Image.fromarray(blended.astype(np.uint8))
    draw = ImageDraw.Draw(image)
    for _ in range(30):
        corners = rng.uniform(0, size) + rng.normal(0, min(size) / 12, (4, 2))
        draw.polygon([tuple(corner) for corner in corners], tuple(rng.integers(0, 256, 3).tolist()))
    return image


def encoded(image, format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def table_of_tiles(count, copies=30):
    """Tiny pictures as Parquet rows. The last ones mirror the first."""
    noise = np.random.default_rng(0).integers(0, 256, (count - copies, 10, 10, 3), np.uint8)
    tiles = (Image.fromarray(tile).resize((32, 32), Image.BICUBIC) for tile in (*noise, *noise[:copies, :, ::-1]))
    return pa.table({"image": [{"bytes": encoded(tile, "PNG"), "path": f"{n}.png"} for n, tile in enumerate(tiles)]})


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.05)


def examples(page, language):
    """The code blocks of a page of the manual."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for kind, text in blocks if kind == language]


@contextmanager
def chromium():
    """It can reach nothing but loopback."""
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path and not os.environ.get("CI"):
        pytest.skip("Chromium is not on PATH")
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=[rules]) as browser:
        yield browser
