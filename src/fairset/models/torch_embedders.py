"""The embedders as torch models: the default as a GPU runs it, and those that a user may choose instead."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from fairset.data import storage
from fairset.errors import InputError
from fairset.models import small_cnn
from fairset.models.device import device, precision
from fairset.models.embedder import CPU_BATCH, DEFAULT_SIDE, squares
from fairset.models.pretrained import frozen, load_timm, normalise
from fairset.models.weights import RESNET, weights_folder


class Embedder(ABC):
    @abstractmethod
    def _vectors(self, pictures: Sequence[np.ndarray]) -> Tensor: ...

    @torch.inference_mode()
    def embed(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """A unit vector for each RGB thumbnail."""
        size = len(pictures) if device().type == "cuda" else CPU_BATCH
        vectors = [self._vectors(pictures[start : start + size]) for start in range(0, len(pictures), size)]
        return F.normalize(torch.cat(vectors).float()).cpu().numpy()


class TurnedResNet(nn.Module):
    """ResNet-18's middle layers on a 48-pixel view, averaged over the four quarter turns.

    They find copies better than its last layer or DINOv2 do, which describe the kind of picture, and cost less.
    """

    def __init__(self, weights: str) -> None:
        super().__init__()
        self.network = load_timm(weights, features_only=True, out_indices=(2, 3))

    def forward(self, views: Tensor) -> Tensor:
        turned = normalise(torch.cat([views.rot90(turns, (1, 2)) for turns in range(4)]))
        pooled = (F.normalize(layer.float().square().mean((2, 3)).sqrt()) for layer in self.network(turned))
        return F.normalize(torch.cat([F.normalize(layer.unflatten(0, (4, -1)).sum(0)) for layer in pooled], 1))


class Default(Embedder):
    def __init__(self) -> None:
        self.network = TurnedResNet(RESNET)

    def _vectors(self, pictures: Sequence[np.ndarray]) -> Tensor:
        return self.network(torch.from_numpy(squares(pictures, DEFAULT_SIDE)).to(device()))


class TimmModel(Embedder):
    def __init__(self, name: str) -> None:
        self.network = load_timm(name, num_classes=0)
        self.config: dict = self.network.pretrained_cfg  # type: ignore[assignment]

    def _vectors(self, pictures: Sequence[np.ndarray]) -> Tensor:
        return self.network(
            normalise(squares(pictures, self.config["input_size"][1]), self.config["mean"], self.config["std"])
        )


class TransformersModel(Embedder):
    def __init__(self, name: str) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        folder = weights_folder(name, "preprocessor_config.json")
        try:
            self.prepare = transformers.AutoImageProcessor.from_pretrained(folder)
            model = transformers.AutoModel.from_pretrained(folder, use_safetensors=True)
        except (OSError, ValueError) as error:
            raise InputError(f"{name} is not an image model that transformers can load: {error}") from error
        self.network = frozen(getattr(model, "vision_model", model))

    def _vectors(self, pictures: Sequence[np.ndarray]) -> Tensor:
        pixels = self.prepare(list(torch.from_numpy(squares(pictures, 224)).permute(0, 3, 1, 2)), return_tensors="pt")[
            "pixel_values"
        ]
        states = self.network(pixel_values=pixels.to(device(), precision())).last_hidden_state
        # Not the model's own pooler: some checkpoints lack its weights, and would get random ones.
        return states.float().mean(1 if states.ndim == 3 else (2, 3))


class TrainedCnn(Embedder):
    def __init__(self, file: Path) -> None:
        network = small_cnn.body()
        network.load_state_dict(load_file(file))
        self.network = frozen(network)

    def _vectors(self, pictures: Sequence[np.ndarray]) -> Tensor:
        return self.network(normalise(squares(pictures, small_cnn.SIDE)))


def load_torch_embedder(name: str) -> Embedder:
    if name == "default":
        return Default()
    if name.endswith(".safetensors"):
        return TrainedCnn(storage.local(storage.location(name)))
    is_timm = "pretrained_cfg" in json.loads((weights_folder(name) / "config.json").read_bytes())
    return TimmModel(name) if is_timm else TransformersModel(name)
