"""CVAT's own XML, for images or for video. A polygon, mask, ellipse or turned box gives its bounding box."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
from lxml import etree

from fairset.data.box_styles import decimals, numbers_in
from fairset.data.builder import Builder
from fairset.data.class_map import class_name
from fairset.data.fields import Annotators, scalars
from fairset.data.files import parts
from fairset.data.formats import common
from fairset.data.formats.cvat_writing import CORNERS, frame_of, load, rewrite, shapes_of, write
from fairset.data.formats.listing import Listing
from fairset.data.source import Source
from fairset.data.xml_files import text_of
from fairset.errors import InputError

__all__ = ["OPENING", "label_files", "read", "rewrite", "write"]

OPENING = re.compile(rb"<annotations[\s>]")
WITH_AREA = ("box", "polygon", "mask", "ellipse")
IGNORING = ("ignore", "iscrowd", "is_crowd", "difficult")
IMAGE_KEYS = frozenset({"id", "name", "width", "height", "subset", "task_id", "job_id"})


def label_files(source: Source, files: list[str]) -> list[str]:
    files = common.with_suffixes(source, files, ".xml")
    return [file for file, text in zip(files, common.openings(source, files), strict=True) if OPENING.search(text)]


def _bounds(shape: etree._Element) -> tuple[list[float], bool]:
    """The bounding box, and whether the shape is more than that."""

    def values(*names: str) -> list[float]:
        try:
            return decimals([shape.get(name, "") for name in names])
        except ValueError:
            raise ValueError(f"expected numbers in {', '.join(names)}") from None

    if shape.tag == "polygon":
        points = np.reshape(numbers_in(shape.get("points", "")), (-1, 2))
        return [*points.min(0).tolist(), *points.max(0).tolist()], True
    if shape.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        return [left, top, left + width, top + height], True
    angle = math.radians(values("rotation")[0] % 360) if shape.get("rotation") else 0
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, a, b = values("cx", "cy", "rx", "ry")
        across, down = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    elif angle:
        x1, y1, x2, y2 = values(*CORNERS)
        x, y, a, b = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
        across, down = a * cos + b * sin, a * sin + b * cos
    else:
        return values(*CORNERS), False
    return [x - across, y - down, x + across, y + down], True


def _segments(task: etree._Element) -> list[tuple[int, int, str]]:
    """Each job's last frame, first frame and id, in order."""
    texts = ([text_of(job, tag) for tag in ("stop", "start", "id")] for job in task.iterfind("segments/segment"))
    return sorted((int(stop), int(start), id) for stop, start, id in texts if stop.isdecimal() and start.isdecimal())


class _Tasks:
    """What the file's <meta> says about the task and the job that an image belongs to."""

    def __init__(self, root: etree._Element) -> None:
        self._tasks = {text_of(task, "id"): task for task in root.iterfind("meta//task")}
        self._only = next(iter(self._tasks.values()), root.find("meta/job"))
        self._starts: dict[str | None, int] = {}
        self._known: dict[etree._Element, tuple[dict[str, str], list[tuple[int, int, str]]]] = {}

    def of(self, item: etree._Element) -> etree._Element | None:
        return self._tasks.get(item.get("task_id", ""), self._only)

    def fields(self, item: etree._Element, frame: int) -> dict[str, str]:
        if (task := self.of(item)) is None:
            return {}
        # In a project, frames are numbered on from one task to the next.
        frame -= self._starts.setdefault(item.get("task_id"), frame) if len(self._tasks) > 1 else 0
        job = item.get("job_id") or (text_of(task, "id") if task.tag == "job" else "")
        if task not in self._known:
            about = {"task": text_of(task, "name"), "annotator": text_of(task, "assignee/username")}
            self._known[task] = about, _segments(task)
        about, segments = self._known[task]
        if not job and (place := bisect_left(segments, (frame,))) < len(segments) and segments[place][1] <= frame:
            job = segments[place][2]
        return about | {"job": job}


