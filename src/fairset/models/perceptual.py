"""The standard measures of likeness and quality, from torchmetrics."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn
from torchmetrics.functional.image import multiscale_structural_similarity_index_measure
from torchmetrics.functional.image.lpips import _LPIPS
from torchmetrics.image.fid import NoTrainInceptionV3

from fairset.errors import InputError
from fairset.models.device import autocast, device
from fairset.models.embedder import squares
from fairset.models.pretrained import load_dino, normalise

# The least that MS-SSIM's five scales allow, and the size of the patches that LPIPS was fitted on.
SSIM_SIDE, LPIPS_SIDE, DINO_SIDE, INCEPTION_SIDE = 176, 64, 196, 299
Pictures = Sequence[np.ndarray]


def _batch(pictures: Pictures, side: int) -> torch.Tensor:
    return squares(pictures, side).to(device()).permute(0, 3, 1, 2)


@torch.inference_mode()
def ms_ssim(ours: Pictures, theirs: Pictures) -> np.ndarray:
    a, b = (_batch(pictures, SSIM_SIDE) / 255 for pictures in (ours, theirs))
    return (
        multiscale_structural_similarity_index_measure(a, b, data_range=1.0, reduction="none").reshape(-1).cpu().numpy()
    )


class Lpips:
    def __init__(self, vgg: Path) -> None:
        """`vgg` holds torchvision's VGG-16 weights. The layers that LPIPS adds come with torchmetrics."""
        # The public class takes no weights file, and would fetch them from a second place.
        self.network = _LPIPS(net="vgg", pnet_rand=True).eval().to(device())
        weights = load_file(vgg) if vgg.suffix == ".safetensors" else torch.load(vgg, weights_only=True)
        layers = [layer for layer in self.network.net.modules() if isinstance(layer, nn.Conv2d)]
        numbers = sorted({int(name.split(".")[1]) for name in weights if name.startswith("features.")})
        if len(numbers) != len(layers):
            raise InputError(f"{vgg} does not hold VGG-16's weights, which LPIPS needs.")
        for layer, number in zip(layers, numbers, strict=True):
            layer.load_state_dict({part: weights[f"features.{number}.{part}"] for part in ("weight", "bias")})

    @torch.inference_mode()
    def __call__(self, ours: Pictures, theirs: Pictures) -> np.ndarray:
        with autocast():
            distances = self.network(
                *(_batch(pictures, LPIPS_SIDE) / 255 for pictures in (ours, theirs)), normalize=True
            )
        return distances.flatten().float().cpu().numpy()


class DinoFeatures:
    def __init__(self) -> None:
        self.network = load_dino()

    @torch.inference_mode()
    def __call__(self, pictures: Pictures) -> np.ndarray:
        return self.network(normalise(squares(pictures, DINO_SIDE))).pooler_output.float().cpu().numpy()


class InceptionFeatures:
    """FID's own network, from a file or else from torch-fidelity's usual source."""

    def __init__(self, weights: str | None) -> None:
        try:
            self.network = NoTrainInceptionV3("inception-v3-compat", ["2048"], weights).to(device())
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"FID's weights could not be loaded ({type(error).__name__}); give --fid-weights"
            ) from error

    @torch.inference_mode()
    def __call__(self, pictures: Pictures) -> np.ndarray:
        return torch.cat([self.network(_batch([picture], INCEPTION_SIDE)) for picture in pictures]).cpu().numpy()
