"""A CSV or Parquet table with a row for each box. A row without one, or none at all, makes an image background."""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fairset.data import sheets
from fairset.data.box_styles import four_numbers, respelt
from fairset.data.builder import Builder
from fairset.data.class_map import class_name
from fairset.data.fields import ANNOTATOR_KEYS, Annotators
from fairset.data.files import decoded, parts, read_label_bytes
from fairset.data.formats import common
from fairset.data.formats.common import Edits, Files
from fairset.data.formats.listing import Listing, by_file
from fairset.data.formats.table_columns import NAMES, Columns, first_of
from fairset.data.parquet import checked_parquet, fitted, is_parquet
from fairset.data.schema import Dataset, Edit
from fairset.data.sheets import cell_text
from fairset.data.source import Source
from fairset.errors import InputError

SUFFIXES = (".csv", ".tsv", ".parquet")
HEADER = ["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "split", "ignore"]
# RetinaNet's layout, which has no header.
BARE_HEADER = ["filename", "xmin", "ymin", "xmax", "ymax", "class"]
BARE_ROW = re.compile(r"[^,]+\.\w{3,4}((,[\d.]+){4},[^,\d][^,]*|,{5})\s*$")
NO_VALUE = ("", "nan", "na", "n/a", "null", "none", "[]")
ONE_CLASS = "object"


def _layout(lines: list[str], source: Source) -> tuple[Columns | None, int, str]:
    """The columns, the number of lines above the first row, and the separator."""
    if found := sheets.find_header(lines, lambda header: Columns.of(header, source.field_map)):
        header, _ = next(sheets.records([lines[found[0]]], found[1], "The header"))
        return Columns.of(header, source.field_map), found[0] + 1, found[1]
    is_bare = bool(lines) and BARE_ROW.match(next(filter(str.strip, lines), ""))
    return Columns.of(BARE_HEADER, {}) if is_bare else None, 0, ","


def _opening(source: Source, file: str) -> list[str]:
    """The first lines, or a Parquet file's header as one. A wrong encoding is for the reader to report."""
    if is_parquet(file):
        with checked_parquet(source.root / file) as parquet:
            return [sheets.csv_line(parquet.schema_arrow.names)]
    text = next(common.openings(source, [file])).removeprefix(codecs.BOM_UTF8).lstrip(b"\xff\xfe")
    return sheets.split_lines(text.decode("utf-8" if "16" in source.encoding else source.encoding, "replace"))


def label_files(source: Source, files: list[str]) -> list[str]:
    """A table with scores beside one without holds predictions."""
    found = {
        file: _layout(_opening(source, file), source)[0] for file in common.with_suffixes(source, files, *SUFFIXES)
    }
    scored = {file: first_of(c.header, ("score", "confidence", "conf")) is not None for file, c in found.items() if c}
    return [file for file in scored if not scored[file]] or list(scored)


def remedy(source: Source, file: str) -> str:
    lines = _opening(source, file)[: sheets.TITLE_LINES]
    header = max(lines, key=lambda line: sum(map(line.count, sheets.SEPARATORS)), default="").strip()
    return f"{file} has no columns that name an image and a box ({header[:200]}). Name them with --field-map."


def _column(values: list[Any], kind: pa.DataType) -> pa.Array:
    """A column keeps its type, unless a class mapping gave names to its numbers."""
    is_named = not pa.types.is_nested(kind) and any(isinstance(value, str) for value in values)
    if is_named and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return pa.array([value if value is None else class_name(value) for value in values], pa.string())
    return pa.array([fitted(value, kind) for value in values], kind)


class _Table:
    """A file's rows. Those of a CSV file keep their text until they are changed."""

    def __init__(self, source: Source, file: str) -> None:
        self.source, self.file, self.separator, self.start = source, file, ",", 0
        self.lines: list[str] = []
        if is_parquet(file):
            with checked_parquet(source.root / file) as parquet:
                self.table = parquet.read()
            columns = Columns.of(self.table.column_names, source.field_map)
        else:
            content = read_label_bytes(source.root / file)
            self.mark = codecs.BOM_UTF8 * content.startswith(codecs.BOM_UTF8)
            self.lines = sheets.split_lines(decoded(content, file, source.encoding))
            columns, self.start, self.separator = _layout(self.lines, source)
        if not columns or ("class" not in columns.roles and source.field_map.get("class") != ""):
            raise InputError(
                f"{file} has no column of classes among {', '.join(columns.header if columns else ())}. "
                "Name it with --field-map 'class: NAME', or with 'class:' if all boxes are of one class."
            )
        self.columns = columns

    def rows(self) -> Iterator[tuple[list[Any], int]]:
        """The cells of each row, and the line on which it ends."""
        if is_parquet(self.file):
            batches = ([column.to_pylist() for column in batch] for batch in self.table.to_batches(1 << 14))
            cells = (list(row) for batch in batches for row in zip(*batch, strict=True))
            yield from ((row, number) for number, row in enumerate(cells, 1))
            return
        for row, end in sheets.records(self.lines[self.start :], self.separator, self.file):
            yield row + [""] * (len(self.columns.header) - len(row)), self.start + end

    def cell(self, row: list[Any], role: str) -> str:
        return cell_text(row[self.columns.roles[role]]) if role in self.columns.roles else ""

    def box(self, row: list[Any]) -> list[float] | None:
        cells = [row[place] for place in self.columns.box]
        if all(cell_text(cell).lower() in NO_VALUE for cell in cells):
            return None
        if any(map(cell_text, row[len(self.columns.header) :])):
            raise ValueError(f"it has {len(row)} cells, and the header has {len(self.columns.header)}")
        return four_numbers(*cells) if len(cells) == 1 else [sheets.cell_number(c, self.separator) for c in cells]

    def size(self, row: list[Any]) -> list[Any]:
        cells = [self.cell(row, role) for role in ("width", "height")]
        # A size has no decimals but zeros, so whatever stands between its digits marks thousands.
        return [re.sub(r"[.,]0{1,2}$|[,.' \xa0\u202f](?=\d{3}\b)", "", cell) for cell in cells]

    def spell(self, value: Any, place: int, like: Any = None) -> Any:
        """A number or a name as this column holds it."""
        if is_parquet(self.file):
            kind = self.table.schema.types[place]
            if pa.types.is_integer(kind) or pa.types.is_floating(kind):
                number = float(value) if isinstance(value, int | float) or str(value).isdecimal() else None
                return value if number is None else round(number) if pa.types.is_integer(kind) else number
            return str(value)
        if isinstance(value, str):
            return sheets.as_text(value)
        return common.number(value, 8).replace(".", "," if "," in str(like) else ".")

    def content(self, rows: list[tuple[list[Any], int]], changed: set[int], deleted: set[int]) -> bytes:
        kept = [position for position in range(len(rows)) if position not in deleted]
        if is_parquet(self.file):
            columns = [
                _column([rows[n][0][place] for n in kept], kind) for place, kind in enumerate(self.table.schema.types)
            ]
            pq.write_table(pa.table(columns, self.table.column_names), buffer := pa.BufferOutputStream())
            return buffer.getvalue().to_pybytes()
        ending = "\r\n" if self.lines[0].endswith("\r\n") else "\n"
        lines = self.lines[: self.start]
        for n in kept:
            if n in changed:
                lines.append(sheets.csv_line(rows[n][0], self.separator, ending))
            else:
                lines += self.lines[rows[n - 1][1] if n else self.start : rows[n][1]]
        text = "".join(line if line.endswith(("\n", "\r")) else line + ending for line in lines)
        return self.mark + text.encode(self.source.encoding)


def _read_file(builder: Builder, listing: Listing, table: _Table) -> None:
    columns, rows, annotators = table.columns, dict[tuple[str, str], int](), Annotators()
    listing.open(table.file, list(dict.fromkeys(table.cell(row, "image") for row, _ in table.rows())))
    others = {columns.header[place].strip(): place for place in columns.others}
    values: dict[str, dict[int, str]] = {name: {} for name in others}
    who = {key: place for name, place in others.items() if (key := name.lower().replace(" ", "_")) in ANNOTATOR_KEYS}
    for position, (cells, line) in enumerate(table.rows()):
        name, split, where = table.cell(cells, "image"), table.cell(cells, "split"), f"row {line}"
        if not parts(name):
            if any(map(cell_text, cells)):
                builder.skip(table.file, "malformed label", f"{where} names no image")
            continue
        if (row := rows.get((name, split))) is None:
            if name == columns.header[columns.roles["image"]].strip():  # Files that were joined repeat the header.
                continue
            entry = listing.add(name, position, split, split)
            row = rows[name, split] = len(builder.entries) - 1
            if "width" in columns.roles:
                builder.declare_size(entry, *table.size(cells))
        for key, seen in list(values.items()):
            if seen.setdefault(row, text := cell_text(cells[others[key]])) != text:
                del values[key]  # It describes boxes and not images.
        if who:
            annotators.add(row, {key: cell_text(cells[place]) for key, place in who.items()})
        try:
            if (numbers := table.box(cells)) is None:
                continue
            label = re.sub(r"^(\d+)\.0$", r"\1", table.cell(cells, "class")) if "class" in columns.roles else ONE_CLASS
            if not label:
                raise ValueError("it has no class")
        except ValueError as error:
            builder.skip_label(row, where, str(error))
            continue
        id, ignore = table.cell(cells, "id") or str(line), common.is_set(table.cell(cells, "ignore"))
        builder.add_label(row, id, position, builder.class_of(class_name(label)), numbers, ignore)
    builder.extras |= {f"`{name}`" for name in others.keys() - values.keys()}
    for row in rows.values():
        builder.entries[row].fields = {name: seen[row] for name, seen in values.items() if seen[row]} or None
        annotators.credit(row, builder.entries[row])


def read(builder: Builder, files: list[str]) -> list[str]:
    listing, formats = Listing(builder, files), set()
    for file in label_files(builder.source, files):
        table = _Table(builder.source, file)
        formats.add(table.columns.box_formats)
        if len(formats) > 1:
            raise InputError(f"{file} has other box columns than the tables before it. Give one table at a time.")
        common.take_box_style(builder, table.columns.box_formats)
        _read_file(builder, listing, table)
    listing.add_unlisted()
    builder.sort_classes()
    return listing.finish()


def _change(dataset: Dataset, table: _Table, cells: list[Any], edit: Edit, example: list[Any]) -> None:
    columns = table.columns
    if edit.label is not None and "class" in columns.roles:
        cells[columns.roles["class"]] = table.spell(dataset.classes[edit.label], columns.roles["class"])
    if edit.xyxy and len(columns.box) == 1:
        cells[columns.box[0]] = respelt(example[columns.box[0]], iter(dataset.spelt(edit.image, edit.xyxy)))
    elif edit.xyxy:
        like = [example[place] for place in columns.box]
        for place, number in zip(columns.box, dataset.spelt(edit.image, edit.xyxy), strict=True):
            cells[place] = table.spell(number, place, "".join(map(str, like)))


def _image_row(dataset: Dataset, table: _Table, row: int, rows: list[tuple[list[Any], int]]) -> list[Any]:
    """The cells that describe an image, with those of a box left empty."""
    columns, image = table.columns, dataset.table.slice(row, 1).to_pylist()[0]
    cells: list[Any] = [None] * len(columns.header)
    values = {"image": image["id"], "width": image["width"], "height": image["height"], "split": image["split"]}
    for role, place in columns.roles.items():
        if role in values and image["position"] >= 0:
            cells[place] = rows[image["position"]][0][place]
        elif values.get(role):
            cells[place] = table.spell(values[role], place)
    fields = dict(image["fields"] or ())
    for place in columns.others:
        if (name := columns.header[place].strip()) in fields and f"`{name}`" not in dataset.extras:
            cells[place] = rows[image["position"]][0][place]
    return cells


def _edited(dataset: Dataset, file: str, edits: list[Edit], dropped: set[int]) -> bytes:
    table, positions, labels = _Table(dataset.source, file), dataset.column("position"), dataset.labels
    rows, changed, deleted = list(table.rows()), set[int](), set[int]()
    own = labels.position[dataset.column("source")[labels.image] == file]
    example = list(rows[own[0]][0]) if len(own) else [[0.0] * 4] * len(table.columns.header)
    members = defaultdict(list)
    for position, (cells, _) in enumerate(rows):
        members[table.cell(cells, "image"), table.cell(cells, "split")].append(position)

    def rows_of(image: int) -> list[int]:
        first = rows[positions[image]][0]
        return members[table.cell(first, "image"), table.cell(first, "split")] if positions[image] >= 0 else []

    for edit in edits:
        if edit.position is None:
            rows.append((_image_row(dataset, table, edit.image, rows), 0))
            deleted.update(n for n in rows_of(edit.image) if not cell_text(rows[n][0][table.columns.box[0]]))
        position = len(rows) - 1 if edit.position is None else edit.position
        (deleted if edit.deletes else changed).add(position)
        _change(dataset, table, rows[position][0], edit, example)
    for image in {edit.image for edit in edits} - {edit.image for edit in edits if edit.position is None}:
        if deleted.issuperset(rows_of(image)):  # Its split, its size and its place in the set stay.
            changed.add(len(rows))
            rows.append((_image_row(dataset, table, image, rows), 0))
    deleted.update(position for image in dropped for position in rows_of(image))
    return table.content(rows, changed, deleted)


def rewrite(dataset: Dataset, edits: Edits, dropped: set[int]) -> Files:
    return {change[0]: _edited(dataset, *change) for change in by_file(dataset, edits, dropped)}


def write(dataset: Dataset) -> tuple[Files, list[str]]:
    reserved = {name for names in NAMES.values() for name in names.split()} | set(HEADER)
    fields = [name for name in dataset.fields if sheets.column_key(name) not in reserved]
    lines = [sheets.csv_line(HEADER + list(map(sheets.as_text, fields)))]
    for image, labels in common.labelled(dataset):
        start, own = [sheets.as_text(image["place"]), image["width"], image["height"]], dict(image["fields"] or ())
        rest = [sheets.as_text(own.get(name, "")) for name in fields]
        for label, xyxy, ignore in labels:
            box = [sheets.as_text(dataset.classes[label]), *(common.number(edge, 4) for edge in xyxy)]
            lines.append(sheets.csv_line([*start, *box, image["split"], int(ignore), *rest]))
        if not labels:
            lines.append(sheets.csv_line([*start, *[""] * 5, image["split"], "", *rest]))
    return {"labels.csv": "".join(lines).encode()}, dataset.table["place"].to_pylist()
