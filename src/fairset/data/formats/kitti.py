"""KITTI: a text file per image, with a class name, a pixel box and 3D fields on each line."""

import re
from collections.abc import Sequence

from fairset.data.box_styles import decimals
from fairset.data.builder import Builder
from fairset.data.class_map import class_name
from fairset.data.files import with_suffix
from fairset.data.formats import common
from fairset.data.formats.common import Edits, Files, Layout
from fairset.data.schema import Dataset, Edit

DONT_CARE = "DontCare"
FIELDS = 15
WORD = re.compile(r"[^\W\d_eE]")
# KITTI's own values for "not known", before and after the box.
UNKNOWN_BEFORE, UNKNOWN_AFTER = ["0", "0", "-10"], ["-1", "-1", "-1", "-1000", "-1000", "-1000", "-10"]


def name_length(fields: list[str]) -> int:
    """Some tools write class names with spaces in them."""
    if len(fields) == FIELDS and not WORD.search(" ".join(fields[1:])):
        return 1
    return next((n for n in range(len(fields), 0, -1) if WORD.search(fields[n - 1])), 1)


def read(builder: Builder, files: list[str]) -> list[str]:
    layout = Layout(builder, files)
    label_files = layout.text_label_files()
    for file in [file for file in label_files if "label" in file.lower().rpartition("/")[0]] or label_files:
        layout.pair(file)
    for row, position, fields in layout.lines(layout.add_images()):
        words = name_length(fields)
        name, values = class_name(" ".join(fields[:words])), fields[words:]
        try:
            if len(values) not in (FIELDS - 1, FIELDS):
                raise ValueError(f"expected a class and {FIELDS - 1} numbers, got {len(values)}")
            box = decimals(values[3:7])
        except ValueError as error:
            builder.skip_label(row, f"line {position + 1}", str(error))
            continue
        builder.add_label(
            row, str(position + 1), position, builder.class_of(name), box, name.lower() == DONT_CARE.lower()
        )
        if values[:3] + values[7:] != UNKNOWN_BEFORE + UNKNOWN_AFTER:
            builder.extras.add("truncation, occlusion and 3D fields")
    builder.sort_classes()
    return layout.files


def spelt(name: str) -> str:
    """As one word, which does not open a comment."""
    return re.sub(r"\s+|^#", "_", name)


def _row(name: str, xyxy: Sequence[float]) -> list[str]:
    return [name, *UNKNOWN_BEFORE, *(common.number(edge, 4) for edge in xyxy), *UNKNOWN_AFTER]


def rewrite(dataset: Dataset, edits: Edits, dropped: set[int]) -> Files:
    def edited(fields: list[str] | None, edit: Edit) -> list[str]:
        fields = fields or _row("", (0, 0, 0, 0))
        words = name_length(fields)
        name, values = fields[:words], fields[words:]
        if edit.xyxy:
            values[3:7] = map(common.number, edit.xyxy)
        return (name if edit.label is None else [dataset.classes[edit.label]]) + values

    files = common.rewrite_lines(dataset, edits, common.beside(dataset, ".txt"), edited)
    return files | common.without_dropped(dataset, common.image_lists(dataset), dropped)


def write(dataset: Dataset) -> tuple[Files, list[str]]:
    names, classes = common.flat_names(dataset), list(map(spelt, dataset.classes))
    files = common.write_split_lists(dataset, names, "ImageSets")
    for name, (_, labels) in zip(names, common.labelled(dataset), strict=True):
        rows = (_row(DONT_CARE if ignore else classes[label], box) for label, box, ignore in labels)
        files[f"label_2/{with_suffix(name, '.txt')}"] = "".join(" ".join(row) + "\n" for row in rows).encode()
    return files, [f"image_2/{name}" for name in names]
