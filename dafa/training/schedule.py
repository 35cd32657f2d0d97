"""How long to train, and how fast. The defaults are the paper's."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Schedule:
    steps: int = 120_000
    rate: float = 0.001
    recipe: Literal["paper", "short"] = "paper"  # SGD with one drop, or AdamW with a cosine
    batches_per_step: int = 4  # shared among processes, and accumulated within each

    def rate_at(self, step: int) -> float:
        if self.recipe == "paper":
            warm_up = 1 / 3 + 2 / 3 * min(step / 500, 1)
            return self.rate * warm_up * (1 if 3 * step < 2 * self.steps else 0.1)
        warm_up = min((step + 1) / (0.05 * self.steps), 1)
        return self.rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2

    def factor_and_decay(self, bias: bool, pretrained: bool) -> tuple[float, float]:
        """A parameter's multiple of the rate, and its weight decay."""
        if self.recipe == "paper":
            return (2, 0) if bias else (1, 1e-4)
        return 0.1 if pretrained else 1, 0 if bias else 0.05
