"""Writes CVAT's XML: an edited copy, or any other data set."""

import re
from collections.abc import Sequence
from copy import deepcopy

from lxml import etree
from lxml.builder import E

from fairset.data.class_map import class_name
from fairset.data.files import read_label_bytes
from fairset.data.formats import common
from fairset.data.formats.common import Edits, Files
from fairset.data.formats.listing import by_file
from fairset.data.schema import UNLISTED, Dataset, Edit
from fairset.data.source import Source
from fairset.data.xml_files import dump_xml, parse_xml, text_of

CORNERS = ("xtl", "ytl", "xbr", "ybr")
OUTLINE = ("points", "rle", "left", "top", "width", "height", "cx", "cy", "rx", "ry", "rotation")


def load(source: Source, file: str) -> etree._Element:
    return parse_xml(read_label_bytes(source.root / file), file, source.encoding, "annotations")


def shapes_of(root: etree._Element) -> list[etree._Element]:
    """A label's position is its place in this list."""
    owners = root.iterchildren("image", "track")
    return [shape for owner in owners for shape in owner.iterchildren(etree.Element) if shape.tag != "attribute"]


def frame_of(shape: etree._Element) -> int:
    return int(frame) if (frame := shape.get("frame", "")).isdecimal() and len(frame) < 10 else -1


def _place(shape: etree._Element, xyxy: Sequence[float]) -> etree._Element:
    shape.tag = "box"
    for name in OUTLINE:
        shape.attrib.pop(name, "")
    shape.attrib.update({name: common.number(edge, 4) for name, edge in zip(CORNERS, xyxy, strict=True)})
    return shape


def _new_box() -> etree._Element:
    return E.box(occluded="0", z_order="0")


def _pin(shape: etree._Element) -> None:
    """CVAT works out the frames between key frames again, so a changed one and its neighbours become key frames."""
    for each in (shape.getprevious(), shape, shape.getnext()):
        if each is not None and each.get("frame"):
            each.set("keyframe", "1")


def _add_track(root: etree._Element, shape: etree._Element, frame: int, name: str) -> None:
    """A track of one frame, which ends outside the next."""
    shape.attrib.update({"frame": str(frame), "keyframe": "1", "outside": "0"})
    ids = (int(id) for track in root.iterfind("track") if (id := track.get("id", "")).isdecimal())
    root.append(track := E.track(shape, id=str(max(ids, default=-1) + 1), label=name))
    if str(frame) != root.findtext("meta//stop_frame"):
        track.append(end := deepcopy(shape))
        end.attrib.update({"frame": str(frame + 1), "outside": "1"})


def _edit_tracked(root: etree._Element, shape: etree._Element, edit: Edit, name: str | None) -> None:
    """A class belongs to a whole track, so one frame with another class becomes a track of its own."""
    moves = name not in (None, class_name(shape.getparent().get("label", "")))  # type: ignore[union-attr]
    if edit.xyxy or edit.deletes or moves:
        _pin(shape)
    if edit.xyxy:
        _place(shape, edit.xyxy)
    if moves:
        _add_track(root, deepcopy(shape), frame_of(shape), str(name))
    if moves or edit.deletes:
        shape.set("outside", "1")


def _map_classes(root: etree._Element, names: dict[str, str | None]) -> None:
    for track in root.findall("track"):
        if new := names.get(old := class_name(track.get("label", "")), old):
            track.set("label", new)
        else:
            root.remove(track)
    for shape in root.findall("image/*[@label]"):  # Lines and points have classes too, and get no edits.
        if new := names.get(class_name(shape.get("label", ""))):
            shape.set("label", new)
    for labels in root.findall("meta//labels"):
        kept: dict[str, etree._Element] = {}
        for label in labels.findall("label[name]"):
            new = names.get(old := class_name(text_of(label, "name")), old)
            if new and kept.setdefault(new, label) is label:
                label.findall("name")[0].text = new
                continue
            labels.remove(label)
            for own in kept[new].findall("attributes") if new else ():
                taken = {text_of(attribute, "name") for attribute in own}
                own.extend(a for a in label.findall("attributes/attribute") if text_of(a, "name") not in taken)


def _edited(dataset: Dataset, file: str, edits: list[Edit], dropped: set[int]) -> bytes:
    root, positions = load(dataset.source, file), dataset.column("position")
    images, shapes = root.findall("image"), shapes_of(root)
    owners = [shape.getparent() for shape in shapes]

    def frame(row: int) -> int:
        digits = re.findall(r"\d+", dataset.names[row].rpartition(".")[0]) or ["0"]
        return int(digits[-1] if positions[row] == UNLISTED else positions[row])

    if dataset.class_change:
        _map_classes(root, dataset.class_change.names)
    for edit in edits:
        name = None if edit.label is None else dataset.classes[edit.label]
        if edit.position is None:
            shape = _place(_new_box(), edit.xyxy or ())
            if images and positions[edit.image] != UNLISTED:
                shape.set("label", str(name))
                images[positions[edit.image]].append(shape)
            else:
                _add_track(root, shape, frame(edit.image), str(name))
        elif (owner := owners[edit.position]) is not None and owner.tag == "track":
            _edit_tracked(root, shapes[edit.position], edit, name)
        elif owner is not None and edit.deletes:
            owner.remove(shapes[edit.position])
        else:
            shape = _place(shapes[edit.position], edit.xyxy) if edit.xyxy else shapes[edit.position]
            shape.set("label", name or shape.get("label", ""))
    gone = set() if images else set(map(frame, dropped))
    for shape in root.findall("track/*[@frame]"):
        if frame_of(shape) in gone:  # The frame is no more, so the track ends before it and starts again after it.
            _pin(shape)
            shape.set("outside", "1")
    for row in dropped if images else ():
        if positions[row] != UNLISTED:
            root.remove(images[positions[row]])
    return dump_xml(root, dataset.source.encoding)


def rewrite(dataset: Dataset, edits: Edits, dropped: set[int]) -> Files:
    return {change[0]: _edited(dataset, *change) for change in by_file(dataset, edits, dropped)}


def write(dataset: Dataset) -> tuple[Files, list[str]]:
    flag = E.attribute(
        E.name("ignore"), E.mutable("False"), E.input_type("checkbox"), E.default_value("false"), E.values("false")
    )
    flags = [flag] if dataset.labels.ignore.any() else []
    labels = (E.label(E.name(name), E.type("any"), E.attributes(*map(deepcopy, flags))) for name in dataset.classes)
    root, places = E.annotations(E.version("1.1"), E.meta(E.project(E.labels(*labels)))), []
    for id, (name, (image, own)) in enumerate(zip(common.flat_names(dataset), common.labelled(dataset), strict=True)):
        element = E.image(id=str(id), name=name, width=str(image["width"]), height=str(image["height"]))
        element.attrib.update({"subset": image["split"]} if image["split"] else {})
        for label, xyxy, ignore in own:
            element.append(box := _place(_new_box(), xyxy))
            box.set("label", dataset.classes[label])
            box.extend([E.attribute("true", name="ignore")] if ignore else [])
        root.append(element)
        places.append("/".join(filter(None, ("images", image["split"], name))))
    return {"annotations.xml": etree.tostring(root, encoding="utf-8", xml_declaration=True, pretty_print=True)}, places
