"""Batches from a finished `synth` run's generator, through that run's gate, in the calling process."""

import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fairset.data import storage
from fairset.errors import InputError
from fairset.jobs.pools import inline
from fairset.jobs.progress import Reporter
from fairset.jobs.review import is_reviewed
from fairset.jobs.run_folder import finished_run
from fairset.review.run import Run
from fairset.review.session import Review
from fairset.synthesis.checks import Check

if TYPE_CHECKING:
    from fairset.jobs.generating import Round
    from fairset.jobs.screener import Screener
    from fairset.models.diffusion import Recipe

# Small rounds bring the first image soon, and a cancelled batch to its end.
IMAGES_AT_ONCE = 8


@dataclass(frozen=True)
class FoundBox:
    label: str
    xyxy: tuple[float, ...]
    score: float


@dataclass(frozen=True)
class Generated:
    png: bytes
    boxes: list[FoundBox]
    prompt: str
    edit: str | None
    seed: int
    similarity: float  # This and the next two are to the nearest original.
    ms_ssim: float
    lpips: float | None


@dataclass(frozen=True)
class BatchSummary:
    requested: int
    accepted: int
    attempts: int
    rejected: dict[str, int]
    checks: list[Check]


def check_servable(run: Path) -> dict[str, Any]:
    """The run's summary, if its generator's images may leave the house."""
    summary = finished_run(run).summary or {}
    if summary["command"] != "synth":
        raise InputError(f"{run} is a {summary['command']} run. A generator comes from `fairset synth`.")
    if summary["release"] == "withheld":
        failed = ", ".join(check["name"] for check in summary["checks"] if check["status"] == "failed")
        raise InputError(f"{run} failed its checks ({failed}), so its generator is not served.")
    if summary["release"] == "waiting":
        raise InputError(
            f"No faces could be compared in {run}, and no one can review images on demand. "
            "Run `synth` with face models, or run it again with --no-one-to-protect if you can state that."
        )
    if is_reviewed(run):
        review = Review(Run(run))
        if review.privacy.recognised() or ((turing := review.turing.result()) and not turing.passed):
            raise InputError(
                f"In {run} people recognised an original, or failed it in the Turing test. It is not served."
            )
    return summary


class OnDemand:
    def __init__(self, run: Path) -> None:
        from fairset.jobs.screener import StoredScreener
        from fairset.models.diffusion import painter

        self.run, self.summary = run, check_servable(run)
        self.stored = StoredScreener(storage.local(run / "gate"))
        self.classes: list[str] = (self.stored.manifest["labeller"] or {}).get("classes", [])
        self.generator = self._recipe("generator", "lora")
        self.editor = self._recipe("editor", "edit_lora") if self.summary["editor"] else None
        for recipe in filter(None, (self.generator, self.editor)):
            painter(recipe)

    def _recipe(self, use: str, lora: str) -> "Recipe":
        from fairset.models.diffusion import Recipe

        recipe = Recipe(**self.summary[use])  # The run may have moved, with its LoRAs.
        return replace(recipe, lora=str(self.run / lora)) if (self.run / lora).exists() else recipe

    def _items(self, done: "Round") -> Iterator[Generated]:
        for row, image in zip(done.rows, done.images.to_pylist(), strict=True):
            if image["accepted"]:
                own = done.boxes[done.boxes.image == row]
                found = zip(own.label.tolist(), own.xyxy.tolist(), own.score.tolist(), strict=True)
                boxes = [FoundBox(self.classes[label], tuple(xyxy), score) for label, xyxy, score in found]
                about = (image[name] for name in ("prompt", "edit", "seed", "similarity", "ms_ssim", "lpips"))
                yield Generated(Path(image["path"]).read_bytes(), boxes, *about)

    def _checks(self, screener: "Screener", seed: int) -> list[Check]:
        from fairset.jobs import set_checks

        if not screener.accepted:
            return [screener.planted_copies, set_checks.NONE_ACCEPTED]
        real, slack = (
            storage.read_table(self.stored.folder / "features.parquet"),
            self.summary["settings"]["distance_slack"],
        )
        ours = set_checks.describe(screener.gate, np.array(screener.accepted), None, np.random.default_rng(seed))
        batch_only = "it is measured by `synth` and `validate`, not for a served batch"
        quality = set_checks.quality_checks(real, ours, seed, slack, batch_only)
        return [*set_checks.privacy_checks(screener), *quality, Check.not_measured("Utility", batch_only)]

    def batch(
        self, count: int, seed: int, prompt: str | None, stop: threading.Event
    ) -> Iterator[Generated | BatchSummary]:
        """Ends without a summary once `stop` is set. `seed` is below 2³¹."""
        from fairset.jobs.generating import Plan, fill
        from fairset.models.diffusion import Cancelled, cancelled_by

        settings, reasons = self.summary["settings"], Counter[str | None]()
        plan = Plan.of(prompt or settings["prompt"], settings["edit"], self.generator, self.editor, seed)
        with tempfile.TemporaryDirectory(prefix="fairset-") as scratch:
            screener = self.stored.open(Path(scratch), Reporter(quiet=True))
            rounds = fill(screener, plan, count, self.summary["class_shares"], Path(scratch), at_once=IMAGES_AT_ONCE)
            while not stop.is_set():
                try:
                    # Set anew for each round, because the caller may go on in another thread.
                    with inline(), cancelled_by(stop):
                        done = next(rounds, None)
                        checks = [] if done else self._checks(screener, seed)
                except Cancelled:
                    return
                if done is None:
                    rejected = {reason: images for reason, images in reasons.most_common() if reason}
                    yield BatchSummary(count, reasons[None], reasons.total(), rejected, checks)
                    return
                reasons.update(done.images["reason"].to_pylist())
                yield from self._items(done)
