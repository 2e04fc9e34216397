"""Building blocks of the heads."""

import math
import re

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Classifiers start at this probability, so that background does not swamp the first steps.
PRIOR_LOGIT = -math.log(99)


class ConvBlock(nn.Module):
    """Convolution, batch norm and SiLU. The kernel is stored as a matrix, which the Muon optimiser needs."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.matrix = nn.Parameter(torch.randn(outputs, kernel * kernel * inputs) / math.sqrt(kernel * kernel * inputs))
        self.norm = nn.BatchNorm2d(outputs)
        self.kernel, self.stride, self.dilation = kernel, stride, dilation

    def forward(self, x: Tensor) -> Tensor:
        weight = self.matrix.view(len(self.matrix), self.kernel, self.kernel, -1).permute(0, 3, 1, 2)
        padding = self.dilation * (self.kernel // 2)
        return F.silu(self.norm(F.conv2d(x, weight, None, self.stride, padding, self.dilation)))


def channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


def paired_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU, broadcast over the leading axes."""
    shared = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0).prod(-1)
    return shared / ((a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared + 1e-6)


def drop_channels(x: Tensor, share: float, training: bool) -> Tensor:
    """Hides whole channels of a channels-last map: frozen features allow no other augmentation."""
    return x * F.dropout(x.new_ones(len(x), 1, 1, x.shape[3]), share) if training else x


def keep_outputs_exact(network: nn.Module) -> None:
    """Makes a detector decode its boxes and scores in fp32 under autocast. In bf16, edges would be pixels off."""
    last_layers = re.compile(r"bbox|cls_score|ctrness|objectness|anchor_deltas|class_")
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Linear | nn.Conv2d) and last_layers.search(name) and "subnet" not in name:
            layer.register_forward_hook(lambda _layer, _inputs, output: output.float())
