"""From labels in any format to training videos, stills and validation videos."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dafa.data.dataset import Dataset, Video
from dafa.data.files import shuffled, some_of
from dafa.data.labels import TEST, TRAIN, VAL, Labels
from dafa.errors import UserError

VALIDATION_SHARE = 5  # where no split is given, one video in this many is held out


@dataclass(frozen=True)
class Splits:
    """Three data sets with one class list. Where there are only stills, they are `train`."""

    train: Dataset
    stills: Dataset
    val: Dataset
    held_out: bool = False  # `val` was taken from the training data, which named none


def to_splits(path: Path, parts: Sequence[Labels]) -> Splits:
    """The classes are those of the training videos, and the rest are matched to them by name."""
    training = [part for part in parts if part.split == TRAIN]
    if not training:
        raise UserError(f"{path} has only validation or test labels, and none to train on.")
    clips = [part for part in training if any(video.length > 1 for video in part.dataset.videos)]
    train = joined(clips or training)
    _refuse_empty(path, clips or training, train)
    moving = set(clips)
    stills = _stills(path, [part for part in training if clips and part not in moving], train)

    if given := validation_parts(parts):
        val = joined(given)
        _refuse_empty(path, given, val)
        unknown = {val.classes[label] for label in np.unique(val.truth.labels)} - set(train.classes)
        if unknown:
            raise UserError(
                f"{_name(path, given)} has boxes of classes that {_name(path, clips or training)} "
                f"does not list: {some_of(sorted(unknown))}. "
                f"It lists: {some_of(train.classes, 30)}."
            )
        return Splits(train, stills, _relabel(val, train.classes))
    kept, held = hold_out(train.videos, VALIDATION_SHARE, stills.videos)
    return Splits(Dataset(train.classes, kept), stills, Dataset(train.classes, held), True)


def validation_parts(parts: Sequence[Labels]) -> list[Labels]:
    """A test split serves only where there is no validation split. It is never trained on."""
    return [p for p in parts if p.split == VAL] or [p for p in parts if p.split == TEST]


def joined(parts: Sequence[Labels]) -> Dataset:
    if len(parts) == 1:
        return parts[0].dataset  # as it is, since a COCO file's ids come with it
    classes = tuple(dict.fromkeys(name for part in parts for name in part.dataset.classes))
    videos = (video for part in parts for video in _relabel(part.dataset, classes).videos)
    return Dataset(classes, tuple(videos))


def hold_out(
    videos: Sequence[Video], share: int, others: Iterable[Video] = (), salt: str = ""
) -> tuple[tuple[Video, ...], tuple[Video, ...]]:
    """The videos that stay, and about one in `share` that do not, chosen by their names' hashes.

    Those that add a class come first. One is passed over if it has no box, or is the last with
    some class here or in `others`. If that leaves none, the first with a box is taken anyway.
    """
    left = Counter(label for video in (*videos, *others) for label in labels_in(video))
    order = [video for video in shuffled(videos, lambda v: salt + v.name) if len(video.truth)]
    held: set[Video] = set()
    covered: set[int] = set()
    for new_class_only in (True, False):
        for video in order:
            labels = labels_in(video)
            if len(held) >= len(videos) / share or (new_class_only and labels <= covered):
                continue
            if video not in held and all(left[label] > 1 for label in labels):
                held.add(video)
                covered |= labels
                left.subtract(labels)
    held = held or set(order[:1])
    return tuple(v for v in videos if v not in held), tuple(v for v in videos if v in held)


def labels_in(video: Video) -> set[int]:
    return set(video.truth.labels.tolist())


def _stills(path: Path, parts: Sequence[Labels], train: Dataset) -> Dataset:
    offered = _relabel(joined(parts), train.classes).videos
    stills = tuple(still for still in offered if len(still.truth))
    if not stills and any(len(part.dataset.truth) for part in parts):
        raise UserError(
            f"{_name(path, parts)} has no box of a class that the training videos list: "
            f"{some_of(train.classes, 30)}."
        )
    return Dataset(train.classes, stills)


def _refuse_empty(path: Path, parts: Sequence[Labels], dataset: Dataset) -> None:
    if not len(dataset.truth):
        raise UserError(f"{_name(path, parts)} has no boxes.")


def _name(path: Path, parts: Sequence[Labels]) -> str:
    files = [file for part in parts for file in part.files]
    return str(files[0]) if len(files) == 1 else f"{path} ({parts[0].split})"


def _relabel(dataset: Dataset, classes: tuple[str, ...]) -> Dataset:
    """Match classes by name, dropping the boxes of any other."""
    labels = np.array([classes.index(n) if n in classes else -1 for n in dataset.classes], np.int64)
    videos = []
    for video in dataset.videos:
        truth = video.truth.replace(labels=labels[video.truth.labels])
        videos.append(replace(video, truth=truth[truth.labels >= 0]))
    return Dataset(classes, tuple(videos))
