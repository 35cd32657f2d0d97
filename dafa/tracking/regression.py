"""Ridge regression, which corrects a box from the features inside it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dafa.models.box_coding import decode, encode

ALPHA = 1000.0


@dataclass(frozen=True, eq=False)
class Ridge:
    weights: Tensor  # (..., D, K)
    bias: Tensor  # (..., 1, K)

    @classmethod
    def fit(cls, inputs: Tensor, targets: Tensor, alpha: float) -> Self:
        """Inputs (..., N, D) and targets (..., N, K), solved as N equations, since N < D."""
        centre, level = inputs.mean(-2, keepdim=True), targets.mean(-2, keepdim=True)
        centred = inputs - centre
        gram = centred @ centred.mT + alpha * torch.eye(inputs.shape[-2], device=inputs.device)
        weights = centred.mT @ torch.linalg.solve(gram, targets - level)
        return cls(weights, level - centre @ weights)

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weights + self.bias


def fit_box_regression(features: Tensor, boxes: np.ndarray, target: np.ndarray) -> Ridge:
    """Learn the offsets from boxes (G, N, 4), with features (G, N, 9, C), to the target."""
    offsets = encode(torch.from_numpy(target), torch.from_numpy(boxes)).flatten(0, 1)
    inputs = features.flatten(0, 1).flatten(1).float()
    return Ridge.fit(inputs, offsets.to(inputs), ALPHA)


def refine(regression: Ridge, features: Tensor, boxes: np.ndarray) -> np.ndarray:
    """Boxes (G, N, 4), moved by the offsets that their features (G, N, 9, C) suggest."""
    offsets = regression(features.flatten(-2).float()).cpu().double()
    return decode(offsets, torch.from_numpy(boxes)).numpy()
