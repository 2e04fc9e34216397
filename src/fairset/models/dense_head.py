"""The first opinion: a one-stage detector that predicts classes and a box at every 8-pixel cell."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_iou, generalized_box_iou_loss, nms

from fairset.models.encoder import CHANNELS, STRIDES, Maps
from fairset.models.layers import PRIOR_LOGIT, ConvBlock, channels_first, drop_channels, paired_iou

STRIDE = STRIDES["detail"]
MIN_SCORE = 0.1  # The focal loss leaves plain background at about half of this.
MAX_OBJECTS = 300
SAME_OBJECT_IOU = 0.45


@dataclass(frozen=True)
class Targets:
    """One image's labels, in input pixels."""

    xyxy: Tensor
    label: Tensor
    ignored: Tensor  # Regions that teach nothing: crowds, and labels or finds under suspicion.


@dataclass(frozen=True)
class Cells:
    """The head's output, as images × cells × values."""

    logits: Tensor
    xyxy: Tensor
    centres: Tensor


class DenseHead(nn.Module):
    def __init__(self, classes: int, wide: int = 96, narrow: int = 48) -> None:
        super().__init__()
        self.semantic = ConvBlock(CHANNELS["semantic"], wide, 1)
        self.context = nn.Sequential(ConvBlock(wide, wide, stride=2), ConvBlock(wide, wide, dilation=2))
        self.middle = ConvBlock(wide, wide)
        self.narrow = ConvBlock(wide, narrow, 1)
        self.detail = ConvBlock(CHANNELS["detail"], narrow, 1)
        self.tower = nn.ModuleList([ConvBlock(narrow, narrow), ConvBlock(narrow, narrow)])
        self.output = nn.Linear(narrow, classes + 4)
        self.coarse_output = nn.Conv2d(wide, classes + 4, 1, bias=False)
        with torch.no_grad():
            self.output.weight *= 0.1
            self.coarse_output.weight *= 0.1
            self.output.bias[:] = torch.tensor([PRIOR_LOGIT] * classes + [1.0] * 4)

    def forward(self, maps: Maps) -> Cells:
        coarse = self.semantic(channels_first(drop_channels(maps["semantic"], 0.1, self.training)))
        coarse = coarse + F.interpolate(self.context(coarse), coarse.shape[2:])
        coarse = coarse + self.middle(coarse)
        x = self.detail(channels_first(maps["detail"])) + F.interpolate(self.narrow(coarse), scale_factor=2)
        for block in self.tower:
            x = x + block(x)
        shortcut = F.interpolate(self.coarse_output(coarse).float(), scale_factor=2, mode="bilinear")
        output = self.output(x.permute(0, 2, 3, 1)).flatten(1, 2).float() + shortcut.flatten(2).mT
        rows, columns = (torch.arange(n, device=x.device) for n in x.shape[2:])
        centres = (torch.cartesian_prod(rows, columns).flip(1) + 0.5) * STRIDE
        reach = (output[..., -4:].clamp(max=6).exp() - 0.5) * STRIDE
        xyxy = torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], -1)
        return Cells(output[..., :-4], xyxy, centres)


def _closeness(centres: Tensor, xyxy: Tensor) -> Tensor:
    """For each box and cell, a bell that is 1 at the cell nearest to the box's centre."""
    spread = ((xyxy[:, 2:] - xyxy[:, :2]) / 6).clamp(min=0.5 * STRIDE)
    distance = (((centres - (xyxy[:, None, :2] + xyxy[:, None, 2:]) / 2) / spread[:, None]) ** 2).sum(-1)
    return (-0.5 * (distance - distance.amin(1, keepdim=True)).clamp(max=30)).exp()


def dense_loss(cells: Cells, batch: list[Targets]) -> Tensor:
    wanted = torch.zeros_like(cells.logits)
    weight = torch.ones_like(wanted[..., 0])
    predicted, true, shares = [cells.xyxy[0, :0]], [cells.xyxy[0, :0].detach()], [weight[0, :0]]
    for image, targets in enumerate(batch):
        inside = (cells.centres >= targets.ignored[:, None, :2]) & (cells.centres <= targets.ignored[:, None, 2:])
        weight[image, inside.all(-1).any(0)] = 0
        if not len(targets.xyxy):
            continue
        bells = _closeness(cells.centres, targets.xyxy)
        mass = bells.sum(1)
        bell, owner = bells.max(0)
        near = (bell > 0.05).nonzero()[:, 0]
        bell, owner = bell[near], owner[near]
        wanted[image, near, targets.label[owner]] = (1.3 * bell).clamp(max=1)
        # A large object covers many cells, but should not outweigh a small one.
        weight[image, near] = (4 / mass[owner]).clamp(max=1) ** 0.5
        predicted.append(cells.xyxy[image, near])
        true.append(targets.xyxy[owner])
        shares.append(bell / mass[owner])
    error = F.binary_cross_entropy_with_logits(cells.logits, wanted, reduction="none")
    classes = ((error * (cells.logits.sigmoid() - wanted).square()).sum(-1) * weight).sum()
    boxes = (generalized_box_iou_loss(torch.cat(predicted), torch.cat(true)) * torch.cat(shares)).sum()
    return (classes + 3 * boxes) / max(len(batch), sum(len(targets.xyxy) for targets in batch))


def find_objects(cells: Cells, image: int) -> tuple[Tensor, Tensor]:
    """Boxes and their class scores. A box is the weighted mean of the cells that agree on it."""
    scores = cells.logits[image].sigmoid()
    best, order = scores.amax(1).topk(min(len(scores), 10 * MAX_OBJECTS))
    xyxy = cells.xyxy[image, order]
    usable = (best > MIN_SCORE) & (xyxy[:, 2:] - xyxy[:, :2] > 1).all(1)
    best, order, xyxy = best[usable], order[usable], xyxy[usable]
    kept = nms(xyxy, best, SAME_OBJECT_IOU)[:MAX_OBJECTS]
    votes = (box_iou(xyxy[kept], xyxy) > 0.6) * best**2
    return votes @ xyxy / votes.sum(1, keepdim=True), scores[order[kept]]


def false_alarms(cells: Cells, image: int, targets: Targets, count: int) -> Tensor:
    """Boxes away from every label, drawn by score: the region head's hard negatives."""
    score, order = cells.logits[image].detach().amax(1).topk(min(cells.logits.shape[1], 256))
    xyxy = cells.xyxy[image, order].detach()
    chance = score.sigmoid()
    if len(targets.xyxy):
        chance = chance * (paired_iou(xyxy[:, None], targets.xyxy).amax(1) < 0.25)
    return xyxy[torch.multinomial(chance + 1e-6, count, replacement=True)]
