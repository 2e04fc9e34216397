"""`fairset synth`: from originals to accepted, labelled synthetic images."""

from collections import Counter
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.actors.generation import seconds_per_step
from fairset.data import export, storage
from fairset.data.collections import categories, require_images
from fairset.data.opinions import Predictions
from fairset.data.schema import Dataset, Labels
from fairset.jobs import adapting, release, stages
from fairset.jobs.generating import Plan, fill, generate
from fairset.jobs.originals import Originals, check_originals
from fairset.jobs.pools import Pool
from fairset.jobs.progress import Reporter
from fairset.jobs.run_folder import fingerprint, open_run
from fairset.jobs.session import on_cluster
from fairset.jobs.settings.synthesis import SynthSettings
from fairset.models import diffusion, foreign_detector
from fairset.models.diffusion import Recipe

# In sampling steps of one image: a training step of four, and a step of the editor.
TRAINING_STEP_COST, EDITING_STEP_COST = 5, 1.5


def _plan(settings: SynthSettings) -> Plan:
    size, editor = settings.size or diffusion.native_size(settings.model), None
    diffusion.check(settings.model, size, settings.lora)
    sampling = settings.steps, settings.guidance, settings.negative_prompt, settings.compile
    if settings.edit:
        diffusion.check(settings.edit_model, size, None, edits=True)
        editor = Recipe(settings.edit_model, None, size, *sampling)
    generator = Recipe(settings.model, str(settings.lora) if settings.lora else None, size, *sampling)
    return Plan.of(settings.prompt, settings.edit, generator, editor, settings.seed)


def _say_how_long(plan: Plan, settings: SynthSettings, reporter: Reporter) -> None:
    if (pool := Pool.of_nodes()).gpus or settings.quiet:
        return
    (step,) = stages.in_parallel(seconds_per_step, [(plan.generator,)], pool)
    loras = (not settings.lora) + bool(settings.adapt_editor or settings.edit_pairs)
    sampling = settings.count * settings.steps * (1 + EDITING_STEP_COST * bool(plan.editor)) / pool.workers
    time = timedelta(seconds=round(step * (loras * settings.lora_steps * TRAINING_STEP_COST + sampling)))
    reporter.say(f"No GPU was found. Training and generating take about {time} if nothing is rejected.")


def _adapted(
    job: Originals, plan: Plan, settings: SynthSettings, examples: adapting.Examples, pairs: adapting.Examples
) -> Plan:
    if not settings.lora:
        plan = replace(plan, generator=adapting.trained(job, settings, "lora", plan.generator, examples))
    if plan.editor and (pairs or settings.adapt_editor):
        plan = replace(
            plan, editor=adapting.trained(job, settings, "edit_lora", plan.editor, pairs or examples, not pairs)
        )
    return plan


def _generate_and_release(job: Originals, plan: Plan, settings: SynthSettings) -> dict[str, Any]:
    labeller = job.screener.labeller
    main = Counter(categories(job.real)[job.train] if labeller and not labeller.foreign else [])
    shares = {name: images / main.total() for name, images in main.items() if name}
    rounds = list(fill(job.screener, plan, settings.count, dict(shares), job.run.path, settings.max_attempts))
    summary = release.conclude(
        job,
        pa.concat_tables(done.images for done in rounds),
        Labels.plain(Predictions.concat([done.boxes for done in rounds])) if labeller else None,
        labeller.classes if labeller else [],
        [],
        shortfall=settings.count - len(job.screener.accepted),
        class_shares=shares,
        generator=asdict(plan.generator),
        editor=plan.editor and asdict(plan.editor),
    )
    storage.remove(job.run.path / "unedited")
    return summary


def synth(real: Dataset, settings: SynthSettings) -> dict[str, Any]:
    """Runs the job, or resumes it, and returns its summary."""
    export.refuse_inside(settings.out, real.source)
    require_images(real)
    check_originals(real, settings)
    captions, pairs, plan = adapting.given_captions(real, settings), adapting.given_pairs(settings), _plan(settings)
    detector = (settings.detector, foreign_detector.class_names(settings.detector)) if settings.detector else None
    inputs = fingerprint([real], filter(None, (settings.captions, settings.edit_pairs, settings.lora)))
    with open_run("synth", settings, inputs) as run:
        if summary := run.summary:
            return release.restated(run, summary, settings)
        with on_cluster(settings, reporter := Reporter(settings.quiet)):
            _say_how_long(plan, settings, reporter)
            job = Originals(real, settings, run, reporter, detector)
            examples = adapting.prepare(job, settings, plan.generator.size, captions)
            if settings.until != "prepare":
                plan = _adapted(job, plan, settings, examples, pairs)
            if settings.until in ("generate", "edit"):
                variants = np.arange(min(settings.count, settings.max_attempts or settings.count)) % len(plan.variants)
                generate(plan, variants, 0, run.path, reporter, edit=settings.until == "edit")
            return {"stopped_after": settings.until} if settings.until else _generate_and_release(job, plan, settings)
