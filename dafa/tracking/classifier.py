"""The online classifier of target against background, its loss and its hard negatives."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from dafa.models.layers import Linear


class Classifier(nn.Module):
    """Three fully connected layers. A score above 0 says "target"."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Linear(features, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Features (..., 9, C) to scores (...)."""
        return self.layers(features.flatten(-2)).squeeze(-1).float()


def cost_sensitive_loss(positive: Tensor, negative: Tensor, gamma: float = 1.0) -> Tensor:
    """Each group's loss (G,), from its scores (G, P) and (G, N).

    A sample's cross entropy is weighted by the chance given to the wrong class, to the power
    `gamma`, so that easy samples count for little. At 0 it is MDNet's plain cross entropy.
    """

    def cost(wrong: Tensor) -> Tensor:
        return (wrong.sigmoid() ** gamma * softplus(wrong)).mean(-1)

    return cost(-positive) + cost(negative)


@torch.no_grad()
def hard_negatives(classifier: nn.Module, negatives: Tensor, count: int) -> Tensor:
    """Of each group's negatives (G, N, 9, C), the `count` that look most like the target."""
    hardest = classifier(negatives).topk(min(count, negatives.shape[1])).indices
    return negatives[torch.arange(len(negatives))[:, None], hardest]
