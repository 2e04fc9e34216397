"""Loads public pretrained networks, frozen, on this process's device. Each loads once, and stages share it."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairset.models.device import device, has_fast_fused_attention, precision
from fairset.models.weights import DINO, weights_folder

DINO_PATCH = 14
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def frozen(model: nn.Module) -> nn.Module:
    return model.eval().requires_grad_(False).to(device(), precision())


def _attention_by_head(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *_: Any, scaling: float, **__: Any
) -> tuple[Tensor, None]:
    """One head at a time, so that its score matrix stays in the CPU's cache."""
    heads = zip((query * scaling).unbind(1), key.unbind(1), value.unbind(1), strict=True)
    return torch.stack([(q @ k.mT).softmax(-1) @ v for q, k, v in heads], dim=2), None


@functools.cache
def load_dino() -> nn.Module:
    import transformers  # Takes seconds, and a warm feature cache never needs it.

    transformers.logging.disable_progress_bar()
    transformers.AttentionInterface.register("by_head", _attention_by_head)
    attention = "sdpa" if has_fast_fused_attention() else "by_head"
    return frozen(transformers.Dinov2Model.from_pretrained(weights_folder(DINO), attn_implementation=attention))


@functools.cache
def load_timm(name: str, **options: Any) -> nn.Module:
    import timm

    model = frozen(timm.create_model(f"local-dir:{weights_folder(name)}", pretrained=True, **options))
    return model.to(memory_format=torch.channels_last)


def normalise(
    pixels: Tensor | np.ndarray, mean: tuple[float, ...] = IMAGENET_MEAN, std: tuple[float, ...] = IMAGENET_STD
) -> Tensor:
    """A batch of RGB bytes, channels last, as a network's input."""
    pixels = torch.as_tensor(pixels, device=device()).float() / 255
    return ((pixels - pixels.new_tensor(mean)) / pixels.new_tensor(std)).permute(0, 3, 1, 2).to(precision())
