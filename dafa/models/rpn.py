"""The region proposal network: where might there be an object?"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchvision.ops import nms

from dafa.models import box_coding
from dafa.models.backbone import STRIDE
from dafa.models.settings import ProposerSettings

ASPECT_RATIOS = (0.5, 1.0, 2.0)
NMS_IOU = 0.7


@dataclass(frozen=True, eq=False)
class AnchorScores:
    anchors: Tensor  # (A, 4)
    logits: Tensor  # (B, A)
    offsets: Tensor  # (B, A, 4)
    inside: Tensor  # (B, A) bool: not centred on the padding around a smaller image


class RegionProposalNetwork(nn.Module):
    shapes: Tensor

    def __init__(self, channels: int, settings: ProposerSettings) -> None:
        super().__init__()
        self.before_nms = settings.before_nms
        halves = torch.tensor(
            [
                (size / ratio**0.5 / 2, size * ratio**0.5 / 2)
                for ratio in ASPECT_RATIOS
                for size in settings.anchor_sizes
            ]
        )
        self.register_buffer("shapes", torch.cat([-halves, halves], 1), persistent=False)  # (12, 4)
        self.hidden = nn.Conv2d(channels, settings.rpn_channels, 3, padding=1)
        self.output = nn.Linear(settings.rpn_channels, len(halves) * 5)
        for layer in (self.hidden, self.output):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]

    def forward(self, maps: Tensor, sizes: Tensor) -> AnchorScores:
        """Score every anchor of maps (B, C, H, W), whose images have `sizes` (B, 2)."""
        hidden = self.hidden(maps).relu_().permute(0, 2, 3, 1)
        with torch.autocast(maps.device.type, enabled=False):  # rounded scores would tie
            output = self.output(hidden.float()).view(len(maps), -1, 5)
        inside = (_corners(maps) < sizes[:, None]).all(-1)
        inside = inside.repeat_interleave(len(self.shapes), 1)
        return AnchorScores(self.anchors(maps), output[..., 0], output[..., 1:], inside)

    def anchors(self, maps: Tensor) -> Tensor:
        return ((_corners(maps)[:, None] + STRIDE / 2).repeat(1, 1, 2) + self.shapes).view(-1, 4)

    @torch.no_grad()
    def best(
        self, scored: AnchorScores, sizes: Tensor, count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The top boxes after NMS (B, count, 4), their objectness, and which of them are real."""
        logits = scored.logits.masked_fill(~scored.inside, -torch.inf)
        logits, top = logits.topk(min(self.before_nms, logits.shape[1]))
        offsets = scored.offsets.take_along_dim(top[..., None], 1)
        boxes = box_coding.clip(box_coding.decode(offsets, scored.anchors[top]), sizes)
        usable = (boxes[..., 2:] - boxes[..., :2] >= 1).all(-1) & logits.isfinite()

        kept = top.new_full((len(boxes), count), -1)
        for image, rows in enumerate(mask.nonzero()[:, 0] for mask in usable):
            survivors = rows[_first_survivors(boxes[image, rows], logits[image, rows], count)]
            kept[image, : len(survivors)] = survivors
        valid, kept = kept >= 0, kept.clamp(min=0)
        boxes = boxes.take_along_dim(kept[..., None], 1).where(valid[..., None], 0)
        return boxes, logits.gather(1, kept).sigmoid().where(valid, 0), valid


def _corners(maps: Tensor) -> Tensor:
    """The top left pixel (x, y) of each cell, row by row."""
    ys, xs = (torch.arange(side, device=maps.device) * STRIDE for side in maps.shape[2:])
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).view(-1, 2)


def _first_survivors(boxes: Tensor, scores: Tensor, count: int) -> Tensor:
    """NMS on boxes by falling score. A later box cannot change the fate of an earlier one."""
    enough = 4 * count
    while len(kept := nms(boxes[:enough], scores[:enough], NMS_IOU)) < count and enough < len(
        boxes
    ):
        enough *= 3
    return kept[:count]
