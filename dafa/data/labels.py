"""What the reader of each label format returns, and how a folder's names give its splits."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dafa.boxes import Detections
from dafa.data.dataset import Dataset

TRAIN, VAL, TEST = "train", "val", "test"

_SPLIT_WORDS = {"train": TRAIN, "training": TRAIN, "trainval": TRAIN, "test": TEST, "testing": TEST}
_SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation"), VAL)


class Box(NamedTuple):
    name: str  # of its class
    corners: tuple[float, ...]
    track: int = -1


@dataclass(frozen=True, eq=False)
class Labels:
    """Some videos or stills of one split, and the files that they come from."""

    split: str
    dataset: Dataset
    files: Sequence[Path]
    media: Sequence[Path]  # including any that are missing


def split_named(word: str) -> str | None:
    """The split that a name such as val, Valid, train2017 or obj_test_data stands for."""
    return _SPLIT_WORDS.get(re.sub(r"^obj_|(\d{4}|_data)$", "", word.lower()))


def split_of(words: Iterable[str]) -> str:
    """The first word that names a split decides. Whatever has none is for training."""
    return next(filter(None, map(split_named, words)), TRAIN)


def to_truth(boxes: Sequence[tuple[int, Box]], classes: Sequence[str]) -> Detections:
    """From (frame, box) pairs."""
    labels = {name: label for label, name in enumerate(classes)}
    rows = [(*box.corners, labels[box.name], frame, box.track) for frame, box in boxes]
    table = np.array(rows).reshape(-1, 7)
    return Detections.of(table[:, :4], table[:, 4], frames=table[:, 5], tracks=table[:, 6])


def natural_order(name: str) -> str:
    """A sort key that puts 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
