"""Ends a validation: the set-level checks, the folder that may be shared, and the evidence."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.data import storage
from fairset.data.schema import Labels, Problem
from fairset.jobs import stages
from fairset.jobs.originals import Originals
from fairset.jobs.review import after_review, is_reviewed
from fairset.jobs.run_folder import RunFolder
from fairset.jobs.set_checks import set_checks
from fairset.jobs.settings.synthesis import CheckSettings
from fairset.synthesis.checks import Check, release_state
from fairset.synthesis.release import box_table, write_release
from fairset.web.validation_report import write_validation_report


def _publish(
    run: RunFolder, summary: dict[str, Any], settings: CheckSettings, call: Callable[..., Any]
) -> dict[str, Any]:
    release = release_state([Check(**check) for check in summary["checks"]], settings.no_one_to_protect)
    summary = summary | {"passed": release != "withheld", "release": release, "statements": settings.statements()}
    storage.remove(run.path / "release")
    # Once people have decided anything, `after_review` writes the release, without what they rejected.
    is_ours = release == "written" and not (run.summary and is_reviewed(run.path))
    places = call(write_release, run.path, run.path / "release") if is_ours else {}
    images = storage.read_table(run.path / "images.parquet")
    released = pa.array([places.get(name) for name in images["image"].to_pylist()], pa.string())
    run.write_table("images", images.set_column(images.schema.get_field_index("released_as"), "released_as", released))
    call(write_validation_report, run.path, summary)
    run.finish(summary)
    return summary


def restated(run: RunFolder, summary: dict[str, Any], settings: CheckSettings) -> dict[str, Any]:
    """A finished run under the present statements and decisions. No image is checked again."""
    if summary["statements"] != settings.statements():
        summary = _publish(run, summary, settings, lambda function, *arguments: function(*arguments))
    return after_review(run.path, summary)


def conclude(
    job: Originals, images: pa.Table, labels: Labels | None, classes: list[str], problems: list[Problem], **more: Any
) -> dict[str, Any]:
    """`labels` are those of the accepted images, by their rows in the gate. `more` joins the summary."""
    run, accepted = job.run, job.screener.accepted
    checks = set_checks(job, job.labels[:0] if labels is None else labels.in_classes(classes, job.real.classes))
    run.write_table("images", images.append_column("released_as", pa.nulls(len(images), pa.string())))
    originals = job.real.table.select(["image", "path", "position"]).take(job.gate.originals)
    run.write_table("originals", originals.append_column("set_aside", pa.array(np.isin(job.gate.originals, job.test))))
    if labels is not None:
        names = images.filter(images["accepted"])["image"].take(np.searchsorted(accepted, labels.image))
        run.write_table("boxes", box_table(labels, names.to_pylist(), classes))
    summary = run.header | more | {
        "images": len(images),
        "originals": len(job.gate.originals),
        "set_aside": len(job.test),
        "accepted": len(accepted),
        "rejected": dict(Counter(images["reason"].drop_null().to_pylist()).most_common()),
        "checks": [asdict(check) for check in checks],
        "models": job.models(),
        "problems": [asdict(problem) for problem in job.problems + problems],
        "seconds": job.reporter.seconds,
    }  # fmt: skip
    return _publish(run, summary, job.settings, stages.in_worker)
