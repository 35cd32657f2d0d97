"""Offering one run's proposals again, to any policy with any capacity, and measuring the result."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from dafa.boxes import overlap
from dafa.errors import UserError
from dafa.inference.traces import MemoryTrace
from dafa.inference.video import VideoRun
from dafa.memory.policies import new_memory
from dafa.memory.store import Policy
from dafa.metrics.matching import IOU_THRESHOLD
from dafa.viz.figures import feature_map
from dafa.viz.widgets.subject import memory_video

NEAR = 0.5  # an entry covers the features within this share of the typical distance between two
BACKGROUND = -1


@dataclass(frozen=True)
class Coverage:
    """How well a memory stands for all that it has been offered."""

    share: float  # of the offered features that are near an entry
    largest_gap: float  # from an offered feature to its nearest entry: what DAMM keeps small


class Offers:
    """The proposals that a run offered to its memory."""

    def __init__(self, run: VideoRun) -> None:
        self.run, self.trace, self.video = run, run.memory_trace, memory_video(run)
        if not len(self):
            raise UserError(f"Nothing in {self.video.name} was offered to the memory.")
        self.points = feature_map(self.trace.features)
        self.labelled = bool(np.isin(self.trace.offered.frames, self.video.labelled).all())

    def __len__(self) -> int:
        return len(self.trace.offered)

    def until(self, update: int) -> int:
        """How many rows have been offered when this update is over."""
        return int(np.searchsorted(self.trace.update, update, "right"))

    def replay(self, policy: str | Policy, capacity: int) -> MemoryTrace:
        entries = self.run.offered  # unlike the trace, it has every field that a policy may read
        memory, held = new_memory(policy, capacity, (*self.run.seed, 1)), [np.empty(0, np.int64)]
        for update in range(len(self.trace.held)):
            rows = np.flatnonzero(self.trace.update == update)
            kept = memory.update(entries[rows]).numpy() if len(rows) else slice(None)
            held.append(np.append(held[-1], rows)[kept])
        return replace(self.trace, held=tuple(held[1:]))

    @cached_property
    def labels(self) -> np.ndarray:
        """The true class under each proposal, or with no labels the detector's guess."""
        offered = self.trace.offered
        if not self.labelled:
            return offered.labels
        labels = np.full(len(offered), BACKGROUND)
        for frame in np.intersect1d(offered.frames, self.video.truth.frames):
            rows, truth = offered.frames == frame, self.video.truth_at(frame)
            fits = overlap(offered.boxes[rows][:, None], truth.boxes)
            on_object = fits.max(1) >= IOU_THRESHOLD
            labels[rows] = np.where(on_object, truth.labels[fits.argmax(1)], BACKGROUND)
        return labels

    def coverage(self, held: np.ndarray, update: int) -> Coverage:
        if not len(held):
            return Coverage(0, np.inf)
        gaps = self._distances[held, : self.until(update)].min(0)
        return Coverage(float((gaps <= self._near).mean()), float(gaps.max()))

    @cached_property
    def _distances(self) -> np.ndarray:
        features = torch.from_numpy(self.trace.features).double()
        return torch.cdist(features, features).fill_diagonal_(0).float().numpy()

    @cached_property
    def _near(self) -> float:
        return NEAR * float(self._distances.mean())


def seat(trace: MemoryTrace) -> list[np.ndarray]:
    """For each update, a cell for every held row. An entry keeps its cell until it is evicted."""
    cell, seats = np.full(len(trace.offered), -1), []
    for held in trace.held:
        cells = cell[held]
        free = np.ones(len(trace.offered), bool)
        free[cells[cells >= 0]] = False
        entered = np.sort(held[cells < 0])  # a row that has been evicted never returns
        cell[entered] = np.flatnonzero(free)[: len(entered)]
        seats.append(cell[held])
    return seats
