"""YOLO: a text file per image, with boxes or polygons as shares of its size."""

import re
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import yaml

from fairset.data.box_styles import BoxStyle, decimals
from fairset.data.boxes import centre, extent
from fairset.data.builder import Builder
from fairset.data.class_map import class_name
from fairset.data.files import decoded, folded, read_each, read_lines, read_text, split_in, suffix, with_suffix
from fairset.data.formats import common
from fairset.data.formats.common import Edits, Files, Layout
from fairset.data.schema import Dataset, Edit
from fairset.data.source import Source
from fairset.errors import InputError

ROW = "%d %.8g %.8g %.8g %.8g\n"
MAX_YAML_BYTES = 1 << 20
MAX_UNNAMED_CLASSES = 10_000
CLASS_LIST = re.compile(r"(\.names|\.labels|(^|/)_?classes\.txt)$", re.I)


def _config(source: Source, files: list[str]) -> tuple[str | None, dict[str, Any]]:
    """The YAML file that names the classes, and its content, with every value as text: `no` may be a class."""
    found = {}
    for file in [file for file in files if "/" not in file] if source.is_folder else [source.path.name]:
        if suffix(file) in (".yaml", ".yml"):
            try:
                content = yaml.load(read_text(source.root / file, source.encoding, MAX_YAML_BYTES), yaml.BaseLoader)
            except RecursionError as error:
                raise InputError(f"{file} is not valid YAML: it is nested too deeply.") from error
            except yaml.YAMLError as error:
                raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from error
            if isinstance(content, dict) and "names" in (
                keys := {key.lower(): value for key, value in content.items()}
            ):
                found[file] = keys
    if len(found) > 1 and "data.yaml" not in found:
        raise InputError(f"{source.path} holds several data set files ({', '.join(found)}). Name the one to read.")
    chosen = "data.yaml" if "data.yaml" in found else next(iter(found), None)
    return chosen, found[chosen] if chosen else {}


def _class_lists(files: list[str]) -> list[str]:
    return list(filter(CLASS_LIST.search, files))


def _class_names(source: Source, files: list[str], config: dict[str, Any]) -> list[str]:
    names = config.get("names")
    if isinstance(names, dict) and all(key.isdecimal() and int(key) < MAX_UNNAMED_CLASSES for key in names):
        by_id = {int(key): name for key, name in names.items()}
        names = [by_id.get(label, str(label)) for label in range(max(by_id, default=-1) + 1)]
    if names is None:
        lists = _class_lists(files)
        lines = read_lines(source.root / min(lists, key=len), source.encoding) if lists else []
        names = [line for line in lines if not line.startswith("# ")]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError("`names` in the YAML file must be a list of class names, or map each id to a name.")
    first: dict[str, int] = {}
    numbered = ((label, class_name(name) or str(label)) for label, name in enumerate(names))
    return [name if first.setdefault(name, label) == label else f"{name} ({label})" for label, name in numbered]


def _locate(entry: str, known: dict[tuple[str, ...], str]) -> str | None:
    """The longest ending of a path that exists here. YAML files often keep the paths of another machine."""
    wanted = folded(entry)
    return next((known[wanted[n:]] for n in range(len(wanted)) if wanted[n:] in known), None)


def _split_entries(config: dict[str, Any], files: list[str]) -> dict[str, list[str]]:
    """For each split's key in the YAML, its folders and list files."""
    entries = {key: value if isinstance(value, list) else [value] for key, value in config.items() if split_in([key])}
    folders = {file.rpartition("/")[0] for file in files}
    paths = {str(path) for folder in folders for path in PurePosixPath(folder, "file").parents}
    if any(isinstance(entry, str) and suffix(entry) == ".txt" for value in entries.values() for entry in value):
        paths |= {file for file in files if suffix(file) == ".txt"}
    known = {folded(path): path for path in paths}
    return {
        key: list(filter(None, (_locate(entry, known) for entry in value if isinstance(entry, str))))
        for key, value in entries.items()
    }


