"""`fairset export`: writes a run's data set with people's decisions applied. It needs neither Ray nor torch."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.data import export as writing
from fairset.data import storage
from fairset.data.collections import read_images
from fairset.data.formats import read_dataset
from fairset.data.schema import Dataset
from fairset.data.selection import write_selection
from fairset.data.source import Source
from fairset.duplicates.fair_test import write_fair_test
from fairset.duplicates.findings import POOL, Collection
from fairset.errors import InputError
from fairset.jobs.review import open_review, record
from fairset.jobs.run_folder import RunFolder, finished_run
from fairset.jobs.settings.reading import ReadSettings
from fairset.jobs.settings.review import ExportSettings
from fairset.review.corrections import Rulings, label_table
from fairset.review.flagged import write_flagged
from fairset.review.rework import write_rework
from fairset.review.run import MOVABLE, Run
from fairset.review.session import Review

CHANGED = "The input is no longer what the run read: {}. Restore it, or start a new run."


def _source(run: Run, setting: str) -> Source | None:
    reading = ReadSettings.checked(**{name: run.settings[name] for name in ReadSettings.model_fields})
    return reading.source_at(*place) if (place := run.input(setting)) else None


def _refuse_lost_images(dataset: Dataset, had_file: list[str]) -> None:
    found = set(dataset.table.filter(dataset.table["path"].is_valid())["image"].to_pylist())
    if lost := [name for name in had_file if name not in found]:
        raise InputError(
            f"{len(lost):,} of the run's images are not there, such as {lost[0]}. Name their folder with --images."
        )


def _export_labels(review: Review, settings: ExportSettings) -> dict[str, Any]:
    source, flow = _source(review.run, "dataset"), review.labels
    assert source is not None
    dataset = read_dataset(source)
    _refuse_lost_images(dataset, flow.frames.filter(flow.frames["path"].is_valid())["image"].to_pylist())
    given, now = review.run.table("labels"), label_table(dataset)
    if given["image"] != now["image"] or given["labels"] != now["labels"].cast(given["labels"].type):
        raise InputError(CHANGED.format("its images or labels differ"))
    rulings = Rulings.on(dataset, pa.concat_tables([flow.repairs(), flow.corrections()]))
    names = set(flow.frames["image"].filter(flow.dropped_frames()[0]).to_pylist())
    dropped = {row for row, name in enumerate(dataset.names) if name in names} | set(rulings.dropped)
    edits = [edit for edit in rulings.edits if edit.image not in dropped]
    writing.write_files(settings.out, *writing.edited_copy(dataset, edits, dropped), link=settings.link_images)
    return {
        "images": len(dataset) - len(dropped),
        "images_dropped": len(dropped),
        "labels_changed": len(edits),
        "not_applied": rulings.not_applied,
    }


def _export_deduplicated(review: Review, settings: ExportSettings) -> dict[str, Any]:
    run, images = review.run, review.duplicates.images_now()
    sources = (_source(run, name) for name in ("dataset", "test", "replace_from"))
    main, test, pool = (read_images(source) if source else None for source in sources)
    assert main is not None
    collection = Collection(main, test, pool)
    members = collection.stage != POOL
    if collection.names[members].tolist() != images["image"].to_pylist():
        raise InputError(CHANGED.format("it has other images"))
    for dataset in filter(None, (main, test)):
        own = images.take(collection.rows(dataset))
        _refuse_lost_images(dataset, own.filter(own["readable"])["image"].to_pylist())
    removed, candidates = np.zeros(len(members), bool), np.zeros(0, int)
    removed[members] = images["removed"]
    if review.replacements:
        rows = dict(zip(collection.names[~members], np.flatnonzero(~members), strict=True))
        chosen = review.replacements.keys.take(np.array(review.replacements.chosen(), int)).to_pylist()
        if lost := [name for name in chosen if name not in rows]:
            raise InputError(CHANGED.format(f"the pool lacks {lost[0]}"))
        candidates = np.array([rows[name] for name in chosen], int)
    kept, link, figures = ~removed[collection.rows(main)], settings.link_images, None
    with storage.new_folder(settings.out) as folder:
        write_selection(main, kept, folder / "deduplicated", link)
        if run.settings["resplit"]:
            write_selection(main, kept, folder / "resplit", link, splits=images["new_split"].to_numpy())
        if "test" in collection.split:
            replacements, figures = write_fair_test(collection, removed, candidates, folder / "fair_test", link)
            storage.write_table(folder / "replacements.parquet", replacements)
        storage.write_table(folder / "images.parquet", images)
        # With these, `fairset evaluate` takes the folder. It has no input, so no job resumes in it.
        exported = RunFolder(folder, finished_run(run.path).header | {"input": None})
        exported.write_json("run.json", exported.header)
        exported.finish({"format": exported.header["format"], "command": "export", "fair_test": figures})
    return {"images": int((members & ~removed).sum()), "images_dropped": int(removed.sum()), "fair_test": figures}


def _export_release(review: Review, settings: ExportSettings) -> dict[str, Any]:
    assert review.release is not None
    if not (verdict := review.release.verdict()).passed:
        return {"written": False, "reason": verdict.headline}
    return {"images": len(review.release.write(settings.out)), "images_dropped": len(review.privacy.recognised())}


def _refuse_out(out: Path, run: Run) -> None:
    writing.refuse_inside(out, *(Source(place) for name in MOVABLE if (place := run.location(name))))
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not empty. Choose a new folder with --out.")


def export(settings: ExportSettings) -> dict[str, Any]:
    """Returns what was written, and under `review` the results. A release that may not go out is not `written`."""
    review = open_review(settings, writable=False)
    _refuse_out(settings.out, review.run)
    outcome: dict[str, Any]
    if settings.rework and review.command != "clean":
        raise InputError(f"{settings.run} is a {review.command} run, and --rework takes a clean run.")
    if settings.flagged or settings.rework:
        with storage.new_folder(settings.out) as folder:
            outcome = write_rework(review.labels, folder) if settings.rework else write_flagged(review, folder)
    else:
        write = {"clean": _export_labels, "dedup": _export_deduplicated}.get(review.command, _export_release)
        outcome = write(review, settings)
    if review.store.version:
        with suppress(PermissionError):  # Someone else's run may be exported too.
            record(review)
    return {"written": True} | outcome | {"review": review.results()}
