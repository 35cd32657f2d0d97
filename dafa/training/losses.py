"""Faster R-CNN's losses, for a whole batch at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, smooth_l1_loss

from dafa.boxes import Detections
from dafa.models.box_coding import encode
from dafa.models.predictor import OFFSET_WEIGHTS, Prediction
from dafa.models.proposals import Objects
from dafa.models.rpn import AnchorScores


@dataclass(frozen=True, eq=False)
class Targets:
    """The true boxes of B frames, padded to T a frame."""

    boxes: Tensor  # (B, T, 4)
    labels: Tensor  # (B, T); -1 for padding

    @classmethod
    def of(cls, frames: Sequence[Detections]) -> Self:
        most = max(1, *map(len, frames))
        boxes = np.zeros((len(frames), most, 4), np.float32)
        labels = np.full((len(frames), most), -1)
        for row, truth in enumerate(frames):
            boxes[row, : len(truth)], labels[row, : len(truth)] = truth.boxes, truth.labels
        return cls(torch.from_numpy(boxes), torch.from_numpy(labels))

    @property
    def valid(self) -> Tensor:
        return self.labels >= 0

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.boxes[rows], self.labels[rows])

    def to(self, device: torch.device | str) -> Self:
        return type(self)(self.boxes.to(device), self.labels.to(device))

    def overlaps(self, boxes: Tensor) -> Tensor:
        """The IoU (B, N, T) of boxes (B, N, 4) with each true box; 0 with padding."""
        first, second = boxes[:, :, None], self.boxes[:, None]
        low = torch.maximum(first[..., :2], second[..., :2])
        high = torch.minimum(first[..., 2:], second[..., 2:])
        shared = _area(low, high)
        areas = _area(first[..., :2], first[..., 2:]) + _area(second[..., :2], second[..., 2:])
        return shared / (areas - shared).clamp(min=1e-6)


def rpn_losses(
    scored: AnchorScores, targets: Targets, rng: np.random.Generator
) -> dict[str, Tensor]:
    anchors = scored.anchors.expand(len(scored.logits), -1, -1)
    overlaps = targets.overlaps(anchors) * scored.inside[..., None]
    best, match = overlaps.max(2)
    # Every object gets its closest anchor, however poor the fit.
    closest = ((overlaps == overlaps.amax(1, keepdim=True)) & (overlaps > 0)).any(2)
    positive = (best >= 0.7) | closest
    positive, chosen = _sample(positive, (best < 0.3) & ~positive & scored.inside, 256, 0.5, rng)

    wanted = encode(targets.boxes.take_along_dim(match[..., None], 1)[positive], anchors[positive])
    box = smooth_l1_loss(scored.offsets[positive], wanted, reduction="sum", beta=1 / 9)
    objectness = binary_cross_entropy_with_logits(
        scored.logits[chosen], positive[chosen].float(), reduction="sum"
    )
    count = chosen.sum().clamp(min=1)
    return {"objectness": objectness / count, "anchor box": box / count}


def detection_losses(
    prediction: Prediction, proposals: Objects, targets: Targets, rng: np.random.Generator
) -> dict[str, Tensor]:
    best, match = targets.overlaps(proposals.boxes).max(2)
    hit = best >= 0.5
    positive, chosen = _sample(hit & proposals.valid, ~hit & proposals.valid, 128, 0.25, rng)

    background = prediction.logits.shape[-1] - 1
    labels = targets.labels.gather(1, match).where(hit, background).where(chosen, -1)
    classes = cross_entropy(
        prediction.logits.flatten(0, 1), labels.flatten(), ignore_index=-1, reduction="sum"
    )
    matched = targets.boxes.take_along_dim(match[..., None], 1)
    wanted = encode(matched[positive], proposals.boxes[positive]) * best.new_tensor(OFFSET_WEIGHTS)
    box = smooth_l1_loss(prediction.offsets[positive], wanted, reduction="sum", beta=1.0)
    count = chosen.sum().clamp(min=1)
    return {"class": classes / count, "box": box / count}


def _area(low: Tensor, high: Tensor) -> Tensor:
    sides = (high - low).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def _sample(
    positive: Tensor, negative: Tensor, count: int, share: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """At most `count` a row, at most `share` of them positive. Returns the positives, and all."""
    if positive.shape[1] <= count * share:
        return positive, positive | negative
    noise = torch.from_numpy(1 - rng.random(positive.shape, np.float32)).to(positive.device)

    def first(priority: Tensor, many: int) -> Tensor:
        top = priority.topk(min(many, priority.shape[1]), sorted=False).indices
        return torch.zeros_like(positive).scatter_(1, top, True) & (priority > 0)

    positive = first(noise * positive, int(count * share))
    return positive, first(2 * positive + noise * negative, count)
