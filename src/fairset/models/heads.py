"""One fold's two detectors, which share the frozen features and no weights."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.ops import nms

from fairset.data.opinions import Detections, Looks
from fairset.models.dense_head import SAME_OBJECT_IOU, DenseHead, find_objects
from fairset.models.device import autocast, device
from fairset.models.encoder import Features, Maps, stack
from fairset.models.region_head import RegionHead, sides
from fairset.models.tensor_files import read_tensors, write_tensors

# The CPU library compiles a kernel for every new shape, so boxes go through in batches of one size.
BOXES_AT_ONCE = 32
MIN_SCORE = 0.03


class Heads(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.dense = DenseHead(classes)
        self.region = RegionHead(classes)
        self.to(device())

    @classmethod
    def load(cls, file: Path, classes: int) -> "Heads":
        heads = cls(classes)
        heads.load_state_dict(read_tensors(file))
        return heads.eval()

    def save(self, file: Path) -> None:
        write_tensors(file, self.state_dict())

    @torch.inference_mode()
    def examine(self, features: Features, shown: np.ndarray) -> tuple[Detections, Looks]:
        """Both heads' detections in one image, which no label sways, and the region head's look at `shown`."""
        scale = torch.tensor(features.scale, device=device())
        maps = stack([features])
        with autocast():
            cells, prepared = self.dense(maps), self.region.prepare(maps)
        found, scores = find_objects(cells, 0)
        refined = self._look(prepared, found)[2]
        second_scores, fit, refined, _ = self._look(prepared, refined)
        second_scores = second_scores * fit[:, None]
        kept = nms(refined, second_scores.amax(1), SAME_OBJECT_IOU)
        opinions = [(found, scores), (refined[kept], second_scores[kept])]
        detections = [_detections(xyxy / scale, scores, voter) for voter, (xyxy, scores) in enumerate(opinions)]
        scores, fit, refined, doubt = self._look(prepared, torch.tensor(shown, device=device()).float() * scale)
        looks = Looks(*(values.cpu().numpy() for values in (scores, fit, refined / scale, doubt)))
        return Detections.concat(detections), looks

    def _look(self, prepared: Maps, xyxy: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        padded = torch.cat([xyxy, xyxy.new_zeros(-len(xyxy) % BOXES_AT_ONCE if len(xyxy) else BOXES_AT_ONCE, 4)])
        with autocast():
            parts = [self.region(prepared, boxes[None]) for boxes in padded.split(BOXES_AT_ONCE)]
        logits, fit, shift, log_doubt = (
            torch.cat([getattr(part, name)[0] for part in parts])[: len(xyxy)]
            for name in ("logits", "fit_logit", "shift", "log_doubt")
        )
        refined = xyxy + shift * sides(xyxy)
        refined[:, 2:] = torch.maximum(refined[:, 2:], refined[:, :2] + 1)
        return logits.sigmoid(), fit.sigmoid(), refined, log_doubt.exp()


def _detections(xyxy: Tensor, scores: Tensor, voter: int) -> Detections:
    box, label = (scores > MIN_SCORE).nonzero().T
    edges, classes, score = (values.cpu().numpy() for values in (xyxy[box], label, scores[box, label]))
    return Detections(np.zeros(len(box), np.int64), edges, classes, score, np.full(len(box), voter))
