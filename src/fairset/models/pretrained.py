"""Loads public pretrained networks, frozen, on this process's device. Each loads once, and stages share it."""

import functools
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.utils import disable_progress_bars
from torch import Tensor, nn

from fairset.data import storage
from fairset.errors import InputError
from fairset.models.device import device, has_fast_fused_attention, precision

DINO = "facebook/dinov2-small"
DINO_PATCH = 14
RESNET = "timm/resnet18.a1_in1k"
MODEL_FILES = ("config.json", "model.safetensors")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def model_file(model: str, file: str) -> Path:
    """A file of a model in a local folder or on Hugging Face. The hub is asked only if its cache lacks the file."""
    if Path(model).is_dir():
        if not Path(model, file).is_file():
            raise InputError(f"{model} has no {file}. Give a model's folder, with safetensors weights.")
        return Path(model, file)
    try:
        disable_progress_bars()
        cached = huggingface_hub.try_to_load_from_cache(model, file)
        return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(model, file))
    except Exception as error:  # The hub's client raises errors of many unrelated kinds.
        raise InputError(
            f"The weights of {model} could not be fetched ({type(error).__name__}). Check the name and the connection "
            f"to huggingface.co, or run `hf download {model}` elsewhere and point HF_HOME at a copy of that cache."
        ) from None


def weights_file(name: str) -> Path:
    """A file by its path or URI, or as `owner/model/file` on Hugging Face."""
    if (path := storage.location(name)).is_file():
        return storage.local(path)
    if path.is_absolute() or name.count("/") < 2:
        raise InputError(f"{name} is neither a file nor owner/model/file on Hugging Face.")
    *model, file = name.split("/", 2)
    return model_file("/".join(model), file)


def weights_folder(model: str, *more_files: str) -> Path:
    return [model_file(model, file) for file in (*more_files, *MODEL_FILES)][-1].parent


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


def normalise(pixels: Tensor, mean: tuple[float, ...] = IMAGENET_MEAN, std: tuple[float, ...] = IMAGENET_STD) -> Tensor:
    """A batch of RGB bytes, channels last, as a network's input."""
    pixels = pixels.to(device()).float() / 255
    return ((pixels - pixels.new_tensor(mean)) / pixels.new_tensor(std)).permute(0, 3, 1, 2).to(precision())
