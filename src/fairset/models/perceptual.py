"""The standard measures of likeness and quality, from torchmetrics."""

import functools
from collections.abc import Sequence
from pathlib import Path
from pickle import UnpicklingError

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from torchmetrics.functional.image import multiscale_structural_similarity_index_measure
from torchmetrics.functional.image.lpips import _LPIPS
from torchmetrics.image.fid import NoTrainInceptionV3

from fairset.errors import InputError
from fairset.models.device import autocast, device
from fairset.models.embedder import squares
from fairset.models.pretrained import load_dino, normalise
from fairset.models.weights import weights_file

# The least that MS-SSIM's five scales allow, and the size of the patches that LPIPS was fitted on.
SSIM_SIDE, LPIPS_SIDE, DINO_SIDE, INCEPTION_SIDE = 176, 64, 196, 299
Pictures = Sequence[np.ndarray]


def pairs_at_once() -> int:
    return 64 if device().type == "cuda" else 8  # A CPU is quicker on what fits its cache.


def _batch(pictures: Pictures, side: int) -> torch.Tensor:
    return torch.as_tensor(squares(pictures, side), device=device()).permute(0, 3, 1, 2)


@torch.inference_mode()
def ms_ssim(ours: Pictures, theirs: Pictures) -> np.ndarray:
    a, b = (_batch(pictures, SSIM_SIDE) / 255 for pictures in (ours, theirs))
    return (
        multiscale_structural_similarity_index_measure(a, b, data_range=1.0, reduction="none").reshape(-1).cpu().numpy()
    )


def _convolutions(vgg: Path) -> dict[str, torch.Tensor]:
    try:
        weights = load_file(vgg) if vgg.suffix == ".safetensors" else torch.load(vgg, weights_only=True, mmap=True)
        return {name: values for name, values in weights.items() if name.startswith("features.")}
    except (SafetensorError, RuntimeError, UnpicklingError, AttributeError) as error:
        raise InputError(f"{vgg} is no file of weights. LPIPS needs torchvision's VGG-16.") from error


class Lpips:
    def __init__(self, vgg: Path) -> None:
        """`vgg` holds torchvision's VGG-16 weights. The layers that LPIPS adds come with torchmetrics."""
        weights = _convolutions(vgg)
        # The public class takes no weights file, and would fetch them from a second place.
        self.network = _LPIPS(net="vgg", pnet_rand=True).eval()
        layers = [layer for layer in self.network.net.modules() if isinstance(layer, nn.Conv2d)]
        numbers = sorted({int(name.split(".")[1]) for name in weights})
        if len(numbers) != len(layers):
            raise InputError(f"{vgg} does not hold VGG-16's weights, which LPIPS needs.")
        for layer, number in zip(layers, numbers, strict=True):
            layer.load_state_dict({part: weights[f"features.{number}.{part}"] for part in ("weight", "bias")})
        self.network.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def __call__(self, ours: Pictures, theirs: Pictures) -> np.ndarray:
        a, b = (_batch(pictures, LPIPS_SIDE) / 255 for pictures in (ours, theirs))
        with autocast():
            return self.network(a, b, normalize=True).flatten().float().cpu().numpy()


@functools.cache
def lpips(vgg: str) -> Lpips:
    return Lpips(weights_file(vgg))


@torch.inference_mode()
def dino_features(pictures: Pictures) -> np.ndarray:
    return load_dino()(normalise(squares(pictures, DINO_SIDE))).pooler_output.float().cpu().numpy()


class Inception:
    def __init__(self, weights: Path | None) -> None:
        try:
            self.network = NoTrainInceptionV3("inception-v3-compat", ["2048"], str(weights) if weights else None).to(
                device()
            )
        except (OSError, RuntimeError, UnpicklingError) as error:
            raise InputError(
                f"FID's weights could not be loaded ({type(error).__name__}). Give --fid-weights."
            ) from error

    @torch.inference_mode()
    def features(self, pictures: Pictures) -> np.ndarray:
        """The network scales each picture itself, as FID's figures depend on how that is done."""
        batches = (torch.tensor(picture, device=device()).permute(2, 0, 1)[None] for picture in pictures)
        return torch.cat([self.network(batch) for batch in batches]).cpu().numpy()


@functools.cache
def inception(weights: str) -> Inception:
    """FID's own network, from a file or, given none, from torch-fidelity's usual source."""
    return Inception(weights_file(weights) if weights else None)
