"""How a data set is read."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer

from fairset.data.source import Source
from fairset.data.storage import is_remote, location
from fairset.jobs.settings.common import Encoding, LinkImages, Location, Settings

MAX_MAPPING_BYTES = 1 << 20
IGNORED = ("", "ignore", "null", "~")
FIELD_KEYS = (
    "image",
    "width",
    "height",
    "size",
    "objects",
    "class",
    "box",
    "box_format",
    "units",
    "split",
    "ignore",
    "id",
)
FIELD_CHOICES = {"box_format": ("xyxy", "xywh", "cxcywh"), "units": ("pixels", "shares")}


def _text(given: object) -> str:
    if isinstance(given, dict):
        return json.dumps(given, ensure_ascii=False)
    if not isinstance(given, str | os.PathLike) and not is_remote(given):
        raise ValueError("expected a mapping, or the path of a YAML file")
    if isinstance(given, str) and (given.lstrip().startswith("{") or re.search(r":(\s|$)", given)):
        return given if given.lstrip().startswith("{") or "\n" in given else f"{{{given} }}"
    path = location(str(given))
    try:
        with (path if is_remote(path) else path.expanduser()).open("rb") as stream:
            content = stream.read(MAX_MAPPING_BYTES + 1)
        if len(content) > MAX_MAPPING_BYTES:
            raise ValueError(f"{given} is larger than the limit of {MAX_MAPPING_BYTES >> 20} MiB")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise ValueError(
            f"{given} can't be read ({error.strerror}); give a YAML file, or 'name: value' pairs"
        ) from None
    except UnicodeError:
        raise ValueError(f"{given} is not UTF-8 text; save it as that") from None


def _pairs(given: object) -> Iterator[tuple[str, str | list[str]]]:
    """Every value is text, because `no` and `7` may be classes, and a name that comes twice is not lost."""
    import yaml

    try:
        top = yaml.compose(_text(given), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(top, yaml.MappingNode):
        raise ValueError("expected 'name: value' pairs")
    for name, value in top.value:
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(node, yaml.ScalarNode) for node in (name, *items)):
            raise ValueError(f"expected a name or a list of names on line {name.start_mark.line + 1}")
        texts = [item.value.strip() for item in items]
        yield name.value.strip(), texts if isinstance(value, yaml.SequenceNode) else texts[0]


def _class_map(given: object) -> str | None:
    mapping: dict[str, str | None] = {}
    for name, value in () if given is None else _pairs(given):
        new, olds = (name, value) if isinstance(value, list) else (value, [name])
        target = None if new.lower() in IGNORED else new
        if twice := [old for old in olds if mapping.setdefault(old, target) != target]:
            raise ValueError(f"{twice[0]} is mapped to two different classes")
    return json.dumps(mapping, ensure_ascii=False) if mapping else None


def _field_map(given: object) -> str | None:
    mapping: dict[str, str] = {}
    for name, value in () if given is None else _pairs(given):
        key, text = re.sub(r"[ -]", "_", name.lower()), ",".join(value) if isinstance(value, list) else value
        if key not in FIELD_KEYS or key in mapping:
            raise ValueError(f"{name} is {'there twice' if key in mapping else 'not one of ' + ', '.join(FIELD_KEYS)}")
        if key in FIELD_CHOICES and (text := text.lower()) not in FIELD_CHOICES[key]:
            raise ValueError(f"{key} is {text}, and must be one of {', '.join(FIELD_CHOICES[key])}")
        if key == "box" and text.count(",") not in (0, 3):
            raise ValueError("box takes one field that holds four numbers, or a list of four fields")
        mapping[key] = "" if text in ("null", "~") else text
    return json.dumps(mapping, ensure_ascii=False) if mapping else None


def _loaded(text: str | None) -> dict[str, Any] | None:
    return json.loads(text) if text else None


# A mapping is kept by its content, as JSON text, so that a run does not depend on the file that it came from.
_GIVEN = str | dict[str, Any] | None
ClassMap = Annotated[str | None, BeforeValidator(_class_map, json_schema_input_type=_GIVEN), PlainSerializer(_loaded)]
FieldMap = Annotated[str | None, BeforeValidator(_field_map, json_schema_input_type=_GIVEN), PlainSerializer(_loaded)]


class ReadSettings(Settings):
    dataset: Location = Field(description="A folder or a file. Its format is recognised.")
    images: Location | None = Field(None, description="The images' folder, if they are not with the labels.")
    encoding: Encoding = Field("utf-8", description="The label files' text encoding.")
    class_map: ClassMap = Field(
        None, description="Merges, renames or ignores classes: a YAML file, or 'van: car, person: ignore'."
    )
    field_map: FieldMap = Field(
        None, description="Where JSON files or a table keep images, classes and boxes: a YAML file, or 'class: kind'."
    )

    def source(self) -> Source:
        return self.source_at(self.dataset, self.images)

    def source_at(self, path: Path, images: Path | None = None) -> Source:
        """Another data set of the same job, read in the same way."""
        return Source(path, images, self.encoding, _loaded(self.class_map) or {}, _loaded(self.field_map) or {})


class ConvertSettings(ReadSettings):
    to: Literal["coco", "yolo", "voc", "kitti", "bdd", "cvat", "table", "huggingface", "json"] = Field(
        description="The format to write."
    )
    out: Location = Field(description="A new or empty folder.")
    link_images: LinkImages = False
    labels_only: bool = Field(False, description="Write the label files and no images.")
