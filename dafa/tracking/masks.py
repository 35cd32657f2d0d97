"""VITAL's adversary, which hides the parts of the target that the classifier leans on."""

import torch
from torch import Tensor, nn

from dafa.models.layers import Linear

CELLS = 9
HIDDEN_CELLS = 3


class MaskGenerator(nn.Module):
    """Predicts the 3 x 3 mask that hurts the classifier most: near 0 for a cell to hide."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, CELLS))

    def forward(self, features: Tensor) -> Tensor:
        """Features (..., 9, C) to masks (..., 9)."""
        return self.layers(features.flatten(-2)).float()


def hide_cells(features: Tensor, masks: Tensor) -> Tensor:
    """Zero the three cells of features (..., 9, C) where masks (..., 9) are lowest."""
    lowest = masks.topk(HIDDEN_CELLS, largest=False).indices
    kept = torch.ones_like(masks, dtype=features.dtype).scatter(-1, lowest, 0)
    return features * kept[..., None]


@torch.no_grad()
def worst_masks(classifier: nn.Module, positives: Tensor) -> Tensor:
    """Of the nine masks that hide one cell, the one (..., 9) that lowers each score most."""
    masks = 1 - torch.eye(CELLS, dtype=positives.dtype, device=positives.device)
    scores = classifier(positives[..., None, :, :] * masks[..., None])
    return masks[scores.argmin(-1)].float()
