"""Formats with one label file an image: pairing the two, and telling frames from stills."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePath, PureWindowsPath

import numpy as np
from PIL import ExifTags, Image, ImageOps

from dafa.data.dataset import Dataset, Video
from dafa.data.files import load_text
from dafa.data.frames import IMAGE_SUFFIXES, ImageFiles, Size, opened_image, read_image
from dafa.data.labels import TRAIN, Box, Labels, natural_order, split_named, split_of, to_truth
from dafa.errors import UserError

Place = tuple[str, ...]  # the folders and the stem that an image and its label file share
ALL_BELOW = "*"  # in place of a stem

_PLAIN_FOLDER = re.compile(
    r"(jpeg)?images?|imgs?|frames|labels?|annotations?|anns?|xmls?|data|imagesets|main|\.\.", re.I
)
_NUMBERED = re.compile(r"(.*?)(\d+)(_\w+\.rf\.\w+)?")  # Roboflow adds a hash to each name
_FRAME_MARK = re.compile(r"(^|[\W_]+)(frame|mp4|mov|avi|mkv|webm)[\W_]*$", re.I)


@dataclass(frozen=True)
class LabelledImage:
    place: Place
    image: Path
    file: Path | None = None  # of its labels
    size: Size | None = None
    boxes: Sequence[Box] | None = None  # None if nobody labelled it


class UprightImages(ImageFiles):
    """Turned by their EXIF orientation, as labelling tools show a phone's photos."""

    def read(self, frames: Sequence[int]) -> Iterator[np.ndarray]:
        for frame in frames:
            path = self.folder / self.names[frame]
            orientation, size = upright(path)
            if orientation == 1 or size != self.size:  # the labels are of the image as stored
                yield from super().read([frame])
                continue
            image = Image.fromarray(read_image(path))
            image.getexif()[ExifTags.Base.Orientation] = orientation
            yield np.array(ImageOps.exif_transpose(image))


def upright(path: Path) -> tuple[int, Size]:
    """An image's EXIF orientation, and its size once turned by that."""
    with opened_image(path) as image:
        width, height = image.size
        tags = image.getexif() if image.format in ("JPEG", "MPO") else Image.Exif()
        orientation = tags.get(ExifTags.Base.Orientation, 1)
    return orientation, (height, width) if orientation in (5, 6, 7, 8) else (width, height)


def folders_of(path: PurePath) -> Place:
    return tuple(part for part in path.parts if not _PLAIN_FOLDER.fullmatch(part))


def place_of(path: PurePath) -> Place:
    """The same for images/park/7.jpg and labels/park/7.txt."""
    return *folders_of(path.parent), path.stem


def _place_in(root: Path, file: Path) -> Place:
    return *_folders_in(root, file.parts[:-1]), file.stem


@lru_cache(256)  # files come folder by folder, and pathlib is slow
def _folders_in(root: Path, parts: tuple[str, ...]) -> Place:
    return folders_of(Path(*parts).relative_to(root))


def by_place(root: Path, files: Iterable[Path], suffixes: tuple[str, ...]) -> dict[Place, Path]:
    found: dict[Place, Path] = {}
    for file in files:
        if file.suffix.lower() in suffixes:
            first = found.setdefault(_place_in(root, file), file)
            if first != file:
                raise UserError(f"{first} and {file} stand for the same image. Keep only one.")
    return found


def images_beside(root: Path, files: Iterable[Path], labels: Iterable[Place]) -> dict[Place, Path]:
    """The images of every folder that has labels."""
    folders = {place[:-1] for place in labels}
    nearby = (file for file in files if _place_in(root, file)[:-1] in folders)
    return by_place(root, nearby, IMAGE_SUFFIXES)


def is_split_list(file: Path) -> bool:
    return file.suffix == ".txt" and bool(split_named(file.stem.removeprefix("autosplit_")))


def listed_splits(root: Path, files: Iterable[Path]) -> dict[Place, str]:
    """The images that lists such as val.txt keep from training."""
    splits: dict[Place, str] = {}
    for file in filter(is_split_list, files):
        split = split_of([file.stem.removeprefix("autosplit_")])
        if split != TRAIN:
            splits |= dict.fromkeys(listed_places(root, file), split)
    return splits


