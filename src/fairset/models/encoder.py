"""The frozen encoders that every detection head reads: DINOv2 says what is there, ResNet-18 where its edges are."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from fairset.models.device import device, precision
from fairset.models.pretrained import DINO_PATCH, load_dino, load_timm, normalise
from fairset.models.weights import DINO, RESNET

# Part of every cache key and stored model: change it whenever the features change.
ENCODER = f"{DINO}+{RESNET}/1"
STRIDES = {"fine": 4, "detail": 8, "semantic": 16}
CHANNELS = {"fine": 64, "detail": 128, "semantic": 384}
# Attention is quadratic in patches, so DINOv2 sees large inputs reduced to this many.
MAX_PATCHES = 1600

Maps = dict[str, Tensor]


@dataclass(frozen=True)
class Features:
    """One image's maps, as int8 with a step per channel: half the size of bf16, and no less accurate for the heads."""

    tensors: dict[str, Tensor]

    @property
    def scale(self) -> np.ndarray:
        """Input pixels per image pixel, for x1, y1, x2, y2."""
        return self.tensors["scale"].numpy()

    @property
    def grid(self) -> tuple[int, int]:
        """Rows and columns of the coarsest map."""
        return self.tensors["semantic"].shape[0], self.tensors["semantic"].shape[1]


def stack(batch: Sequence[Features]) -> Maps:
    """Channels-last maps on the device, padded to the largest image."""
    rows, columns = np.max([features.grid for features in batch], axis=0)
    maps = {}
    for name, stride in STRIDES.items():
        cells = STRIDES["semantic"] // stride
        padded = torch.zeros(len(batch), rows * cells, columns * cells, CHANNELS[name], dtype=torch.int8)
        for slot, features in zip(padded, batch, strict=True):
            values = features.tensors[name]
            slot[: values.shape[0], : values.shape[1]] = values
        steps = torch.stack([features.tensors[f"{name}_step"] for features in batch]).to(device(), precision())
        maps[name] = padded.to(device()).to(precision()).mul_(steps[:, None, None])
    return maps


def input_size(width: int, height: int, pixels: int) -> tuple[int, int]:
    """The size with the image's aspect ratio and about `pixels` pixels."""
    scale = math.sqrt(pixels / (width * height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def resized(image: Image.Image, size: tuple[int, int], pixels: int) -> Tensor:
    """RGB bytes, channels last, at the input size of an image whose full upright size is `size`."""
    return torch.from_numpy(np.array(image.resize(input_size(*size, pixels), Image.Resampling.BICUBIC)))


def batches_of_one_shape(images: Sequence[Tensor], size: int) -> Iterator[list[int]]:
    """Padding would make an image's result depend on its neighbours."""
    by_shape = defaultdict(list)
    for row, image in enumerate(images):
        by_shape[image.shape].append(row)
    for rows in by_shape.values():
        yield from (rows[start : start + size] for start in range(0, len(rows), size))


class Encoder:
    def __init__(self) -> None:
        self.dino = load_dino()
        self.resnet = load_timm(RESNET, features_only=True, out_indices=(1, 2))

    def encode(self, image: Image.Image, size: tuple[int, int], pixels: int) -> Features:
        """`size` is the full upright size, which boxes refer to; `image` may have been decoded smaller."""
        return self.encode_batch([resized(image, size, pixels)], [size])[0]

    @torch.inference_mode()
    def encode_batch(self, inputs: Sequence[Tensor], sizes: Sequence[tuple[int, int]]) -> list[Features]:
        """`inputs` are `resized` images of one shape."""
        (height, width), stride = inputs[0].shape[:2], STRIDES["semantic"]
        batch = F.pad(normalise(torch.stack(list(inputs))), (0, -width % stride, 0, -height % stride))
        fine, detail = self.resnet(batch.contiguous(memory_format=torch.channels_last))
        tensors = {"scale": torch.tensor([[width / size[0], height / size[1]] * 2 for size in sizes])}
        for name, values in {"fine": fine, "detail": detail, "semantic": self._patches(batch)}.items():
            values = values.permute(0, 2, 3, 1).float()
            tensors[f"{name}_step"] = step = values.abs().amax((1, 2)).clamp(min=1e-6) / 127
            tensors[name] = (values / step[:, None, None]).round().to(torch.int8).contiguous()
        tensors = {name: values.cpu() for name, values in tensors.items()}
        return [Features({name: values[row] for name, values in tensors.items()}) for row in range(len(inputs))]

    def _patches(self, batch: Tensor) -> Tensor:
        grid = [side // STRIDES["semantic"] for side in batch.shape[2:]]
        shrink = min(1, math.sqrt(MAX_PATCHES / math.prod(grid)))
        seen = [max(1, round(cells * shrink)) for cells in grid]
        shrunk = F.interpolate(batch.float(), [cells * DINO_PATCH for cells in seen], mode="bicubic", antialias=True)
        patches = self.dino(shrunk.to(batch.dtype)).last_hidden_state[:, 1:]
        return F.interpolate(patches.mT.unflatten(2, seen).float(), grid, mode="bilinear")


@functools.cache
def shared_encoder() -> Encoder:
    """One for each process, so that a worker's later stages load nothing."""
    return Encoder()
