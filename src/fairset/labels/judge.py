"""Learns what errors look like in this data set, through these detectors, and gives each case a probability.

The given labels hold errors too, so they are no clean negatives. But if a case is an error with probability p, and
there are r real errors for each planted one, then planted and given cases that look like it occur in the ratio
p / r to 1. A small network for p is fitted to that ratio. A real error costs it a bounded loss, so it can stay sure
of cases that look exactly like planted ones; boosted trees, in its place, learn to excuse them.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fairset.labels.cases import Cases
from fairset.labels.kinds import MISSING, NO_ERROR

MAX_GIVEN_CASES = 30_000
HIDDEN = 32
STEPS = 400
BATCH = 512
# Strong decay ranks best but leaves the network timid, which the calibration then undoes.
DECAY = 2e-3
FIRST_RATIO = 0.03
# Correct labels are taken to be rare above the score that this share of the planted errors reaches.
CLEAR_SHARES = np.linspace(0.5, 0.75, 6)
# Real errors are never spread quite like planted ones. Without headroom the clearest would stop well short of 1.
HEADROOM = 1.3
# The network has next to no examples that the detectors see more faintly than this share of the planted misses.
FAINT_SHARE = 0.02


@dataclass(frozen=True)
class Judge:
    """One network for each fold, stacked along the first axis. Each was fitted on the other folds' cases."""

    tensors: dict[str, Tensor]

    def logits(self, figures: Tensor, label: Tensor) -> Tensor:
        """Folds × cases × (each kind of error, then the fix of each kind being right)."""
        t = self.tensors
        x = ((figures - t["mean"]) / t["spread"]).clamp(-4, 4)
        hidden = F.silu(x @ t["input"] + t["class"][:, label] + t["hidden_bias"])
        return (hidden @ t["output"] + x @ t["direct"] + t["bias"]) * t["slope"] + t["offset"]

    @torch.no_grad()
    def own_logits(self, cases: Cases, fold: np.ndarray) -> Tensor:
        return self.logits(torch.tensor(cases.figures), torch.tensor(cases.label))[
            fold[cases.image], np.arange(len(cases))
        ]

    def weigh(self, cases: Cases, fold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each case and kind: the probability of that error, and that the suggested fix would then be right."""
        errors, fixes = self.own_logits(cases, fold).double().chunk(2, 1)
        # Beyond its examples a network can say anything, even that a smudge is surely an object.
        faint = float(self.tensors["faint"])
        trust = np.minimum(cases.support / faint, 1)[:, None] if faint else 1
        return _log_probabilities(errors).exp().numpy() * trust, fixes.sigmoid().numpy()


def _log_probabilities(logits: Tensor) -> Tensor:
    return F.pad(logits, (1, 0)).log_softmax(-1)[..., 1:]


def _loss(logits: Tensor, outcome: Tensor, repaired: Tensor, ratio: Tensor) -> Tensor:
    """For each case. `outcome` is 0 for a given case and 1 + the kind's column for a planted one."""
    errors, fixes = logits.chunk(2, -1)
    wanted = F.one_hot(outcome, len(ratio) + 1)
    planted = F.pad(_log_probabilities(errors) - ratio.log(), (1, 0)).log_softmax(-1)
    fixed = F.logsigmoid(torch.where(repaired[:, None], fixes, -fixes))
    return -(planted * wanted).sum(-1) - (fixed * wanted[:, 1:]).sum(-1)


def real_per_planted(given: np.ndarray, planted: np.ndarray) -> float:
    """Given cases for each planted one, among those that score so high that few correct labels do."""
    if not len(planted):
        return FIRST_RATIO
    cuts = np.quantile(planted, 1 - CLEAR_SHARES)
    real, known = ((scores[:, None] >= cuts).sum(0) for scores in (given, planted))
    best = np.argmin((real + 2 * np.sqrt(real + 1)) / known)  # Every cut-off gives an upper bound.
    return float(HEADROOM * (real[best] + 0.5) / known[best])


def _calibrate(logits: Tensor, outcome: Tensor, repaired: Tensor, ratio: Tensor) -> dict[str, Tensor]:
    """A slope and an offset for each output, fitted on cases that its network never saw."""
    log_slope, offset = (torch.zeros(logits.shape[1], requires_grad=True) for _ in range(2))
    optimiser = torch.optim.LBFGS([log_slope, offset], max_iter=40, line_search_fn="strong_wolfe")

    def cost() -> Tensor:
        optimiser.zero_grad()
        prior = 2 * log_slope.square().sum() + 0.1 * offset.square().sum()
        total = (_loss(logits * log_slope.exp() + offset, outcome, repaired, ratio).sum() + prior) / len(logits)
        total.backward()
        return total

    optimiser.step(cost)
    return {"slope": log_slope.exp(), "offset": offset}


def fit_judge(
    cases: Cases, kinds: tuple[int, ...], fold: np.ndarray, classes: int, seed: int, fewest_errors: float = 0
) -> Judge:
    """`fold` has a row for each image. The set is taken to hold at least `fewest_errors` real ones."""
    random = torch.Generator().manual_seed(seed)
    kept = min(1, MAX_GIVEN_CASES / max(1, int((cases.planted == NO_ERROR).sum())))
    cases = cases[(cases.planted != NO_ERROR) | (torch.rand(len(cases), generator=random).numpy() < kept)]
    outcomes = np.where(cases.planted == NO_ERROR, 0, np.searchsorted(kinds, cases.planted) + 1)
    figures, label, outcome, repaired = map(torch.tensor, (cases.figures, cases.label, outcomes, cases.repaired))
    folds, inputs, outputs = int(fold.max()) + 1, figures.shape[1], 2 * len(kinds)
    learns = torch.arange(folds)[:, None] != torch.tensor(fold[cases.image])
    weights = {
        "input": torch.randn(folds, inputs, HIDDEN, generator=random) / inputs**0.5,
        "class": torch.zeros(folds, classes, HIDDEN),
        "output": torch.randn(folds, HIDDEN, outputs, generator=random) / HIDDEN,
        "direct": torch.zeros(folds, inputs, outputs),
    }
    biases = {"hidden_bias": torch.zeros(folds, 1, HIDDEN), "bias": torch.full((folds, 1, outputs), -2.0)}
    learnt = {name: values.requires_grad_() for name, values in (weights | biases).items()}
    found = cases.support[cases.planted == MISSING]
    faint = torch.tensor(np.quantile(found, FAINT_SHARE) if len(found) else 0.0)
    fixed = {"mean": figures.mean(0), "spread": figures.std(0, correction=0) + 1e-3, "faint": faint}
    judge = Judge(learnt | fixed | {"slope": torch.ones(outputs), "offset": torch.zeros(outputs)})

    def estimate_ratio() -> Tensor:
        columns = enumerate(judge.weigh(cases, fold)[0].T, 1)
        ratios = torch.tensor([real_per_planted(p[outcomes == 0], p[outcomes == n]) for n, p in columns])
        return ratios.clamp(min=kept * fewest_errors / max(1, int(np.count_nonzero(outcomes))))

    optimiser = torch.optim.Adam(learnt.values(), fused=True)
    ratio = torch.full((len(kinds),), FIRST_RATIO)
    for step in range(STEPS):
        if step in (STEPS // 4, STEPS // 2):
            ratio = estimate_ratio()
        rows = torch.randint(len(cases), (BATCH,), generator=random)
        loss = _loss(judge.logits(figures[rows], label[rows]), outcome[rows], repaired[rows], ratio)
        optimiser.zero_grad()
        ((loss * learns[:, rows]).mean(1).sum() + DECAY * sum(w.square().sum() for w in weights.values())).backward()
        optimiser.param_groups[0]["lr"] = 0.03 * min(1, 2 * (1 - step / STEPS))
        optimiser.step()
    ratio = estimate_ratio()
    calibration = _calibrate(judge.own_logits(cases, fold), outcome, repaired, ratio)
    tensors = judge.tensors | calibration | {"ratio": ratio / kept}
    return Judge({name: values.detach() for name, values in tensors.items()})
