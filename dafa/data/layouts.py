"""Telling which format a data folder or file is in, and reading it with that format's reader."""

import re
from collections.abc import Sequence
from pathlib import Path

from dafa.data import mot, yolo
from dafa.data.coco import read_coco
from dafa.data.files import check_size, collector_paused, files_below, names_in, reading
from dafa.data.labels import TEST, TRAIN, VAL, Labels, split_named, split_of
from dafa.data.voc import read_voc
from dafa.errors import UserError

COCO_VID, COCO, MOT, YOLO, VOC = "COCO-VID", "COCO", "MOT", "YOLO", "VOC XML"
LAYOUTS = """The data can be:
  COCO-VID or COCO: a JSON file, or a folder with train.json, and perhaps val.json and stills.json
  ILSVRC2015: Data/ and Annotations/, each with VID/train, VID/val and, for stills, DET/train
  VOC XML: an .xml file for each image, beside it or in Annotations/
  YOLO: a .txt file for each image, beside it or in labels/, with data.yaml or classes.txt
  MOT: a folder for each video, with gt/gt.txt, and img1/ or a video file"""

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


@collector_paused()
def read_labels(
    path: Path, *, stills: bool = True, only_scored: bool = False
) -> tuple[str, list[Labels]]:
    """The format's name and its labels. The options say which COCO files need not be opened.

    With `only_scored`, COCO's media are not listed either.
    """
    if not path.exists():
        raise UserError(f"{path} does not exist.\n{LAYOUTS}")
    if not path.is_dir():
        return _read_file(path, only_scored)
    documents = [path / name for name in names_in(path, (".json",))]
    if named := [file for file in documents if file.stem == "stills" or split_named(file.stem)]:
        wanted = [file for file in named if stills or file.stem != "stills"]
        return _read_coco_files(path, wanted or named, only_scored)

    files = files_below(path)
    if inner := next((f for f in files if "/Annotations/VID/" in f.as_posix()), None):
        tree = next(folder for folder in inner.parents if folder.match("Annotations/VID")).parents[
            1
        ]
        if tree != path and tree.is_relative_to(path):
            raise UserError(f"{path} holds an ILSVRC2015 folder. Give that itself: {tree}")
    if sequences := mot.label_files(files):
        return MOT, mot.read_mot(path, sequences)
    if documents := list(filter(_is_coco, files)):
        return _read_coco_files(path, documents, only_scored)
    if any(file.suffix.lower() == ".xml" for file in files):
        return VOC, read_voc(path, files)
    if yolo.label_files(path, files):
        return YOLO, yolo.read_yolo(path, files)
    raise UserError(f"{path} holds no labels in a format that is known.\n{LAYOUTS}")


def _read_file(path: Path, only_scored: bool) -> tuple[str, list[Labels]]:
    suffix = path.suffix.lower()
    if suffix in yolo.YAML_SUFFIXES:
        return YOLO, yolo.read_yolo(path, ())
    if suffix in (".txt", ".csv"):
        return MOT, mot.read_mot(path.parent, [path])
    if suffix == ".json":
        return _coco({path: TRAIN}, only_scored)
    raise UserError(f"{path} is not a folder, nor a .json, .yaml or .txt file.\n{LAYOUTS}")


def _is_coco(file: Path) -> bool:
    """By a glance, so that a malformed one is still read and its fault reported."""
    if file.suffix.lower() != ".json" or file.name.startswith(_OTHER_TASKS):
        return False
    check_size(file, "COCO JSON")
    with reading(file):
        return bool(re.search(rb'"(images|annotations)"\s*:', file.read_bytes()))


def _read_coco_files(
    root: Path, files: Sequence[Path], only_scored: bool
) -> tuple[str, list[Labels]]:
    splits = {
        file: split_of([*re.split(r"[\W_]", file.stem), *file.relative_to(root).parts[:-1]])
        for file in files
    }
    given = set(splits.values())
    if VAL in given:  # which such a file repeats
        splits = {file: split for file, split in splits.items() if "trainval" not in file.stem}
    scored = next(split for split in (VAL, TEST, TRAIN) if split in given)
    needed = (scored,) if only_scored else (scored, TRAIN)
    return _coco({file: split for file, split in splits.items() if split in needed}, only_scored)


def _coco(splits: dict[Path, str], only_scored: bool) -> tuple[str, list[Labels]]:
    parts = []
    for file, split in splits.items():
        dataset = read_coco(file)
        parts.append(Labels(split, dataset, [file], () if only_scored else dataset.media()))
    moving = any(video.length > 1 for part in parts for video in part.dataset.videos)
    return COCO_VID if moving else COCO, parts
