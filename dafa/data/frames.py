"""Frame sources for video files and image files. Each opens its files only when read."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from dafa.data.files import names_in, reading
from dafa.errors import UserError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")

Size = tuple[int, int]  # width, height


@dataclass(frozen=True)
class VideoFile:
    """Frames are numbered as the decoder gives them: a container's own count may be wrong."""

    path: Path
    size: Size | None = None  # what the labels say

    def files(self) -> list[Path]:
        return [self.path]

    def read(self, frames: Sequence[int]) -> Iterator[np.ndarray]:
        import av  # here, so that the rest of the package works without PyAV

        if not len(frames):
            return
        if frames[0] < 0 or any(later <= earlier for earlier, later in pairwise(frames)):
            raise ValueError("Frame numbers must start at 0 or above and be strictly ascending.")
        wanted, decoded = set(frames), 0
        with reading(self.path), self.path.open("rb") as file:
            if not file.peek(1):
                raise UserError(f"{self.path} is empty.")
            try:
                with av.open(file, "r") as container:
                    if not container.streams.video:
                        raise UserError(f"{self.path} has no video stream.")
                    # Seeking lands on key frames, so only decoding from the start is exact.
                    for frame in container.decode(video=0):
                        if decoded in wanted:
                            stored = frame.to_ndarray(format="rgb24")
                            upright = np.rot90(stored, round(frame.rotation / 90))
                            yield _check_size(np.ascontiguousarray(upright), self.size, self.path)
                        if decoded == frames[-1]:
                            return
                        decoded += 1
            except (av.FFmpegError, OSError) as error:
                raise UserError(
                    f"{self.path} is cut off, damaged or not a video: "
                    f"decoding stopped after {decoded} frames ({error.strerror})."
                ) from error
        raise _too_short(self.path, decoded, frames[-1])


@dataclass(frozen=True)
class FrameFolder:
    """All the images in a folder, ordered by the numbers in their names: 2.jpg before 10.jpg."""

    folder: Path
    size: Size | None = None

    def files(self) -> list[Path]:
        """The images or, so that a check names it, the folder that is absent."""
        if not self.folder.is_dir():
            return [self.folder]
        return [self.folder / name for name in self._names()]

    def read(self, frames: Sequence[int]) -> Iterator[np.ndarray]:
        names = self._names()
        for frame in frames:
            if not 0 <= frame < len(names):
                raise _too_short(self.folder, len(names), frame)
            path = self.folder / names[frame]
            yield _check_size(read_image(path), self.size, path)

    def _names(self) -> list[str]:
        def padded(name: str) -> str:
            return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)

        return sorted(names_in(self.folder, IMAGE_SUFFIXES), key=padded)


@dataclass(frozen=True)
class ImageFiles:
    """One named image for each of `numbers`. A frame in a gap repeats the image before it."""

    folder: Path
    names: tuple[str, ...]
    numbers: tuple[int, ...] = (0,)
    size: Size | None = None

    def files(self) -> list[Path]:
        return [self.folder / name for name in self.names]

    def read(self, frames: Sequence[int]) -> Iterator[np.ndarray]:
        for frame in frames:
            path = self.folder / self.names[max(bisect_right(self.numbers, frame) - 1, 0)]
            yield _check_size(read_image(path), self.size, path)


@dataclass(frozen=True)
class NumberedImages:
    """Images named by a pattern, such as "{:06d}.JPEG", and scaled to the labelled size.

    A published data set cannot be corrected, so an image of another size is no error here.
    """

    folder: Path
    pattern: str
    size: Size
    first: int = 0

    def read(self, frames: Sequence[int]) -> Iterator[np.ndarray]:
        for frame in frames:
            yield read_image(self.folder / self.pattern.format(self.first + frame), self.size)


def read_image(path: Path, size: Size | None = None) -> np.ndarray:
    """(H, W, 3) uint8 RGB, from a grey, palette, RGBA or CMYK file too."""
    with reading(path), Image.open(path) as stored:
        image: Image.Image = stored
        if image.mode.startswith("I;16"):  # converting would clip at 255, leaving it white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.array(image.convert("RGB").resize(size or image.size))


def image_size(path: Path) -> Size:
    with reading(path), Image.open(path) as image:
        return image.size


def _check_size(image: np.ndarray, size: Size | None, path: Path) -> np.ndarray:
    height, width = image.shape[:2]
    if size and size != (width, height):
        raise UserError(
            f"{path} is {width} x {height} pixels, but is labelled as {size[0]} x {size[1]}."
        )
    return image


def _too_short(path: Path, length: int, wanted: int) -> UserError:
    return UserError(
        f"{path} has {length} frames, but frame {wanted} (counted from 0) is needed. "
        "It is cut off, or shorter than its labels say."
    )
