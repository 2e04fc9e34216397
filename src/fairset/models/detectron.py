"""detectron2's detectors: built from a config, trained on pixels, and run in batches."""

# mypy: disable-error-code="import-not-found"

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode, get_cfg
from detectron2.modeling import build_backbone, build_model
from detectron2.modeling.meta_arch.fcos import FCOS, FCOSHead
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from fairset.data import storage
from fairset.errors import InputError
from fairset.models.detectors import Opinion, Photo, as_detections, scaled
from fairset.models.device import autocast, device
from fairset.models.encoder import batches_of_one_shape
from fairset.models.layers import keep_outputs_exact
from fairset.models.profiles import Detectron2Profile
from fairset.models.tensor_files import read_tensors, write_tensors
from fairset.models.weights import model_file

# Each batch is scaled by one of these. They are few, because each new shape costs a kernel search.
SCALES = (0.8, 0.9, 1, 1.1)
GREY = 114
LOADERS_BESIDE_A_GPU = 4


@dataclass(frozen=True)
class Example:
    """An image to learn from, with boxes in its own pixels."""

    content: Callable[[], bytes]
    xyxy: np.ndarray
    label: np.ndarray
    ignored: np.ndarray


def _fcos(config: CfgNode, classes: int) -> nn.Module:
    """detectron2 has no YAML config for FCOS, so it is built on RetinaNet's."""
    backbone, options = build_backbone(config), config.MODEL.RETINANET
    shapes = [backbone.output_shape()[name] for name in options.IN_FEATURES]
    widths = [shapes[0].channels] * options.NUM_CONVS
    head = FCOSHead(input_shape=shapes, conv_dims=widths, num_classes=classes, norm=options.NORM)
    nn.init.ones_(head.bbox_pred.bias)  # Distances pass through a ReLU, which would start half dead.
    return FCOS(
        backbone=backbone,
        head=head,
        head_in_features=options.IN_FEATURES,
        num_classes=classes,
        test_score_thresh=3 * options.SCORE_THRESH_TEST,  # Its scores are square roots, so background scores higher.
        max_detections_per_image=config.TEST.DETECTIONS_PER_IMAGE,
        pixel_mean=config.MODEL.PIXEL_MEAN,
        pixel_std=config.MODEL.PIXEL_STD,
    ).to(device())


def _imagenet_weights(backbone: str) -> dict[str, Tensor]:
    """timm's ResNet under detectron2's names."""

    def renamed(name: str) -> str:
        name = re.sub(r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}", name)
        name = re.sub(r"bn(\d)", r"conv\1.norm", name if name.startswith("res") else f"stem.{name}")
        return name.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")

    stored = read_tensors(model_file(f"timm/{backbone}.a1_in1k", "model.safetensors"))
    return {renamed(name): values for name, values in stored.items() if not re.search("^fc|num_batches", name)}


class _Views(Dataset):
    """Training images, by row, scale and whether they are mirrored."""

    def __init__(self, examples: Sequence[Example], pixels: int, bgr: bool) -> None:
        self.examples, self.pixels, self.bgr = examples, pixels, bgr

    def __getitem__(self, view: tuple[int, float, bool]) -> dict[str, object]:
        row, zoom, mirrored = view
        example = self.examples[row]
        image, scale = scaled(example.content(), int(self.pixels * zoom**2))
        xyxy = torch.tensor(example.xyxy * scale).float()
        # detectron2 can't ignore a region, so those are painted over, but for the labelled objects in them.
        hidden = torch.zeros(image.shape[1:], dtype=torch.bool)
        for boxes, hide in ((example.ignored, True), (example.xyxy, False)):
            for x1, y1, x2, y2 in (boxes * scale).round().clip(0).astype(int):
                hidden[y1:y2, x1:x2] = hide
        image = image.masked_fill(hidden, GREY)
        if mirrored:
            image, xyxy[:, [0, 2]] = image.flip(2), image.shape[2] - xyxy[:, [2, 0]]
        labels = Instances(image.shape[1:], gt_boxes=Boxes(xyxy), gt_classes=torch.tensor(example.label).long())
        return {"image": image.flip(0) if self.bgr else image, "instances": labels}


