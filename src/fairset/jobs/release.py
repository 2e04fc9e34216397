"""Ends a validation: the set-level checks, the folder that may be shared, and the evidence."""

import json
import shutil
from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.data import export, storage
from fairset.data.builder import Builder, Entry
from fairset.data.formats import FORMATS
from fairset.data.schema import Labels, Problem
from fairset.jobs import stages
from fairset.jobs.run_folder import RunFolder
from fairset.jobs.set_checks import set_checks
from fairset.jobs.settings.synthesis import CheckSettings
from fairset.jobs.validation import Validation
from fairset.synthesis import pictures
from fairset.synthesis.checks import release_state
from fairset.web.validation_report import write_validation_report

NOTICE = "Every image in this set is synthetic: a model generated it."
IMAGES_PER_TASK = 64


def finished(run: RunFolder, settings: CheckSettings) -> dict[str, Any] | None:
    """The summary of a finished run, unless the user has since made other statements about the originals."""
    if run.summary and run.summary["statements"] == settings.statements():
        return run.summary
    (run.path / "summary.json").unlink(missing_ok=True)
    shutil.rmtree(run.path / "release", ignore_errors=True)
    return None


def _write_release(job: Validation, labels: Labels | None, classes: list[str]) -> list[str]:
    """Returns each accepted image's path in the release."""
    builder, reader = Builder(job.real.source, job.settings.format), job.gate.store.reader()
    for name in classes:
        builder.classes[name if name not in builder.classes else f"{name} {len(builder.classes)}"] = len(
            builder.classes
        )
    for number, row in enumerate(job.accepted):
        width, height = reader.entry(row)[1]
        builder.add_image(Entry(name := f"images/synthetic_{number:06d}.png", None, name, width=width, height=height))
    files, places = {}, [entry.place for entry in builder.entries]
    if labels is not None:
        for image, label, xyxy, ignore in zip(
            np.searchsorted(job.accepted, labels.image).tolist(),
            labels.label.tolist(),
            labels.xyxy.tolist(),
            labels.ignore.tolist(),
            strict=True,
        ):
            builder.add_label(image, "", 0, label, xyxy, ignore)
        files, places = FORMATS[job.settings.format].write(builder.build([]))
    if "labels.json" in files:
        files["labels.json"] = json.dumps(
            json.loads(files["labels.json"]) | {"info": {"description": NOTICE, "synthetic": True}}
        ).encode()
    sources = job.gate.files.take(job.accepted).to_pylist()
    with storage.new_folder(job.run.path / "release") as folder:
        export.fill(folder, files | {"README.txt": f"{NOTICE}\n".encode()})
        images = [
            (source["path"], source["position"], folder / place) for source, place in zip(sources, places, strict=True)
        ]
        stages.in_parallel(
            pictures.write_released,
            [(images[n : n + IMAGES_PER_TASK],) for n in range(0, len(images), IMAGES_PER_TASK)],
        )
    return places


def conclude(
    job: Validation, images: pa.Table, labels: Labels | None, classes: list[str], problems: list[Problem], **more: Any
) -> dict[str, Any]:
    """`labels` are those of the accepted images, by their rows in the gate. `more` joins the summary."""
    run, settings = job.run, job.settings
    comparable = job.labels[:0] if labels is None else labels.in_classes(classes, job.real.classes)
    checks = set_checks(job, comparable)
    release = release_state(checks, settings.no_one_to_protect)
    released = np.full(len(images), None)
    if release == "written":
        released[images["accepted"].to_numpy()] = _write_release(job, labels, classes)
    run.write_table("images", images.append_column("released_as", pa.array(released, pa.string())))
    run.write_table(
        "originals",
        job.real.table.select(["image", "path"])
        .take(job.gate.originals)
        .append_column("set_aside", pa.array(np.isin(job.gate.originals, job.test))),
    )
    summary = run.header | more | {
        "images": len(images),
        "originals": len(job.gate.originals),
        "set_aside": len(job.test),
        "accepted": len(job.accepted),
        "rejected": dict(Counter(images["reason"].drop_null().to_pylist()).most_common()),
        "checks": [asdict(check) for check in checks],
        "passed": release != "withheld",
        "release": release,
        "statements": settings.statements(),
        "models": job.models(),
        "problems": [asdict(problem) for problem in job.real.problems + job.gate.problems + problems],
        "seconds": job.reporter.seconds,
    }  # fmt: skip
    stages.in_worker(write_validation_report, run.path, summary, job.gate.store)
    run.finish(summary, keep_work=release == "waiting")
    return summary