def listed_places(root: Path, file: Path) -> Iterator[Place]:
    """A line may be a stem, or a path from another machine, so each of its endings counts."""
    for line in filter(None, map(str.strip, load_text(file).split("\n"))):
        path = PureWindowsPath(line if line.lower().endswith(IMAGE_SUFFIXES) else f"{line}.jpg")
        place = folders_of(file.parent.relative_to(root)) + place_of(path)
        yield from (place[start:] for start in range(len(place)))


def gather(
    root: Path,
    images: Sequence[LabelledImage],
    classes: Sequence[str],
    splits: Mapping[Place, str],
    settings: Sequence[Path] = (),
) -> list[Labels]:
    """Each split's videos and stills. `splits` names images or folders; names decide the rest."""
    by_split = defaultdict(list)
    for image in sorted(images, key=lambda image: natural_order("/".join(image.place))):
        above = ((*image.place[:stop], ALL_BELOW) for stop in range(len(image.place) - 1, 0, -1))
        given = next(filter(None, map(splits.get, [image.place, *above])), None)
        by_split[given or split_of(image.place[:-1])].append(image)

    several = len({_own_folders(image.place) for image in images}) > 1
    parts = []
    for split, members in sorted(by_split.items()):
        groups = _group(root, members, several)
        for wanted in (True, False):
            chosen = {name: group for name, group in groups.items() if (len(group) > 1) == wanted}
            videos = tuple(_video(name, group, classes) for name, group in chosen.items())
            used = [image for group in chosen.values() for image in group]
            files = [*settings, *(image.file for image in used if image.file)]
            if videos:
                media = [image.image for image in used]
                parts.append(Labels(split, Dataset(tuple(classes), videos), files, media))
    return parts


def _own_folders(place: Place) -> Place:
    return tuple(folder for folder in place[:-1] if not split_named(folder))


def _video_of(root: Path, image: LabelledImage, several: bool) -> str | None:
    """The video's name, if this image is named or placed as a frame is."""
    numbered, own = _NUMBERED.fullmatch(image.place[-1]), _own_folders(image.place)
    if not numbered or "DET" in own:  # where ILSVRC keeps its stills
        return None
    if _FRAME_MARK.search(numbered[1]):
        return _FRAME_MARK.sub("", numbered[1]) or (own or (root.resolve().name,))[-1]
    # One folder above images/ is more likely the data set's own than a video's.
    return own[-1] if own and (several or own[-1] == image.image.parent.name) else None


def _group(
    root: Path, images: Sequence[LabelledImage], several: bool
) -> dict[str, list[LabelledImage]]:
    """Each video's frames by its name. A still is a video of one frame."""
    candidates = defaultdict(list)
    for image in images:
        candidates[image.place[:-1], _video_of(root, image, several)].append(image)
    groups: list[tuple[Place, list[LabelledImage]]] = []
    for (folders, name), frames in candidates.items():
        if name and len(frames) > 1 and len({f.size for f in frames if f.boxes is not None}) == 1:
            groups.append(((*folders, name), frames))
        else:
            groups += [(still.place, [still]) for still in frames if still.boxes is not None]
    uses = Counter(place[-1] for place, _ in groups)
    return {"/".join(place) if uses[place[-1]] > 1 else place[-1]: g for place, g in groups}


def _video(name: str, frames: Sequence[LabelledImage], classes: Sequence[str]) -> Video:
    labelled = [number for number, frame in enumerate(frames) if frame.boxes is not None]
    size = frames[labelled[0]].size
    assert size  # whatever is labelled has one
    files = tuple(str(frame.image) for frame in frames)
    source = UprightImages(Path(), files, tuple(range(len(frames))), size)
    boxes = [(number, box) for number, frame in enumerate(frames) for box in frame.boxes or ()]
    return Video(name, *size, len(frames), source, to_truth(boxes, classes), np.array(labelled))
