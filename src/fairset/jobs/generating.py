"""Generates, edits, screens and labels images in rounds, until enough are accepted."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

from fairset.actors.generation import PaintImages
from fairset.data.boxes import area, clip
from fairset.data.opinions import Predictions
from fairset.jobs import stages
from fairset.jobs.progress import Reporter
from fairset.jobs.screener import Screener
from fairset.models.diffusion import Recipe
from fairset.synthesis import prompts
from fairset.synthesis.labelling import CONFIDENT, Quota, label_reasons

IMAGES_PER_SHARD = 16
# A refill asks for a little more than the acceptance rate so far suggests, to save another round.
REFILL_MARGIN = 1.2
ATTEMPTS_PER_IMAGE = 5


@dataclass(frozen=True)
class Plan:
    variants: list[tuple[str, str | None]]  # A prompt and an edit.
    generator: Recipe
    editor: Recipe | None
    seed: int

    @classmethod
    def of(cls, prompt: str, edit: str | None, generator: Recipe, editor: Recipe | None, seed: int) -> "Plan":
        variants = list(product(prompts.expand(prompt), prompts.expand(edit) if edit else [None]))
        prompts.require_few(len(variants), f"{prompt} with {edit}")
        return cls(
            [variants[n] for n in np.random.default_rng(seed).permutation(len(variants))], generator, editor, seed
        )


@dataclass(frozen=True)
class Round:
    images: pa.Table
    rows: np.ndarray  # Their numbers in the gate.
    boxes: Predictions  # Of those that were accepted.


def _paint(recipe: Recipe, title: str, reporter: Reporter, **columns: list) -> None:
    images = pa.table({"row": range(len(columns["file"])), **columns})
    with reporter.stage(title, len(images)) as advance:
        stages.through(images, IMAGES_PER_SHARD, advance, PaintImages, recipe, whole_nodes=True)


def generate(
    plan: Plan, variants: np.ndarray, first: int, folder: Path, reporter: Reporter, edit: bool = True
) -> pa.Table:
    """A row for each new image in `folder`, with all that it takes to make it again."""
    numbers = range(first, first + len(variants))
    texts, edits = (list(column) for column in zip(*(plan.variants[variant] for variant in variants), strict=True))
    # With its variant in its name, a file that an earlier attempt left is never taken for another prompt's.
    names = [f"{number:06d}-{variant}.png" for number, variant in zip(numbers, variants, strict=True)]
    seeds = [plan.seed << 32 | number for number in numbers]
    files = [str(folder / "generated" / name) for name in names]
    unedited = [str(folder / "unedited" / name) for name in names] if plan.editor else files
    _paint(plan.generator, "Generating", reporter, file=unedited, prompt=texts, seed=seeds, source=[""] * len(files))
    if plan.editor and edit:  # Only generated images go in, never originals.
        _paint(plan.editor, "Editing", reporter, file=files, prompt=edits, seed=seeds, source=unedited)
    columns = {
        "image": [f"generated/{name}" for name in names],
        "path": files,
        "position": pa.nulls(len(files), pa.int64()),
    }
    return pa.table(columns | {"prompt": texts, "edit": pa.array(edits, pa.string()), "seed": seeds})


def _judge(screener: Screener, made: pa.Table, variants: np.ndarray, plan: Plan, quota: Quota) -> Round:
    result, found = screener.screen(made, np.ones(len(made), bool))
    found = replace(found, xyxy=clip(found.xyxy, np.array([plan.generator.size] * 2)))
    found, classes = found[area(found.xyxy) > 0], screener.labeller.classes if screener.labeller else []
    if screener.labeller:
        asked = [prompts.classes_named(prompt, classes) for prompt in made["prompt"].to_pylist()]
        for reason, images in label_reasons(replace(found, image=found.image - result.rows[0]), asked).items():
            result.reject(result.rows[images], reason)
    screener.reject_repeats(result)
    sure = found[found.score >= CONFIDENT]
    for at in np.flatnonzero(result.passing):
        own = sure.label[slice(*np.searchsorted(sure.image, result.rows[at] + np.arange(2)))]
        if not quota.admit(int(variants[at]), classes[np.bincount(own).argmax()] if len(own) else None):
            result.reason[at] = "surplus: its prompt or class has enough images"
    screener.accepted += (accepted := result.rows[result.passing]).tolist()
    images = screener.table(made["image"].to_pylist(), result)
    for name in ("prompt", "edit", "seed"):
        images = images.append_column(name, made[name])
    return Round(images, result.rows, sure[np.isin(sure.image, accepted)])


def fill(
    screener: Screener,
    plan: Plan,
    count: int,
    class_shares: dict[str | None, float],
    folder: Path,
    attempts: int | None = None,
    at_once: int | None = None,
) -> Iterator[Round]:
    """Until the count is met or the attempts are spent. `class_shares` hold unless the prompts name classes."""
    classes = screener.labeller.classes if screener.labeller else []
    chosen = any(prompts.classes_named(prompt, classes) for prompt, _ in plan.variants)
    quota = Quota(count, len(plan.variants), {} if chosen else class_shares)
    budget, tried = attempts or ATTEMPTS_PER_IMAGE * count, 0
    while tried < budget and (lacking := quota.lacking()).any():
        per_image = REFILL_MARGIN * (tried + 1) / (len(screener.accepted) + 1) if tried and not at_once else 1
        wanted = np.array([math.ceil(per_image * images) for images in lacking])
        # In turns, the neediest first, so that a budget which ends early is shared out too.
        order = np.argsort(-wanted, kind="stable")
        variants = order[np.nonzero(np.arange(wanted.max())[:, None] < wanted[order])[1]][: budget - tried][:at_once]
        yield _judge(screener, generate(plan, variants, tried, folder, screener.gate.reporter), variants, plan, quota)
        tried += len(variants)
