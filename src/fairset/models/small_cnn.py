"""The ciFAIR paper's encoder: a small CNN trained to classify the train split, whose pooled features are used."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairset.models.device import autocast, device
from fairset.models.pretrained import normalise

SIDE, BATCH, EPOCHS, MIN_STEPS = 32, 128, 8, 100
WIDTHS = (3, 32, 64, 128, 128)
MAX_SHIFT = 3


def body() -> nn.Module:
    layers: list[nn.Module] = []
    for number in range(len(WIDTHS) - 1):
        convolution = nn.Conv2d(WIDTHS[number], WIDTHS[number + 1], 3, 2 if number in (1, 2) else 1, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(WIDTHS[number + 1]), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def training_steps(images: int) -> int:
    return max(MIN_STEPS, EPOCHS * images // BATCH)


def train(network: nn.Module, views: Tensor, labels: Tensor) -> Iterator[None]:
    """Yields after each step."""
    model = nn.Sequential(network, nn.Linear(WIDTHS[-1], int(labels.max()) + 1)).to(device())
    steps, optimiser = training_steps(len(views)), torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for step in range(steps):
        rows, (x, y) = torch.randint(len(views), (BATCH,)), torch.randint(2 * MAX_SHIFT + 1, (2,)).tolist()
        batch = F.pad(normalise(views[rows].flip(2) if step % 2 else views[rows]), (MAX_SHIFT,) * 4)
        with autocast():
            loss = F.cross_entropy(model(batch[..., y : y + SIDE, x : x + SIDE]), labels[rows].to(device()))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        yield
