"""Read, check and fingerprint a data folder or file, whichever format it has."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dafa.data import ilsvrc, youtube_objects
from dafa.data.dataset import Dataset
from dafa.data.files import describe_files, refuse_missing, sample
from dafa.data.labels import Labels
from dafa.data.layouts import LAYOUTS, read_labels
from dafa.data.splits import Splits, joined, to_splits, validation_parts
from dafa.data.youtube_objects import check_youtube_objects, read_youtube_objects
from dafa.errors import UserError

__all__ = [
    "FolderSummary",
    "Splits",
    "check_folder",
    "check_youtube_objects",
    "fingerprint",
    "input_paths",
    "parsing_once",
    "read_splits",
    "read_truth",
    "read_youtube_objects",
]

ILSVRC = "ILSVRC2015"
_ILSVRC_ADVICE = f"To train without stills, add -p stills false.\n{LAYOUTS}"
_parse: ContextVar[Callable[..., tuple[str, list[Labels]]]] = ContextVar("parse")


@dataclass(frozen=True)
class FolderSummary:
    layout: str
    train_videos: int
    val_videos: int
    val_frames: int
    stills: int  # an estimate, for a large ILSVRC2015 folder
    held_out: bool = False  # the data named no validation split


@contextmanager
def parsing_once() -> Iterator[None]:
    """Within this block, the functions below share one parsing of a folder's labels."""
    token = _parse.set(_parse.get(cache(read_labels)))  # an outer block's, if there is one
    try:
        yield
    finally:
        _parse.reset(token)


def read_splits(
    path: Path,
    *,
    train_videos: int | None = None,
    val_videos: int | None = None,
    stills: int | None = None,
) -> Splits:
    """Each limit takes a fixed sample, and None takes all. With stills=0 none need be there."""
    if any(limit is not None and limit < 0 for limit in (train_videos, val_videos, stills)):
        raise UserError("The number of videos or stills to read cannot be negative.")
    if ilsvrc.is_imagenet(path):
        _check_imagenet(path, stills != 0)
        return Splits(
            train=ilsvrc.read_training_videos(path, train_videos),
            stills=ilsvrc.read_stills(path, stills),
            val=ilsvrc.read_validation_videos(path, val_videos),
        )
    whole = to_splits(path, _labels(path, stills != 0)[1])
    return Splits(
        train=_sample(whole.train, train_videos),
        stills=_sample(whole.stills, stills),
        val=_sample(whole.val, val_videos),
        held_out=whole.held_out,
    )


def check_folder(path: Path, *, stills: bool = True) -> FolderSummary:
    """Count what is there, or raise a UserError that names what is missing."""
    if ilsvrc.is_imagenet(path):
        _check_imagenet(path, stills)
        return FolderSummary(
            layout=ILSVRC,
            train_videos=len(ilsvrc.annotated_folders(path, ilsvrc.TRAIN)),
            val_videos=len(ilsvrc.annotated_folders(path, ilsvrc.VAL)),
            val_frames=ilsvrc.count_frames(path, ilsvrc.VAL),
            stills=ilsvrc.estimate_stills(path) if stills else 0,
        )
    layout, parts = _labels(path, stills)
    missing = [file for part in parts for file in part.media if not file.is_file()]
    root = path if path.is_dir() else path.parent
    refuse_missing(root, missing, f"Its {layout} labels need them.")
    whole = to_splits(path, parts)
    return FolderSummary(
        layout=layout,
        train_videos=len(whole.train.videos),
        val_videos=len(whole.val.videos),
        val_frames=len(whole.val.labelled),
        stills=len(whole.stills.videos) if stills else 0,
        held_out=whole.held_out,
    )


def fingerprint(path: Path, *, stills: bool = True) -> str:
    """A key that changes with a folder's labels or media, but not when the folder is copied.

    Media count by name and size. Of ILSVRC2015 and YouTube-Objects, every name counts but only a
    sample of the files is opened, so an edit to one file of a million can go unnoticed.
    """
    digest = hashlib.sha256()
    for part in _describe(path, stills):
        digest.update(part + b"\0")
    return digest.hexdigest()[:16]


def read_truth(path: Path) -> Dataset:
    """The labels of the validation split, or all of them where none is given."""
    if ilsvrc.is_imagenet(path):
        return ilsvrc.read_validation_videos(path)
    _, parts = read_labels(path, only_scored=True)
    return joined(validation_parts(parts) or parts)


def input_paths(path: Path, *, stills: bool = True) -> list[Path]:
    """The files, or for ImageNet the folders, that no output may replace anything of."""
    if ilsvrc.is_imagenet(path):
        return [path / "Annotations", path / "Data"]
    _, parts = _labels(path, stills)
    return [file for part in parts for file in (*part.files, *part.media)]


def _labels(path: Path, stills: bool) -> tuple[str, list[Labels]]:
    return _parse.get(read_labels)(path, stills=stills)


def _ilsvrc_parts(stills: bool) -> list[str]:
    return [ilsvrc.TRAIN, ilsvrc.VAL, *([ilsvrc.STILLS] if stills else [])]


def _check_imagenet(path: Path, stills: bool) -> None:
    refuse_missing(path, ilsvrc.missing_folders(path, _ilsvrc_parts(stills)), _ILSVRC_ADVICE)


def _describe(path: Path, stills: bool) -> Iterator[bytes]:
    if (path / "Ranges").is_dir():
        yield from youtube_objects.describe(path)
    elif ilsvrc.is_imagenet(path):
        yield from ilsvrc.describe(path, _ilsvrc_parts(stills))
    else:
        for part in _labels(path, stills)[1]:
            # Folders' names give splits and videos, which the files' own names would not show.
            yield repr([part.split, *(video.name for video in part.dataset.videos)]).encode()
            yield from describe_files(part.files, part.media)


def _sample(dataset: Dataset, limit: int | None) -> Dataset:
    return Dataset(dataset.classes, tuple(sample(dataset.videos, limit, lambda video: video.name)))
