"""The second opinion: a model that looks at one box at a time, and says what it holds and how well it fits."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairset.models.dense_head import Targets
from fairset.models.encoder import CHANNELS, STRIDES, Maps
from fairset.models.layers import ConvBlock, drop_channels, paired_iou

GRID = 8
# The view is this many box sides wide, so that an object which sticks out is seen whole.
CONTEXT = 2.0
PROJECTED = {"fine": 16, "detail": 24, "semantic": 56}
ON_OBJECT_IOU = 0.27


@dataclass(frozen=True)
class Regions:
    """The head's output, as images × boxes × values."""

    logits: Tensor
    fit_logit: Tensor
    shift: Tensor  # Of each edge, in box sides.
    log_doubt: Tensor


def sides(xyxy: Tensor) -> Tensor:
    return (xyxy[..., 2:] - xyxy[..., :2]).clamp(min=2).tile(2)


def _pooling_weights(low: Tensor, high: Tensor, cells: int, stride: int) -> Tensor:
    """Weights that resample one axis of a map to GRID bins. As a matrix product, pooling is fast in bf16 too."""
    step = (high - low).clamp(min=2) * CONTEXT / GRID / stride
    bins = (low + high)[..., None] / 2 / stride + step[..., None] * (
        torch.arange(GRID, device=low.device) - GRID / 2 + 0.5
    )
    width = step.clamp(min=1)[..., None, None]
    return (1 - (bins[..., None] - torch.arange(cells, device=low.device) - 0.5).abs() / width).clamp(min=0) / width


class RegionHead(nn.Module):
    def __init__(self, classes: int, width: int = 64, hidden: int = 192) -> None:
        super().__init__()
        self.project = nn.ModuleDict({name: nn.Linear(CHANNELS[name], size) for name, size in PROJECTED.items()})
        self.norm = nn.BatchNorm2d(sum(PROJECTED.values()))
        self.body = nn.Sequential(
            ConvBlock(sum(PROJECTED.values()), width),
            ConvBlock(width, width, stride=2),
        )
        self.hidden = ConvBlock(width * (GRID // 2) ** 2, hidden, 1)
        self.shape = nn.Linear(2, hidden)
        self.last = ConvBlock(hidden, hidden, 1)
        self.output = nn.Linear(hidden, classes + 9)
        with torch.no_grad():
            self.output.weight *= 0.1

    def prepare(self, maps: Maps) -> Maps:
        """The work that all boxes of an image share."""
        maps = maps | {"semantic": drop_channels(maps["semantic"], 0.15, self.training)}
        return {name: layer(maps[name]).transpose(2, 3).contiguous() for name, layer in self.project.items()}

    def forward(self, prepared: Maps, xyxy: Tensor) -> Regions:
        images, boxes = xyxy.shape[:2]
        pooled = []
        for name, values in prepared.items():
            _, rows, channels, columns = values.shape
            down = _pooling_weights(xyxy[..., 1], xyxy[..., 3], rows, STRIDES[name])
            across = _pooling_weights(xyxy[..., 0], xyxy[..., 2], columns, STRIDES[name])
            strips = (down.flatten(1, 2) @ values.flatten(2)).view(images * boxes, GRID * channels, columns)
            pooled.append((strips @ across.flatten(0, 1).mT).unflatten(1, (GRID, channels)).transpose(2, 3))
        x = self.body(self.norm(torch.cat(pooled, 3).permute(0, 3, 1, 2)))
        x = self.hidden(x.permute(0, 2, 3, 1).flatten(1)[..., None, None])
        x = x + self.shape((sides(xyxy)[..., :2].flatten(0, 1) / 32).log())[..., None, None]
        output = self.output((x + self.last(x)).flatten(1)).float().unflatten(0, (images, boxes))
        return Regions(output[..., :-9], output[..., -9], output[..., -8:-4] / 2, output[..., -4:] - 2)


def training_boxes(targets: Targets, alarms: Tensor, anywhere: Tensor, count: int) -> Tensor:
    """Labels moved by small to large amounts, then the given negatives."""
    source = targets.xyxy if len(targets.xyxy) else anywhere
    moved = count - len(alarms) - len(anywhere)
    xyxy = source[torch.randint(len(source), (moved,), device=source.device)]
    xyxy = xyxy + torch.randn_like(xyxy) * sides(xyxy) * (0.02 + 0.33 * torch.rand_like(xyxy[:, :1]) ** 1.5)
    xyxy = torch.cat([xyxy, alarms, anywhere])
    return torch.cat([xyxy[:, :2], torch.maximum(xyxy[:, 2:], xyxy[:, :2] + 2)], 1)


def region_loss(regions: Regions, xyxy: Tensor, batch: list[Targets]) -> Tensor:
    wanted = torch.zeros_like(regions.logits)
    fit, counted, shift = torch.zeros_like(xyxy[..., 0]), torch.ones_like(xyxy[..., 0]), torch.zeros_like(xyxy)
    for image, targets in enumerate(batch):
        if len(targets.xyxy):
            fit[image], owner = paired_iou(xyxy[image, :, None], targets.xyxy).max(1)
            wanted[image].scatter_(1, targets.label[owner, None], (fit[image, :, None] > ON_OBJECT_IOU).float())
            shift[image] = (targets.xyxy[owner] - xyxy[image]) / sides(xyxy[image])
        boxes, ignored = xyxy[image, :, None], targets.ignored
        shared = (torch.minimum(boxes[..., 2:], ignored[:, 2:]) - torch.maximum(boxes[..., :2], ignored[:, :2])).clamp(
            min=0
        )
        covered = (shared.prod(-1) > 0.3 * sides(boxes)[..., :2].prod(-1)).any(1)
        counted[image] = (~covered | (fit[image] > 0.5)).float()
    on_object = (fit > ON_OBJECT_IOU) * counted
    classes = F.binary_cross_entropy_with_logits(regions.logits, wanted, reduction="none").sum(-1)
    fits = F.binary_cross_entropy_with_logits(regions.fit_logit, fit, reduction="none")
    miss = (regions.shift - shift).abs()
    edges = 3 * miss + 0.1 * (miss.detach() * (-regions.log_doubt).exp() + regions.log_doubt)
    return ((classes + 3 * fits) * counted).mean() + (edges.sum(-1) * on_object).sum() / on_object.sum().clamp(min=1)
