"""Small drawn road-scene data sets with known label errors and copies, for the demo and the tests."""

import io
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from fairset.data import storage
from fairset.data.boxes import iou
from fairset.data.schema import EDGES
from fairset.labels.kinds import KINDS
from fairset.synthesis.privacy import CANARY_EDITS

WIDTH, HEIGHT = 384, 192
# Each class's size in pixels, in the middle distance.
SHAPES = {"car": (46, 24), "bus": (74, 34), "pedestrian": (13, 32), "sign": (20, 20)}
CLASSES = list(SHAPES)
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class PlantedError:
    image: str
    kind: str
    box: Box


def _colour(rng: random.Random, base: tuple[int, int, int] = (135, 135, 135), spread: int = 110) -> tuple[int, ...]:
    return tuple(value + rng.randint(-spread, spread) for value in base)


def _draw_object(draw: ImageDraw.ImageDraw, name: str, box: Box, rng: random.Random) -> None:
    def part(left: float, top: float, right: float, bottom: float) -> Box:
        width, height = box[2] - box[0], box[3] - box[1]
        return box[0] + left * width, box[1] + top * height, box[0] + right * width, box[1] + bottom * height

    paint = _colour(rng)
    if name == "sign":
        draw.ellipse(box, "white", "#d01818", 3)
        draw.rectangle(part(0.3, 0.42, 0.7, 0.58), "black")
    elif name == "pedestrian":
        draw.ellipse(part(0.2, 0, 0.8, 0.24), _colour(rng, (205, 160, 125), 25))
        draw.rectangle(part(0, 0.24, 1, 0.6), paint, "black")
        for left in (0.1, 0.58):
            draw.rectangle(part(left, 0.6, left + 0.32, 1), "#18203a")
    else:
        draw.rounded_rectangle(part(0, 0.38 if name == "car" else 0, 1, 0.85), 3, paint, "black")
        if name == "car":
            draw.rounded_rectangle(part(0.22, 0, 0.78, 0.42), 3, "#bfe3f5", paint, 2)
        for left in (0.06, 0.29, 0.52, 0.75) if name == "bus" else ():
            draw.rectangle(part(left, 0.14, left + 0.18, 0.44), "#bfe3f5")
        for left in (0.13, 0.69):
            draw.ellipse(part(left, 0.66, left + 0.18, 1), "#111")


def draw_scene(rng: random.Random) -> tuple[Image.Image, list[tuple[str, Box]]]:
    image = Image.new("RGB", (WIDTH, HEIGHT), _colour(rng, (150, 190, 225), 28))
    draw, horizon, left = ImageDraw.Draw(image), rng.randint(55, 85), 0
    while left < WIDTH:
        draw.rectangle(
            (left, rng.randint(5, horizon - 10), left := left + rng.randint(25, 70), horizon), _colour(rng, spread=45)
        )
    draw.rectangle((0, horizon, WIDTH, HEIGHT), _colour(rng, (100, 140, 90), 25))
    draw.rectangle((0, horizon + 14, WIDTH, HEIGHT), _colour(rng, (105, 105, 110), 10))
    for left in range(-rng.randint(0, 50), WIDTH, 60):
        draw.line((left, horizon + 65, left + 28, horizon + 65), "#e8e8d8", 2)
    objects: list[tuple[str, Box]] = []
    for name in rng.choices(CLASSES, (4, 1.5, 3, 1.5), k=rng.randint(4, 8)):
        bottom = horizon + rng.uniform(-15, 5) if name == "sign" else rng.uniform(horizon + 20, HEIGHT - 2)
        width, height = (side * (0.5 + 0.7 * bottom / HEIGHT) * rng.uniform(0.9, 1.1) for side in SHAPES[name])
        x = rng.uniform(0, WIDTH - width)
        box = (x, bottom - height, x + width, bottom)
        if all(iou(np.array(box), np.array(other)) == 0 for _, other in objects):
            _draw_object(draw, name, box, rng)
            objects.append((name, box))
    return image, objects


def _damage(objects: list[tuple[str, Box]], kind: str, rng: random.Random) -> Box:
    """Changes the list in place, and returns where a finding should point."""
    name, box = objects[-1]
    width, height = box[2] - box[0], box[3] - box[1]
    if kind != "spurious":
        objects.pop()
    if kind == "wrong_class":
        name = rng.choice([other for other in CLASSES if other != name])
    elif kind == "bad_box":
        shift = 0.4 * width * (1 if box[0] < WIDTH / 2 else -1)
        box = (box[0] + shift, box[1], box[2] + shift, box[3])
    elif kind == "spurious":
        while any(iou(np.array(box), np.array(other)) > 0 for _, other in objects):
            x, y = rng.uniform(0, WIDTH - width), rng.uniform(0, HEIGHT - height)
            box = (x, y, x + width, y + height)
    if kind != "missing":
        objects.append((name, box))
    return box


def _save(image: Image.Image, file: Path) -> None:
    """A file that is right already stays as it is, so that a run on it can resume."""
    image.save(encoded := io.BytesIO(), "JPEG", quality=90)
    if not file.exists() or file.read_bytes() != encoded.getvalue():
        storage.write_whole(file, encoded.getvalue())


def write_copies(folder: Path, images: int = 60) -> int:
    """The folders `train` and `test`. Returns how many of the test images are edited training images."""
    rng = random.Random(2)
    train, test = ([draw_scene(rng)[0] for _ in range(count)] for count in (images, images // 2))
    test += [edit(image) for edit, image in zip(CANARY_EDITS.values(), train, strict=False)]
    for split, members in {"train": train, "test": test}.items():
        for number, image in enumerate(members):
            _save(image, folder / split / f"{split}{number:03d}.jpg")
    return len(CANARY_EDITS)


def write_road_scenes(folder: Path, images: int = 200, errors: int = 40, seed: int = 0) -> list[PlantedError]:
    """A COCO set in `folder`, with an error in each of its first images. Images depend on the seed alone."""
    rng, mistakes, planted = random.Random(seed), random.Random(seed + 1), []
    coco: dict[str, list[Any]] = {"images": [], "annotations": []}
    for id in range(images):
        (image, objects), name = draw_scene(rng), f"images/scene{id:04d}.jpg"
        _save(image, folder / name)
        if id < errors:
            planted.append(PlantedError(name, kind := KINDS[id % len(KINDS)], _damage(objects, kind, mistakes)))
        coco["images"].append({"id": id, "file_name": name, "width": WIDTH, "height": HEIGHT})
        for label, (x1, y1, x2, y2) in objects:
            ids = {"id": len(coco["annotations"]) + 1, "image_id": id, "category_id": CLASSES.index(label) + 1}
            coco["annotations"].append(ids | {"bbox": [round(value, 1) for value in (x1, y1, x2 - x1, y2 - y1)]})
    coco["categories"] = [{"id": id, "name": name} for id, name in enumerate(CLASSES, 1)]
    (folder / "labels.json").write_text(json.dumps(coco))
    return planted


def found_errors(planted: list[PlantedError], issues: list[dict[str, Any]]) -> list[PlantedError]:
    """The planted errors that one of the issues points at."""

    def is_found(error: PlantedError) -> bool:
        boxes = [[issue[edge] for edge in EDGES] for issue in issues if issue["image"] == error.image]
        return bool((iou(np.reshape(boxes, (-1, 4)), np.array(error.box)) >= 0.5).any())

    return list(filter(is_found, planted))
