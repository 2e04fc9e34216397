"""`fairset validate`: checks synthetic images from any generator against the originals."""

from dataclasses import replace
from typing import Any

import numpy as np

from fairset.data import export
from fairset.data.collections import require_images
from fairset.data.formats import FORMATS
from fairset.data.schema import Dataset
from fairset.jobs import release
from fairset.jobs.originals import Originals, check_originals
from fairset.jobs.progress import Reporter
from fairset.jobs.run_folder import fingerprint, open_run
from fairset.jobs.session import on_cluster
from fairset.jobs.settings.synthesis import ValidateSettings


def validate(synthetic: Dataset, real: Dataset, settings: ValidateSettings) -> dict[str, Any]:
    """Runs the job, or resumes it, and returns its summary."""
    export.refuse_inside(settings.out, synthetic.source, real.source)
    require_images(synthetic, real)
    check_originals(real, settings)
    with open_run("validate", settings, fingerprint([synthetic, real])) as run:
        if summary := run.summary:
            return release.restated(run, summary, settings)
        with on_cluster(settings, reporter := Reporter(settings.quiet)):
            job, given = Originals(real, settings, run, reporter), synthetic.visible_labels()
            result, _ = job.screener.screen(synthetic.table, synthetic.present, given)
            result.reject(result.rows[synthetic.column("doubtful")], "its labels could not be read in full")
            job.screener.reject_repeats(result)
            job.screener.accepted += result.rows[result.passing].tolist()
            given = replace(given, image=result.rows[given.image])
            labels = given[np.isin(given.image, job.screener.accepted)] if synthetic.format in FORMATS else None
            images = job.screener.table(synthetic.names, result)
            return release.conclude(job, images, labels, synthetic.classes, synthetic.problems)
