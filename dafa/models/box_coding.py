"""Boxes as offsets from other boxes, in the R-CNN convention."""

import math

import torch
from torch import Tensor

LARGEST_GROWTH = math.log(1000 / 16)
SMALLEST_SIDE = 1e-3


def centres_and_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = boxes[..., :2], boxes[..., 2:]
    return (low + high) / 2, (high - low).clamp(min=SMALLEST_SIDE)


def encode(boxes: Tensor, references: Tensor) -> Tensor:
    """The shift and log scale (..., 4) that turn each reference into its box."""
    centre, sides = centres_and_sides(boxes)
    reference_centre, reference_sides = centres_and_sides(references)
    shift = (centre - reference_centre) / reference_sides
    return torch.cat([shift, (sides / reference_sides).log()], -1)


def decode(offsets: Tensor, references: Tensor) -> Tensor:
    """The inverse of `encode`."""
    centre, sides = centres_and_sides(references)
    centre = centre + offsets[..., :2] * sides
    half = sides * offsets[..., 2:].clamp(max=LARGEST_GROWTH).exp() / 2
    return torch.cat([centre - half, centre + half], -1)


def clip(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Keep boxes (B, N, 4) inside images whose (width, height) are `sizes` (B, 2)."""
    return torch.minimum(boxes.clamp(min=0), sizes.repeat(1, 2)[:, None])
