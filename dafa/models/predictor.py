"""The last layer of every detector: from a feature vector to a class and a better box."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

OFFSET_WEIGHTS = (10.0, 10.0, 5.0, 5.0)


@dataclass(frozen=True, eq=False)
class Prediction:
    logits: Tensor  # (B, N, classes + 1); the background is last
    offsets: Tensor  # (B, N, 4), multiplied by OFFSET_WEIGHTS


class Predictor(nn.Module):
    def __init__(self, dim: int, classes: int) -> None:
        super().__init__()
        self.classify = nn.Linear(dim, classes + 1)
        self.refine = nn.Linear(dim, 4)
        for layer, deviation in ((self.classify, 0.01), (self.refine, 0.001)):
            nn.init.normal_(layer.weight, std=deviation)
            nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor) -> Prediction:
        with torch.autocast(features.device.type, enabled=False):  # rounded scores would tie
            features = features.float()
            return Prediction(self.classify(features), self.refine(features))
