"""Plain records of what the memory and the attention did, for figures and widgets."""

from dataclasses import dataclass

import numpy as np

from dafa.boxes import Detections


@dataclass(frozen=True, eq=False)
class MemoryTrace:
    """Everything offered to a memory, and what it held after each of its U updates."""

    offered: Detections  # frames and boxes; scores are objectness, labels the detector's guess
    features: np.ndarray  # (N, D), one for each row of `offered`
    update: np.ndarray  # (N,) the update at which each was offered
    held: tuple[np.ndarray, ...]  # U arrays of rows of `offered`, in the memory's own order

    def entered(self, update: int) -> np.ndarray:
        held = self.held[update]
        return held[self.update[held] == update]

    def evicted(self, update: int) -> np.ndarray:
        before = self.held[update - 1] if update else np.empty(0, np.int64)
        return np.setdiff1d(before, self.held[update])


@dataclass(frozen=True, eq=False)
class StageTrace:
    name: str  # "local 1", "global 2", ...
    keys: Detections  # the frame and box that each of its K keys came from
    weights: np.ndarray  # (heads, proposals, K)

    def weights_of(self, proposal: int, head: int | None = None) -> np.ndarray:
        """One proposal's weight on each key; by default, the heads' mean."""
        weights = self.weights[:, proposal]
        return weights.mean(0) if head is None else weights[head]

    def strongest(
        self, proposal: int, count: int, head: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The keys that a proposal attends to most, and their weights; by default, heads' mean."""
        weights = self.weights_of(proposal, head)
        order = np.argsort(-weights, kind="stable")[:count]
        return order, weights[order]


@dataclass(frozen=True, eq=False)
class FrameTrace:
    frame: int
    proposals: Detections  # scores are objectness, labels the single-frame detector's guess
    class_scores: np.ndarray  # (proposals, classes + 1); the background is last
    detections: Detections  # by falling score
    origins: np.ndarray  # the proposal that each detection came from
    stages: tuple[StageTrace, ...]
