"""`fairset synth`: from originals to accepted, labelled synthetic images."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.actors.generation import PaintImages, seconds_per_step
from fairset.data import export
from fairset.data.boxes import area, clip
from fairset.data.collections import categories, read_images, require_images
from fairset.data.opinions import Predictions
from fairset.data.schema import Labels
from fairset.errors import InputError
from fairset.jobs import adapting, release, stages
from fairset.jobs.cluster import connected
from fairset.jobs.gate import MIN_ORIGINALS
from fairset.jobs.labeller import Labeller
from fairset.jobs.progress import Reporter
from fairset.jobs.run_folder import fingerprint, open_run
from fairset.jobs.settings.synthesis import SynthSettings
from fairset.jobs.validation import Validation, check_state_classes
from fairset.models import diffusion, foreign_detector
from fairset.models.cache import FeatureCache
from fairset.models.diffusion import Recipe
from fairset.synthesis import prompts
from fairset.synthesis.labelling import CONFIDENT, Quota, label_reasons

IMAGES_PER_SHARD = 16
# A refill asks for a little more than the acceptance rate so far suggests, because each one starts the models anew.
REFILL_MARGIN = 1.2
# A training step costs about this many sampling steps of one image.
TRAINING_STEP_COST = 5


@dataclass(frozen=True)
class Plan:
    variants: list[tuple[str, str | None]]  # A prompt and an edit.
    generator: Recipe
    editor: Recipe | None


def _plan(settings: SynthSettings) -> Plan:
    edits = prompts.expand(settings.edit) if settings.edit else [None]
    variants = list(product(prompts.expand(settings.prompt), edits))
    size = settings.size or diffusion.native_size(settings.model)
    diffusion.check(settings.model, size, settings.lora)
    generator = Recipe(
        settings.model,
        settings.lora,
        size,
        settings.steps,
        settings.guidance,
        settings.negative_prompt,
        settings.compile,
    )
    if settings.edit:
        diffusion.check(settings.edit_model, size, None, edits=True)
    editor = replace(generator, model=settings.edit_model, lora=None) if settings.edit else None
    return Plan(
        [variants[n] for n in np.random.default_rng(settings.seed).permutation(len(variants))], generator, editor
    )


def _say_how_long(plan: Plan, settings: SynthSettings, reporter: Reporter) -> None:
    if (pool := stages.Pool.of_nodes()).gpus or settings.quiet:
        return
    (step,) = stages.in_parallel(seconds_per_step, [(plan.generator,)], pool)
    loras = (not settings.lora) + bool(settings.adapt_editor or settings.edit_pairs)
    sampling = settings.count * settings.steps * (2.5 if plan.editor else 1) / pool.workers
    time = timedelta(seconds=round(step * (loras * settings.lora_steps * TRAINING_STEP_COST + sampling)))
    reporter.console.print(f"No GPU was found. Training and generating take about {time} if nothing is rejected.")


def _paint(job: Validation, recipe: Recipe, title: str, **columns: list) -> None:
    images = pa.table({"row": range(len(columns["file"])), **columns})
    with job.reporter.stage(title, len(images)) as advance:
        stages.collect(
            stages.on_actors(stages.shards(images, IMAGES_PER_SHARD), PaintImages, recipe, pool=stages.Pool.of_nodes()),
            advance,
        )


def _generate(job: Validation, plan: Plan, variants: np.ndarray, first: int, seed: int) -> pa.Table:
    """A row for each new image, with all that it takes to make it again."""
    numbers = range(first, first + len(variants))
    texts, edits = (list(column) for column in zip(*(plan.variants[variant] for variant in variants), strict=True))
    names, seeds = [f"generated/{number:06d}.png" for number in numbers], [seed << 32 | number for number in numbers]
    files = [str(job.run.path / name) for name in names]
    unedited = [str(job.run.work / name) for name in names] if plan.editor else files
    _paint(job, plan.generator, "Generating", file=unedited, prompt=texts, seed=seeds, source=[""] * len(files))
    if plan.editor:  # Only generated images go in, never originals.
        _paint(job, plan.editor, "Editing", file=files, prompt=edits, seed=seeds, source=unedited)
    columns = {"image": names, "path": files, "position": pa.nulls(len(files), pa.int64())}
    return pa.table(columns | {"prompt": texts, "edit": pa.array(edits, pa.string()), "seed": seeds})


def _fill(job: Validation, plan: Plan, settings: SynthSettings, classes: list[str]) -> tuple[pa.Table, Predictions]:
    """Generates until the count is met or the attempts are spent."""
    asked = [prompts.classes_named(prompt, classes) for prompt, _ in plan.variants]
    main = (
        Counter(categories(job.real)[job.train])
        if job.labeller and not job.labeller.foreign and not any(asked)
        else Counter()
    )
    quota = Quota(settings.count, len(plan.variants), {name: count / main.total() for name, count in main.items()})
    budget, tables, boxes = settings.max_attempts or 5 * settings.count, list[pa.Table](), [Predictions.empty()]
    while (tried := sum(map(len, tables))) < budget and (lacking := quota.lacking()).any():
        per_image = REFILL_MARGIN * (tried + 1) / (len(job.accepted) + 1) if tried else 1
        wanted = np.array([math.ceil(per_image * count) for count in lacking])
        # In turns, so that a budget which ends early is shared out too.
        variants = np.nonzero(np.arange(wanted.max())[:, None] < wanted)[1][: budget - tried]
        made = _generate(job, plan, variants, tried, settings.seed)
        result, found = job.screen(made, np.ones(len(made), bool))
        found = replace(
            found, image=found.image - result.rows[0], xyxy=clip(found.xyxy, np.array([plan.generator.size] * 2))
        )
        found = found[area(found.xyxy) > 0]
        if job.labeller:
            unlabelled = label_reasons(found, [asked[variant] for variant in variants])
            result.reason[:] = np.where(result.reason.astype(bool), result.reason, unlabelled)
        sure = found[found.score >= CONFIDENT]
        for at in job.reject_repeats(result):
            own = sure[sure.image == at]
            if quota.admit(int(variants[at]), classes[np.bincount(own.label).argmax()] if len(own) else None):
                job.accepted.append(int(result.rows[at]))
                boxes.append(replace(own, image=np.full(len(own), result.rows[at])))
            else:
                result.reason[at] = "surplus: its prompt or class has enough images"
        table = job.table(made["image"].to_pylist(), result)
        tables.append(
            pa.table(
                dict(zip(table.column_names, table.columns, strict=True))
                | {name: made[name] for name in ("prompt", "edit", "seed")}
            )
        )
    return pa.concat_tables(tables), Predictions.concat(boxes)


def synth(settings: SynthSettings) -> dict[str, Any]:
    """Runs the job, or resumes it, and returns its summary."""
    real, reporter = read_images(settings.source()), Reporter(settings.quiet)
    export.refuse_inside(settings.out, real.source)
    require_images(real)
    check_state_classes(real, settings)
    if real.present.sum() < MIN_ORIGINALS:
        raise InputError(
            f"There are {real.present.sum()} originals, and at least {MIN_ORIGINALS} are needed. Add more."
        )
    captions, pairs, plan = adapting.given_captions(real, settings), adapting.given_pairs(settings), _plan(settings)
    classes = foreign_detector.class_names(settings.detector) if settings.detector else real.classes
    inputs = fingerprint([real], filter(None, (settings.captions, settings.edit_pairs, settings.lora)))
    with open_run("synth", settings, inputs) as run:
        if summary := release.finished(run, settings):
            return summary
        with connected(settings.address):
            _say_how_long(plan, settings, reporter)
            job, size = Validation(real, settings, run, reporter), plan.generator.size
            if settings.detector:
                job.labeller = Labeller(
                    job.gate, classes, FeatureCache(settings.cache_dir, 0, 0), run.work, 0, settings.detector
                )
                job.unavailable["detector"] = "the labels come from a detector that was not trained on the originals"
            examples = adapting.prepare(job, settings, size, captions)
            if settings.until == "prepare":
                return {"stopped_after": "prepare"}
            lora = settings.lora or adapting.trained(job, settings, "lora", settings.model, examples, size)
            plan = replace(plan, generator=replace(plan.generator, lora=lora))
            if plan.editor and (pairs or settings.adapt_editor):
                lora = adapting.trained(
                    job, settings, "edit_lora", settings.edit_model, pairs or examples, size, not pairs
                )
                plan = replace(plan, editor=replace(plan.editor, lora=lora))
            if settings.until == "adapt":
                return {"stopped_after": "adapt"}
            if settings.until == "generate":
                _generate(
                    job,
                    plan,
                    np.arange(min(settings.count, settings.max_attempts or settings.count)) % len(plan.variants),
                    0,
                    settings.seed,
                )
                return {"stopped_after": "generate"}
            images, boxes = _fill(job, plan, settings, classes)
            recipes = {
                name: recipe and asdict(recipe) | {"lora": recipe.lora and str(recipe.lora)}
                for name, recipe in (("generator", plan.generator), ("editor", plan.editor))
            }
            labels = Labels.plain(boxes) if job.labeller else None
            return release.conclude(
                job, images, labels, classes, [], shortfall=settings.count - len(job.accepted), **recipes
            )
