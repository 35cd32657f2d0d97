"""What every reader, and the generator, returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from dafa.boxes import Detections


class FrameSource(Protocol):
    def read(self, frames: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield (H, W, 3) uint8 RGB images for strictly ascending frame numbers."""


@dataclass(frozen=True, eq=False)
class Video:
    """A labelled video. A still is a video of one frame."""

    name: str
    width: int
    height: int
    length: int
    source: FrameSource
    truth: Detections
    labelled: np.ndarray  # ascending numbers of the frames that were labelled, empty ones too
    degradations: Mapping[str, np.ndarray] = field(default_factory=dict)  # kind: (length,) bool

    def frame(self, number: int) -> np.ndarray:
        return next(self.source.read([number]))

    def truth_at(self, number: int) -> Detections:
        return self.truth[self.truth.frames == number]


@dataclass(frozen=True, eq=False)
class Dataset:
    classes: tuple[str, ...]
    videos: tuple[Video, ...]

    @cached_property
    def truth(self) -> Detections:
        """Every video's boxes, with `videos` set to its position here."""
        return Detections.join(v.truth.replace(videos=i) for i, v in enumerate(self.videos))

    @cached_property
    def labelled(self) -> np.ndarray:
        """(video position, frame) of each labelled frame, shape (F, 2)."""
        counts = [len(video.labelled) for video in self.videos]
        frames = np.concatenate([np.empty(0, np.int64), *(v.labelled for v in self.videos)])
        return np.column_stack([np.repeat(np.arange(len(counts)), counts), frames])