def _images(root: etree._Element) -> Iterator[tuple[int, int, str, etree._Element]]:
    """Each image's position, frame and name, and the element that describes it. A video's are those with a track."""
    for position, image in enumerate(root.iterfind("image")):
        number = image.get("id", "")
        yield position, int(number) if number.isdecimal() else position, image.get("name", ""), image
    if root.find("image") is None:
        shapes = ((shape, track) for track in root.iterfind("track") for shape in track.iterfind("*[@frame]"))
        frames = {frame_of(shape): track for shape, track in shapes if shape.get("outside") != "1"}
        yield from ((frame, frame, f"frame_{frame:06d}.png", frames[frame]) for frame in sorted(frames) if frame >= 0)


def _read_shape(builder: Builder, row: int, position: int, shape: etree._Element, annotators: Annotators) -> None:
    track = shape.getparent()
    try:
        box, outlined = _bounds(shape)
        if not (name := class_name(shape.get("label") or track.get("label") or "")):  # type: ignore[union-attr]
            raise ValueError("it has no label")
    except ValueError as error:
        builder.skip_label(row, f"<{shape.tag!s}> on line {shape.sourceline}", str(error))
        return
    attributes = {child.get("name", ""): child.text for child in shape.iterfind("attribute")}
    annotators.add(row, attributes)
    ignore = any(common.is_set(attributes.get(flag)) for flag in IGNORING)
    builder.add_label(row, str(position + 1), position, builder.class_of(name), box, ignore, outlined)
    builder.extras |= {"polygons, masks, ellipses and rotation"} if outlined else set()
    builder.extras |= {"attributes"} if attributes.keys() - {"ignore"} or shape.get("occluded") == "1" else set()


def _read_file(builder: Builder, listing: Listing, file: str) -> bool:
    """Returns whether it is a video's."""
    root = load(builder.source, file)
    tasks, images, is_video = _Tasks(root), list(_images(root)), root.find("image") is None
    rows: dict[object, int] = {}  # By element, and by frame for the shapes of tracks.
    if len({track.get("task_id") for track in root.iterfind("track")}) > 1:
        raise InputError(f"{file} holds the tracks of several videos. Export it as 'CVAT for images'.")
    for label in root.iterfind("meta//labels/label"):
        if text_of(label, "type") in ("", "any", "bbox", "rectangle", *WITH_AREA) and text_of(label, "name"):
            builder.class_of(class_name(text_of(label, "name")))
    listing.open(file, [f"{item.get('subset', '')}/{name}" for *_, name, item in images] + [i[2] for i in images])
    for position, frame, name, item in images:
        if not parts(name):
            builder.skip(file, "malformed label", f"<image> on line {item.sourceline} has no name")
            continue
        task = tasks.of(item)
        subset = item.get("subset") or (None if task is None else text_of(task, "subset"))
        entry = listing.add(name, position, subset, item.get("subset"))
        own = {} if is_video else dict(item.attrib)
        tags = ", ".join(sorted(tag.get("label", "") for tag in item.iterfind("tag")))
        entry.fields = scalars(tasks.fields(item, frame) | own | {"tags": tags}, IMAGE_KEYS)
        if not is_video:
            builder.declare_size(entry, item.get("width"), item.get("height"))
        elif (size := root.find("meta//original_size")) is not None:
            builder.declare_size(entry, text_of(size, "width"), text_of(size, "height"))
        rows[frame if is_video else item] = rows[frame] = len(builder.entries) - 1
    annotators = Annotators()
    for position, shape in enumerate(shapes_of(root)):
        row = rows.get(shape.getparent(), rows.get(frame_of(shape)))
        if shape.tag not in WITH_AREA:
            builder.extras |= {f"<{shape.tag!s}>"}
        elif row is not None and shape.get("outside") != "1":
            _read_shape(builder, row, position, shape, annotators)
    for row in rows.values():
        annotators.credit(row, builder.entries[row])
    builder.extras |= set() if root.find("track") is None else {"tracks"}
    return is_video


def read(builder: Builder, files: list[str]) -> list[str]:
    listing = Listing(builder, files)
    videos = [_read_file(builder, listing, file) for file in label_files(builder.source, files)]
    if any(videos):
        listing.add_unlisted()
    else:
        listing.note_unlisted()
    return listing.finish()
