"""Read, check and fingerprint a data folder, whichever layout it has."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dafa.data import ilsvrc, youtube_objects
from dafa.data.coco import read_coco
from dafa.data.dataset import Dataset
from dafa.data.files import describe_files, refuse_missing, sample, some_of
from dafa.data.youtube_objects import check_youtube_objects, read_youtube_objects
from dafa.errors import UserError

__all__ = [
    "FolderSummary",
    "Splits",
    "check_folder",
    "check_youtube_objects",
    "fingerprint",
    "read_splits",
    "read_truth",
    "read_youtube_objects",
]

COCO_VID, ILSVRC = "COCO-VID", "ILSVRC2015"
LAYOUTS = (
    "A data folder has one of two layouts:\n"
    f"  {COCO_VID}: train.json, val.json, optionally stills.json, and the media that they name\n"
    f"  {ILSVRC}: Data/ and Annotations/, each with VID/train, VID/val and, for stills, DET/train"
)


@dataclass(frozen=True)
class Splits:
    """Three data sets with one class list."""

    train: Dataset
    stills: Dataset
    val: Dataset


@dataclass(frozen=True)
class FolderSummary:
    layout: str
    train_videos: int
    val_videos: int
    val_frames: int
    stills: int  # an estimate, for a large ILSVRC2015 folder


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
    if _layout(path) == ILSVRC:
        refuse_missing(path, ilsvrc.missing_folders(path, _ilsvrc_parts(stills != 0)), LAYOUTS)
        return Splits(
            train=ilsvrc.read_training_videos(path, train_videos),
            stills=ilsvrc.read_stills(path, stills),
            val=ilsvrc.read_validation_videos(path, val_videos),
        )
    files = _coco_files(path, stills != 0)
    refuse_missing(path, [file for file in files if not file.is_file()], LAYOUTS)
    whole = _align(path, {file.stem: read_coco(file) for file in files})
    return Splits(
        train=_sample(whole.train, train_videos),
        stills=_sample(whole.stills, stills),
        val=_sample(whole.val, val_videos),
    )


def check_folder(path: Path, *, stills: bool = True) -> FolderSummary:
    """Count what is there, or raise a UserError that names what is missing. Decodes nothing."""
    if _layout(path) == ILSVRC:
        refuse_missing(path, ilsvrc.missing_folders(path, _ilsvrc_parts(stills)), LAYOUTS)
        return FolderSummary(
            layout=ILSVRC,
            train_videos=len(ilsvrc.annotated_folders(path, ilsvrc.TRAIN)),
            val_videos=len(ilsvrc.annotated_folders(path, ilsvrc.VAL)),
            val_frames=ilsvrc.count_frames(path, ilsvrc.VAL),
            stills=ilsvrc.estimate_stills(path) if stills else 0,
        )
    files = _coco_files(path, stills)
    datasets = {file.stem: read_coco(file) for file in files if file.is_file()}
    needed = files + [file for dataset in datasets.values() for file in dataset.media()]
    refuse_missing(path, [file for file in needed if not file.is_file()], LAYOUTS)
    whole = _align(path, dict(datasets))
    return FolderSummary(
        layout=COCO_VID,
        train_videos=len(whole.train.videos),
        val_videos=len(whole.val.videos),
        val_frames=len(whole.val.labelled),
        stills=len(whole.stills.videos),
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
    """The labels of a COCO or COCO-VID file, or of a data folder's validation videos."""
    if not path.is_dir():
        return read_coco(path)
    if _layout(path) == COCO_VID:
        return read_coco(path / "val.json")
    if not ilsvrc.annotated_folders(path, ilsvrc.VAL):
        refuse_missing(path, [path / "Annotations" / ilsvrc.VAL], LAYOUTS)
    return ilsvrc.read_validation_videos(path)


def _layout(path: Path) -> str:
    if not path.is_dir():
        problem = "is not a folder" if path.exists() else "does not exist"
        raise UserError(f"{path} {problem}.\n{LAYOUTS}")
    if any(file.exists() for file in _coco_files(path, stills=True)):
        return COCO_VID
    if (path / "Annotations").is_dir() or (path / "Data").is_dir():
        return ILSVRC
    raise UserError(f"{path} holds neither train.json and val.json nor Annotations/.\n{LAYOUTS}")


def _coco_files(path: Path, stills: bool) -> list[Path]:
    optional = [path / "stills.json"] if stills and (path / "stills.json").exists() else []
    return [path / "train.json", path / "val.json", *optional]


def _ilsvrc_parts(stills: bool) -> list[str]:
    return [ilsvrc.TRAIN, ilsvrc.VAL, *([ilsvrc.STILLS] if stills else [])]


def _describe(path: Path, stills: bool) -> Iterator[bytes]:
    if (path / "Ranges").is_dir():
        yield from youtube_objects.describe(path)
    elif _layout(path) == ILSVRC:
        yield from ilsvrc.describe(path, _ilsvrc_parts(stills))
    else:
        for file in _coco_files(path, stills):
            yield from describe_files([file], read_coco(file).media())


def _align(path: Path, datasets: dict[str, Dataset]) -> Splits:
    """Give the validation videos and the stills the training videos' class list."""
    train, val = datasets["train"], datasets["val"]
    for name in ("train", "val"):
        if not len(datasets[name].truth):
            raise UserError(f"{path / name}.json has no boxes.")
    unknown = {val.classes[label] for label in np.unique(val.truth.labels)} - set(train.classes)
    if unknown:
        raise UserError(
            f"{path / 'val.json'} has boxes of classes that train.json does not list: "
            f"{some_of(sorted(unknown))}. It lists: {some_of(train.classes, 30)}."
        )
    offered = datasets.get("stills", Dataset((), ()))
    stills = tuple(still for still in _relabel(offered, train.classes).videos if len(still.truth))
    if offered.videos and not stills:
        raise UserError(
            f"{path / 'stills.json'} has no box of a class that train.json lists: "
            f"{some_of(train.classes, 30)}."
        )
    return Splits(train, Dataset(train.classes, stills), _relabel(val, train.classes))


def _relabel(dataset: Dataset, classes: tuple[str, ...]) -> Dataset:
    """Match classes by name, dropping the boxes of any other."""
    labels = np.array([classes.index(n) if n in classes else -1 for n in dataset.classes], np.int64)
    videos = []
    for video in dataset.videos:
        truth = video.truth.replace(labels=labels[video.truth.labels])
        videos.append(replace(video, truth=truth[truth.labels >= 0]))
    return Dataset(classes, tuple(videos))


def _sample(dataset: Dataset, limit: int | None) -> Dataset:
    return Dataset(dataset.classes, tuple(sample(dataset.videos, limit, lambda video: video.name)))
