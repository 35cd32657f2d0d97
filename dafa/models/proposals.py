"""What a proposer returns, and all that a head sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Objects:
    """B sets of N objects. Sets with fewer are padded, and `valid` tells which rows are real."""

    features: Tensor  # (B, N, D)
    boxes: Tensor  # (B, N, 4)
    frames: Tensor  # (B, N)
    valid: Tensor  # (B, N) bool

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(**{name: change(column) for name, column in vars(self).items()})

    def __getitem__(self, rows: Any) -> Self:
        return self.map(lambda column: column[rows])

    def __len__(self) -> int:
        return len(self.valid)

    def to(self, device: torch.device | str) -> Self:
        return self.map(lambda column: column.to(device))

    @classmethod
    def join(cls, parts: Sequence[Self], dim: int = 0) -> Self:
        return cls(
            **{
                name: torch.cat([getattr(part, name) for part in parts], dim)
                for name in cls.__dataclass_fields__
            }
        )

    def bare(self) -> "Objects":
        return Objects(self.features, self.boxes, self.frames, self.valid)

    def gather(self, sets: Tensor, best: int) -> "Objects":
        """Merge the first `best` objects of the sets (B, S) into B sets of S * best."""
        return self.bare().map(lambda column: column[:, :best][sets].flatten(1, 2))


@dataclass(frozen=True, eq=False)
class Keys(Objects):
    """A memory's objects, with the work that a head need do only once for each."""

    projected: Tensor  # (B, N, stages, ...)


@dataclass(frozen=True, eq=False)
class Proposals(Objects):
    """One set a frame, by falling objectness."""

    objectness: Tensor  # (B, N)
    labels: Tensor  # (B, N) the likeliest class, judged from this frame alone
    confidence: Tensor  # (B, N) its probability
