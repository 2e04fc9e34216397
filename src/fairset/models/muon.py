"""The Muon optimiser, in the device's own precision.

torch's always computes in bf16. A CPU without bf16 units emulates that, which makes a training step thrice as slow.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from fairset.models.device import precision

MOMENTUM, WEIGHT_DECAY = 0.9, 0.1
# Jordan's polynomial, which pushes all singular values toward 1 in a few rounds.
LINEAR, CUBIC, QUINTIC, ROUNDS = 3.4445, -4.775, 2.0315, 4
# The root mean square of a typical AdamW update, so that learning rates mean the same for both.
UPDATE_SIZE = 0.2


def _orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(ROUNDS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=CUBIC, alpha=QUINTIC), matrix, beta=LINEAR)
    return matrix


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], rate: float) -> None:
        super().__init__(matrices, {"lr": rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            average = self.state[matrix].setdefault("average", matrix.new_zeros(matrix.shape))
            ahead = matrix.grad.lerp(average.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM)
            stride = group["lr"] * UPDATE_SIZE * max(matrix.shape) ** 0.5
            matrix.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(_orthogonalised(ahead.to(precision())), alpha=stride)