class Detectron2Detector:
    def __init__(self, profile: Detectron2Profile, classes: int, pixels: int) -> None:
        config = get_cfg()
        config.merge_from_other_cfg(CfgNode.load_cfg(profile.resolved))
        config.MODEL.DEVICE = str(device())
        config.MODEL.ROI_HEADS.NUM_CLASSES = config.MODEL.RETINANET.NUM_CLASSES = classes
        self.profile, self.config, self.pixels, self.bgr = profile, config, pixels, config.INPUT.FORMAT == "BGR"
        self.network: Any = _fcos(config, classes) if profile.model == "fcos" else build_model(config)
        self.network.eval().to(memory_format=torch.channels_last)
        keep_outputs_exact(self.network)

    @classmethod
    def load(cls, profile: Detectron2Profile, file: Path, classes: int, pixels: int) -> "Detectron2Detector":
        detector = cls(profile, classes, pixels)
        detector.network.load_state_dict(read_tensors(file))
        return detector

    def save(self, file: Path) -> None:
        write_tensors(file, self.network.state_dict())

    def load_first_weights(self) -> None:
        """The profile's, or the config's, or else ImageNet's. Layers for another number of classes start afresh."""
        profile = self.profile
        if profile.weights:
            file = storage.local(storage.location(profile.weights))
            DetectionCheckpointer(self.network).load(str(file), checkpointables=[])
        elif profile.model:
            self.network.backbone.bottom_up.load_state_dict(_imagenet_weights(profile.backbone))
        elif named := self.config.MODEL.WEIGHTS:
            try:
                DetectionCheckpointer(self.network).load(named, checkpointables=[])
            except (AssertionError, OSError) as error:
                raise InputError(f"The config's weights, {named}, could not be fetched. Give `weights`.") from error

    def train(self, examples: Sequence[Example], steps: int, seed: int, pace: float = 1) -> Iterator[int]:
        """Yields the number of steps taken. Every example needs a label. `pace` scales the learning rate."""
        rng, size = np.random.default_rng(seed), self.profile.batch
        passes = [rng.permutation(len(examples)) for _ in range(math.ceil(steps * size / len(examples)))]
        batches = [
            [(row, zoom, rng.random() < 0.5) for row in rows]
            for rows, zoom in zip(
                np.concatenate(passes)[: steps * size].reshape(steps, size), rng.choice(SCALES, steps), strict=True
            )
        ]
        loader = DataLoader(
            _Views(examples, self.pixels, self.bgr),
            batch_sampler=batches,
            collate_fn=list,
            num_workers=LOADERS_BESIDE_A_GPU if device().type == "cuda" else 0,
            # Storage clients don't survive a fork.
            multiprocessing_context="spawn" if device().type == "cuda" else None,
        )
        weights = [values for values in self.network.parameters() if values.requires_grad]
        optimiser = torch.optim.AdamW(weights, self.profile.learning_rate * pace, weight_decay=0.05)
        warm_up = min(500, steps / 10 + 1)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / warm_up, 1, 3 * (1 - step / steps))
        )
        self.network.train()
        with EventStorage():
            for step, batch in enumerate(loader, 1):
                with autocast():
                    loss = torch.stack([part.float() for part in self.network(batch).values()]).sum()
                if not loss.isfinite():
                    raise InputError(f"{self.profile.voters[0]} diverged. Lower the profile's learning_rate.")
                optimiser.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(weights, 10)
                optimiser.step()
                schedule.step()
                yield step
        self.network.eval()

    @torch.inference_mode()
    def examine(self, photos: Sequence[Photo]) -> list[Opinion]:
        images, scales = zip(*(scaled(photo.content(), self.pixels) for photo in photos), strict=True)
        opinions: dict[int, Opinion] = {}
        for rows in batches_of_one_shape(images, self.profile.batch):
            with autocast():
                results = self.network([{"image": images[row].flip(0) if self.bgr else images[row]} for row in rows])
            for row, result in zip(rows, results, strict=True):
                found = result["instances"].to("cpu")
                xyxy = found.pred_boxes.tensor.numpy() / scales[row]
                opinions[row] = as_detections(xyxy, found.pred_classes.numpy(), found.scores.float().numpy()), None
        return [opinions[row] for row in range(len(photos))]
