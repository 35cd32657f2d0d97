"""Labelled frames, ready for the backbone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from dafa.boxes import Detections
from dafa.data.dataset import Dataset, Video
from dafa.models import images
from dafa.models.settings import ProposerSettings
from dafa.training.losses import Targets


@dataclass(frozen=True, eq=False)
class Frame:
    image: np.ndarray  # resized
    truth: Detections  # in its pixels

    def flipped(self) -> Self:
        x1, y1, x2, y2 = self.truth.boxes.T
        width = self.image.shape[1]
        boxes = np.column_stack([width - x2, y1, width - x1, y2])
        return type(self)(self.image[:, ::-1], self.truth.replace(boxes=boxes))


def load_frames(video: Video, numbers: Sequence[int], settings: ProposerSettings) -> list[Frame]:
    """Frames in any order, with repeats; each is decoded once."""
    scale = images.box_scale(video.width, video.height, settings)
    distinct = sorted(set(map(int, numbers)))
    loaded = {}
    for number, image in zip(distinct, video.source.read(distinct), strict=True):
        truth = video.truth_at(number)
        boxes = truth.boxes.clip(0, [video.width, video.height] * 2) * scale
        seen = (boxes[:, 2:] > boxes[:, :2]).all(1)
        loaded[number] = Frame(images.resize(image, settings), truth.replace(boxes=boxes)[seen])
    return [loaded[int(number)] for number in numbers]


def batch_of(frames: Sequence[Frame]) -> tuple[Tensor, Tensor, Targets]:
    """Images, their sizes, and their true boxes."""
    stacked, sizes = images.stack([frame.image for frame in frames])
    return stacked, sizes, Targets.of([frame.truth for frame in frames])


def stills_and_clips(data: Dataset) -> list[list[int]]:
    """The positions of the labelled stills, and of the labelled clips, if there are any."""
    groups: dict[bool, list[int]] = {}
    for position, video in enumerate(data.videos):
        if len(video.labelled):
            groups.setdefault(video.length == 1, []).append(position)
    return list(groups.values())
