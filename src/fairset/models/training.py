"""Trains one fold's heads on frozen features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fairset.models.dense_head import Targets, dense_loss, false_alarms
from fairset.models.device import autocast, device
from fairset.models.encoder import STRIDES, Features, stack
from fairset.models.heads import Heads
from fairset.models.muon import Muon
from fairset.models.region_head import region_loss, training_boxes

BATCH, EPOCHS, MIN_STEPS = 4, 3, 300
REGIONS, FALSE_ALARMS, RANDOM_REGIONS = 24, 5, 3


@dataclass(frozen=True)
class Example:
    """An image to learn from, with boxes in its own pixels."""

    features: Features
    xyxy: np.ndarray
    label: np.ndarray
    ignored: np.ndarray

    def targets(self) -> Targets:
        xyxy, ignored = (
            torch.tensor(b * self.features.scale, device=device()).float() for b in (self.xyxy, self.ignored)
        )
        return Targets(xyxy, torch.tensor(self.label, device=device()).long(), ignored)


def _batches(examples: Sequence[Example], steps: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Shuffled batches of like shapes. Images with a rare class come up more often (repeat-factor sampling)."""
    present = [np.unique(example.label) for example in examples]
    share = np.bincount(np.concatenate([*present, [0]]).astype(int)) / len(examples)
    repeats = np.array([np.clip(np.sqrt(0.2 / share[labels]), 1, 3).max(initial=1) for labels in present])
    grids = np.array([example.features.grid for example in examples])
    batches: list[np.ndarray] = []
    while len(batches) < steps:
        drawn = rng.permutation(np.repeat(np.arange(len(examples)), (repeats + rng.random(len(repeats))).astype(int)))
        drawn = np.resize(drawn, max(BATCH, len(drawn) // BATCH * BATCH))
        batches += list(rng.permutation(drawn[np.argsort(grids[drawn, 0], kind="stable")].reshape(-1, BATCH)))
    return batches[:steps]


def _random_boxes(shapes: torch.Tensor, features: Features) -> torch.Tensor:
    shape = shapes[torch.randint(len(shapes), (RANDOM_REGIONS,))]
    centre = torch.rand_like(shape) * shape.new_tensor(features.grid[::-1]) * STRIDES["semantic"]
    return torch.cat([centre - shape / 2, centre + shape / 2], 1)


def training_steps(images: int) -> int:
    """Few passes: heads that train longer find no more errors, because they learn the wrong labels too."""
    return max(MIN_STEPS, EPOCHS * images // BATCH)


def train(heads: Heads, examples: Sequence[Example], steps: int, seed: int, pace: float = 1) -> Iterator[int]:
    """Yields the number of steps taken. `pace` scales the learning rate."""
    torch.manual_seed(seed)
    targets = [example.targets() for example in examples]
    shapes = torch.cat([*(t.xyxy[:, 2:] - t.xyxy[:, :2] for t in targets), torch.full((1, 2), 32.0, device=device())])
    matrices = [p for name, p in heads.named_parameters() if name.endswith("matrix")]
    others = [p for name, p in heads.named_parameters() if not name.endswith("matrix")]
    # Muon reaches in a few hundred steps what AdamW alone needs several times as many for.
    optimisers = [
        Muon(matrices, 0.01 * pace),
        torch.optim.AdamW(others, 0.005 * pace, weight_decay=0.05, betas=(0.9, 0.98), fused=True),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 20, 1, 1.4 * (1 - step / steps)))
        for optimiser in optimisers
    ]
    heads.train()
    for step, rows in enumerate(_batches(examples, steps, np.random.default_rng(seed)), 1):
        maps, batch = stack([examples[row].features for row in rows]), [targets[row] for row in rows]
        with autocast():
            cells = heads.dense(maps)
        alarms = [false_alarms(cells, n, wanted, FALSE_ALARMS) for n, wanted in enumerate(batch)]
        anywhere = [_random_boxes(shapes, examples[row].features) for row in rows]
        xyxy = torch.stack([training_boxes(*parts, REGIONS) for parts in zip(batch, alarms, anywhere, strict=True)])
        with autocast():
            regions = heads.region(heads.region.prepare(maps), xyxy)
        (dense_loss(cells, batch) + region_loss(regions, xyxy, batch)).backward()
        for head in (heads.dense, heads.region):
            torch.nn.utils.clip_grad_norm_(head.parameters(), 5, foreach=True)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        yield step
    heads.eval()