def parse_row(fields: list[str], has_points: bool = False) -> tuple[int, list[float], bool]:
    """Class id, box, and whether the row holds an outline."""
    if len(fields) < 5:
        raise ValueError(f"expected a class and 4 numbers with spaces between them, got {' '.join(fields)[:60]!r}")
    label, *values = decimals(fields)
    if not label.is_integer() or label < 0:
        raise ValueError(f"the class {fields[0]} is not a whole number from 0 up")
    if len(values) >= 6 and not has_points:
        if len(values) % 2:
            raise ValueError(f"a polygon needs an even count of numbers, got {len(values)}")
        box = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    else:
        x, y, w, h = values[:4]
        box = [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
    if max(box) > 2:
        raise ValueError("expected shares of the image's size, from 0 to 1, got what look like pixels")
    return int(label), box, len(values) >= 6


def read(builder: Builder, files: list[str]) -> list[str]:
    source, builder.relative = builder.source, True
    config_file, config = _config(source, files)
    layout, names = Layout(builder, files), _class_names(source, files, config)
    entries = _split_entries(config, files + layout.images)
    lists = {entry for found in entries.values() for entry in found if suffix(entry) == ".txt"}
    for file in layout.text_label_files():
        if file not in lists:
            layout.pair(file)
    # A folder named for both training and validation is training data.
    for key, found in sorted(entries.items(), key=lambda item: split_in(item[:1]) == "train"):
        if config[key] and not found:
            named = config[key] if isinstance(config[key], str) else "a list"
            builder.note(str(config_file), "unknown split", f"`{key}` names {named}, which is not in the data set")
        for entry in found:
            if entry in lists:
                layout.read_split_list(entry, str(split_in([key])))
            else:
                layout.splits |= {
                    image: str(split_in([key])) for image in layout.images if image.startswith(f"{entry}/")
                }
    highest = -1
    for row, position, fields in layout.lines(layout.add_images()):
        try:
            label, box, outlined = parse_row(fields, "kpt_shape" in config)
            if label >= (len(names) or MAX_UNNAMED_CLASSES):
                raise ValueError(f"class {label} is not among the {len(names)} that are named")
        except ValueError as error:
            builder.skip_label(row, f"line {position + 1}", str(error))
            continue
        highest = max(highest, label)
        builder.add_label(row, str(position + 1), position, label, box, outlined=outlined)
        if len(fields) > 5:
            builder.extras.add("polygons and key points" if outlined else "the sixth column")
    for name in names or map(str, range(highest + 1)):
        builder.class_of(name)
    return layout.files


def _box_fields(xyxy: tuple[float, ...], size: np.ndarray) -> list[str]:
    return [common.number(value, 8) for value in BoxStyle("cxcywh", relative=True).numbers(xyxy, size)]


def _renumbered(dataset: Dataset, lookup: np.ndarray, config_file: str | None) -> Files:
    """The lists of classes, and the label files that were not read, whose ids would else name other classes."""
    source, new = dataset.source, {str(old): label for old, label in enumerate(lookup.tolist())}
    lists = _class_lists(dataset.files) or ([] if config_file else ["classes.txt"])
    files = dict.fromkeys(lists, "".join(f"{name}\n" for name in dataset.classes))
    unread = sorted(
        set(common.text_label_files(dataset.files)) - set(dataset.column("source")[dataset.column("readable")])
    )
    for file, text in zip(unread, read_each(source, unread, decoded), strict=True):
        if isinstance(text, str):
            rows = (line.split() for line in text.splitlines() if line.strip())
            lines = (" ".join([str(new.get(id, id)), *rest]) + "\n" for id, *rest in rows if new.get(id) != -1)
            files[file] = "".join(lines) if re.match(r"\s*\d+\s", text) else text
    return {file: text.encode(source.encoding) for file, text in files.items()}


def rewrite(dataset: Dataset, edits: Edits, dropped: set[int]) -> Files:
    def edited(fields: list[str] | None, edit: Edit) -> list[str]:
        label, *values = fields or [""]
        if edit.xyxy:
            values = _box_fields(edit.xyxy, dataset.sizes[edit.image]) + (values[4:] if len(values) == 5 else [])
        return [label if edit.label is None else str(edit.label), *values]

    config_file, config = _config(dataset.source, dataset.files)
    files = _renumbered(dataset, dataset.class_change.lookup, config_file) if dataset.class_change else {}
    files |= common.rewrite_lines(dataset, edits, common.beside(dataset, ".txt"), edited)
    places = dataset.table["place"].to_pylist()
    entries = _split_entries(config, dataset.files + places)
    lists = {entry for found in entries.values() for entry in found if suffix(entry) == ".txt"}
    files |= common.without_dropped(dataset, lists | common.image_lists(dataset), dropped)
    files |= common.relocated_lists(dataset, lists, files)
    local: dict[str, Any] = {key: found[0] if len(found) == 1 else found for key, found in entries.items() if found}
    local |= {"nc": len(dataset.classes), "names": dataset.classes} if dataset.class_change else {}
    if config_file and ("path" in config or any(config.get(key) != value for key, value in local.items())):
        # Paths that led to the input would make a trainer read the labels that were not cleaned.
        text = read_text(dataset.source.root / config_file, dataset.source.encoding)
        keys = "|".join(["path", *local])
        text = re.sub(rf"^({keys})[ \t]*:.*\n?([ \t\]}}#-].*\n?|\r?\n)*", "", text, flags=re.M | re.I).rstrip()
        files[config_file] = (
            f"{text}\n{yaml.safe_dump(local, allow_unicode=True, sort_keys=False) if local else ''}".encode(
                dataset.source.encoding
            )
        )
    return files


def write(dataset: Dataset) -> tuple[Files, list[str]]:
    files, places, config = {}, [], dict[str, Any]()
    labels = dataset.labels
    shares = labels.xyxy / np.tile(dataset.sizes[labels.image], 2)
    rows = zip(labels.label.tolist(), *centre(shares).T.tolist(), *extent(shares).T.tolist(), strict=True)
    lines = ("" if ignore else ROW % row for row, ignore in zip(rows, labels.ignore.tolist(), strict=True))
    images = zip(common.flat_names(dataset), dataset.column("split"), common.per_image(dataset, lines), strict=True)
    for name, split, own in images:
        folder = f"{split}/" if split else ""
        files[f"{folder}labels/{with_suffix(name, '.txt')}"] = "".join(own).encode()
        places.append(f"{folder}images/{name}")
        if folder:
            config[split] = f"{folder}images"
    config |= {"nc": len(dataset.classes), "names": dict(enumerate(dataset.classes))}
    return files | {"data.yaml": yaml.safe_dump(config, allow_unicode=True, sort_keys=False).encode()}, places
