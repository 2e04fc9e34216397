"""Writes some of a set's images as a new set in the same format, with other splits or with images from a pool."""

from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fairset.data import export, storage
from fairset.data.collections import label_column
from fairset.data.files import parts, split_in
from fairset.data.formats import FORMATS
from fairset.data.parquet import image_bytes, image_column, open_parquet
from fairset.data.schema import IMAGES, Dataset

PARQUET_ROWS_AT_ONCE = 1024


def with_column(table: pa.Table, name: str, values: object) -> pa.Table:
    return table.set_column(IMAGES.get_field_index(name), IMAGES.field(name), pa.array(values, IMAGES.field(name).type))


def adopt(dataset: Dataset, pool: Dataset, rows: np.ndarray, replaced: np.ndarray) -> Dataset:
    """The pool's images as members of `dataset`, each in the folder and split of the image that it replaces."""
    table, old = pool.table.take(rows), dataset.table.take(replaced)
    own = pool.column("place") if pool.format == "huggingface" else pool.names
    files = [f"pool{row}_{parts(own[row])[-1]}" for row in rows]
    if pool.format == "parquet" != dataset.format:
        files = [
            file if PurePosixPath(file).suffix.isalpha() else f"pool{row}.png"
            for file, row in zip(files, rows, strict=True)
        ]
    places = [
        str(PurePosixPath(place).with_name(file)) for place, file in zip(old["place"].to_pylist(), files, strict=True)
    ]
    classes = list(dict.fromkeys(dataset.classes + pool.classes))
    labels = [
        [label | {"label": classes.index(pool.classes[label["label"]])} for label in image]
        for image in table["labels"].to_pylist()
    ]
    names = files if dataset.format == "parquet" else places
    for name, values in {"image": names, "place": places, "labels": labels, "split": old["split"].to_pylist()}.items():
        table = with_column(table, name, values)
    return replace(dataset, table=with_column(table, "source", old["source"].to_pylist()), classes=classes)


def _added_rows(schema: pa.Schema, field: pa.Field, added: pa.Table) -> pa.Table:
    column, classes = label_column(schema)
    rows = []
    for image in added.to_pylist():
        content = image_bytes(image["path"], image["position"])
        row = {field.name: {"bytes": content, "path": image["image"]} if pa.types.is_struct(field.type) else content}
        label = classes.index(image["category"]) if image["category"] in classes else image["category"]
        rows.append(row | ({column: pa.scalar(label).cast(schema.field(column).type).as_py()} if column else {}))
    return pa.Table.from_pylist(rows, schema)


def _write_parquet(
    dataset: Dataset, kept: np.ndarray, added: Dataset | None, splits: np.ndarray | None, out: Path
) -> None:
    sources = dataset.column("source")
    with storage.new_folder(out) as folder:
        for number, source in enumerate(dict.fromkeys(sources)):
            file, own = open_parquet(dataset.source.root / source), sources == source
            targets = {source: kept[own]} if splits is None else {
                f"{split}-{number:05d}.parquet": (kept & (splits == split))[own] for split in sorted(set(splits))
            }  # fmt: skip
            extra = added.table.filter(added.column("source") == source) if added else []
            for name, rows in targets.items():
                if not rows.any() and not len(extra):
                    continue
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with pq.ParquetWriter(folder / name, file.schema_arrow) as writer:
                    for batch in file.iter_batches(PARQUET_ROWS_AT_ONCE):
                        writer.write(batch.filter(rows[: len(batch)]))
                        rows = rows[len(batch) :]
                    if len(extra):
                        writer.write(_added_rows(file.schema_arrow, image_column(file), extra))


def _moved(table: pa.Table) -> list[str]:
    """Places under each image's split. A name that is taken there gets its old split in front."""
    places: dict[str, None] = {}
    for old, split in zip(table["place"].to_pylist(), table["split"].to_pylist(), strict=True):
        *folders, file = parts(old)
        folder = PurePosixPath(split, *(name for name in folders if not split_in([name])))
        places[str(folder / ("_".join(parts(old)) if str(folder / file) in places else file))] = None
    return list(places)


def write_selection(
    dataset: Dataset,
    kept: np.ndarray,
    out: Path,
    link: bool,
    added: Dataset | None = None,
    splits: np.ndarray | None = None,
) -> list[str]:
    """Returns what could not be carried: boxes that change split or gain company are written anew."""
    if dataset.format == "parquet":
        _write_parquet(dataset, kept, added, splits, out)
        return []
    if dataset.format in FORMATS and not added and splits is None:
        export.write_files(out, *export.edited_copy(dataset, dropped=np.flatnonzero(~kept).tolist()), link=link)
        return []
    table = dataset.table.filter(kept)
    if splits is not None:
        table = with_column(table, "split", splits[kept])
        table = with_column(table, "place", _moved(table))
    chosen = replace(added, table=pa.concat_tables([table, added.table])) if added else replace(dataset, table=table)
    files, places = dict[str, bytes](), chosen.table["place"].to_pylist()
    if dataset.format in FORMATS:
        files, places = FORMATS[dataset.format].write(chosen)
    export.write_files(out, *export.with_images(chosen, files, places), link)
    return sorted(dataset.extras)
