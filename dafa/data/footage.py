"""Open a video file or a folder of frames that has no labels, and check all of it first."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from dafa.boxes import Detections
from dafa.data.dataset import Video
from dafa.data.frames import IMAGE_SUFFIXES, FrameFolder, Size, VideoFile, image_size, opened
from dafa.errors import UserError
from dafa.progress import progress

PLAIN_RATE = 25  # frames a second, where the input has no times of its own
END_SLACK = 0.25  # seconds by which a whole file may fall short of its stated duration
STAMPED_FORMATS = ("mov", "matroska")  # they store each frame's time, so a seek can be checked
WHOLE_PICTURE = 1  # FFmpeg's type I; a key frame of another type only begins a gradual refresh


@dataclass(frozen=True, eq=False)
class Footage(Video):
    """A video with no labels."""

    source: FrameFolder | VideoFile
    times: np.ndarray = field(kw_only=True)  # (length,) seconds from the first frame, rising

    @property
    def rate(self) -> Fraction:
        """Frames a second, on average."""
        mean = (len(self.times) - 1) / self.times[-1] if self.times[-1] else PLAIN_RATE
        return Fraction(mean).limit_denominator(1001)


def open_footage(path: str | Path) -> Footage:
    path = Path(path)
    source: FrameFolder | VideoFile
    if path.is_dir():
        name, source, (size, times) = path.resolve().name, FrameFolder(path), _survey_folder(path)
    else:
        name, (source, size, times) = path.stem, _survey_file(path)
    # A file name that is not UTF-8 could not be written to a CSV file.
    name = name.encode(errors="replace").decode()
    unlabelled = np.empty(0, np.int64)
    return Footage(name, *size, len(times), source, Detections.of(), unlabelled, times=times)


def _survey_folder(folder: Path) -> tuple[Size, np.ndarray]:
    files = FrameFolder(folder).files()
    if not files:
        raise UserError(f"{folder} has no images ({', '.join(IMAGE_SUFFIXES)}).")
    size = image_size(files[0])
    for file in files:
        _check_same(size, image_size(file), str(file))
    return size, np.arange(len(files)) / PLAIN_RATE


def _survey_file(path: Path) -> tuple[VideoFile, Size, np.ndarray]:
    """Decode it once: a container's frame count may be missing or wrong."""
    size, stamps, keys = (0, 0), list[float | None](), []
    with opened(path, lambda: len(stamps)) as container:
        stated = container.streams.video[0].frames or None
        seekable = container.format.name.startswith(STAMPED_FORMATS)
        for frame in progress(_whole(container, path), "Checking", stated, unit="frame"):
            sideways = round(frame.rotation / 90) % 2
            own = (frame.height, frame.width) if sideways else (frame.width, frame.height)
            size = size if stamps else own
            _check_same(size, own, f"Frame {len(stamps)} of {path}")
            if seekable and frame.key_frame and frame.pict_type == WHOLE_PICTURE:
                keys.append((len(stamps), frame.pts))
            stamps.append(frame.time)
    if not stamps:
        raise UserError(f"{path} has no frames that can be decoded.")
    times = np.array(stamps, float)  # a missing time becomes NaN
    if np.isfinite(times).all() and (np.diff(times) > 0).all():
        return VideoFile(path, keys=tuple(keys)), size, times - times[0]
    return VideoFile(path), size, np.arange(len(times)) / PLAIN_RATE


def _whole(container: Any, path: Path) -> Iterator[Any]:
    """The decoded frames. A cut-off file often ends with no error, so its end is checked."""
    stream = container.streams.video[0]
    reached, longest_step, torn = 0.0, 0.0, False
    for packet in container.demux():  # the sound too, which the stated duration covers
        if packet.size:
            torn = packet.is_corrupt
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            step = float((packet.duration or 0) * packet.time_base)
            reached = max(reached, float(stamp * packet.time_base) + step)
            longest_step = max(longest_step, step)
        if packet.stream is stream:
            yield from packet.decode()
    stated = (container.duration or 0) / 1e6
    if torn or reached < stated - max(END_SLACK, longest_step):
        raise UserError(f"{path} is cut off: its data ends after {reached:.1f} s.")


def _check_same(first: Size, size: Size, what: str) -> None:
    if size != first:
        raise UserError(
            f"{what} is {size[0]} x {size[1]} pixels, but the first frame is "
            f"{first[0]} x {first[1]}. All frames must have one size."
        )
