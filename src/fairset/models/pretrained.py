"""Loads public pretrained networks, frozen, on this process's device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fairset.errors import InputError
from fairset.models.device import device, has_fast_fused_attention, precision

DINO = "facebook/dinov2-small"
DINO_PATCH = 14
RESNET = "timm/resnet18.a1_in1k"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def frozen(name: str, load: Callable[[], nn.Module]) -> nn.Module:
    try:
        model = load()
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"The weights of {name} could not be fetched ({str(error).splitlines()[0]}). Connect to huggingface.co "
            f"once, or run `hf download {name}` elsewhere and point HF_HOME at a copy of that cache."
        ) from error
    return model.eval().requires_grad_(False).to(device(), precision())


def _attention_by_head(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *_: Any, scaling: float, **__: Any
) -> tuple[Tensor, None]:
    """One head at a time, so that its score matrix stays in the CPU's cache."""
    heads = zip((query * scaling).unbind(1), key.unbind(1), value.unbind(1), strict=True)
    return torch.stack([(q @ k.mT).softmax(-1) @ v for q, k, v in heads], dim=2), None


def load_dino() -> nn.Module:
    import transformers  # Takes seconds, and a warm feature cache never needs it.

    transformers.logging.disable_progress_bar()
    transformers.AttentionInterface.register("by_head", _attention_by_head)
    attention = "sdpa" if has_fast_fused_attention() else "by_head"
    return frozen(DINO, lambda: transformers.Dinov2Model.from_pretrained(DINO, attn_implementation=attention))


def load_timm(name: str, **options: Any) -> nn.Module:
    import timm

    model = frozen(name, lambda: timm.create_model(name.removeprefix("timm/"), pretrained=True, **options))
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def normalise(pixels: Tensor, mean: tuple[float, ...] = IMAGENET_MEAN, std: tuple[float, ...] = IMAGENET_STD) -> Tensor:
    """A batch of RGB bytes, channels last, as a network's input."""
    pixels = pixels.to(device()).float() / 255
    return ((pixels - pixels.new_tensor(mean)) / pixels.new_tensor(std)).permute(0, 3, 1, 2).to(precision())
