"""Describes a picture by one vector, for finding its copies."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from fairset.models.pretrained import RESNET, load_timm, normalise


class Embedder:
    """ResNet-18's middle layers on a tiny view, averaged over the four quarter turns.

    They find copies better than its last layer or DINOv2 do, which describe the kind of picture, and cost less.
    """

    side = 48

    def __init__(self) -> None:
        self.network = load_timm(RESNET, features_only=True, out_indices=(2, 3))

    @torch.inference_mode()
    def embed(self, images: Sequence[Image.Image]) -> np.ndarray:
        views = np.stack([np.asarray(image.resize((self.side,) * 2, Image.Resampling.BICUBIC)) for image in images])
        turned = torch.cat([torch.from_numpy(views).rot90(turns, (1, 2)) for turns in range(4)])
        pooled = (F.normalize(layer.float().square().mean((2, 3)).sqrt()) for layer in self.network(normalise(turned)))
        return (
            F.normalize(torch.cat([F.normalize(layer.unflatten(0, (4, -1)).sum(0)) for layer in pooled], 1))
            .cpu()
            .numpy()
        )
