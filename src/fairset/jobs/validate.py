"""`fairset validate`: checks synthetic images from any generator against the originals."""

from dataclasses import replace
from typing import Any

import numpy as np

from fairset.data import export
from fairset.data.collections import read_images, require_images
from fairset.data.formats import FORMATS
from fairset.data.source import Source
from fairset.jobs import release
from fairset.jobs.cluster import connected
from fairset.jobs.progress import Reporter
from fairset.jobs.run_folder import fingerprint, open_run
from fairset.jobs.settings.synthesis import ValidateSettings
from fairset.jobs.validation import Validation, check_state_classes


def validate(settings: ValidateSettings) -> dict[str, Any]:
    """Runs the job, or resumes it, and returns its summary."""
    synthetic = read_images(settings.source())
    real = read_images(Source(settings.real, settings.real_images, settings.encoding))
    export.refuse_inside(settings.out, synthetic.source, real.source)
    require_images(synthetic, real)
    check_state_classes(real, settings)
    with open_run("validate", settings, fingerprint([synthetic, real])) as run:
        if summary := release.finished(run, settings):
            return summary
        with connected(settings.address):
            job, given = Validation(real, settings, run, Reporter(settings.quiet)), synthetic.visible_labels()
            result, _ = job.screen(synthetic.table, synthetic.present, given)
            result.reason[synthetic.column("doubtful") & ~result.reason.astype(bool)] = (
                "its labels could not be read in full"
            )
            job.accepted = result.rows[job.reject_repeats(result)].tolist()
            given = replace(given, image=result.rows[given.image])
            labels = given[np.isin(given.image, job.accepted)] if synthetic.format in FORMATS else None
            return release.conclude(
                job, job.table(synthetic.names, result), labels, synthetic.classes, synthetic.problems
            )
