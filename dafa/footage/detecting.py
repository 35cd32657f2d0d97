"""`dafa.detect`: from a video's path to its detections, one frame at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dafa.boxes import Detections
from dafa.data.footage import Footage, open_footage
from dafa.errors import UserError
from dafa.footage.defaults import DEFAULT_MODEL, DEFAULT_THRESHOLD
from dafa.footage.detectors import Detector, load_detector
from dafa.footage.live import stream_live
from dafa.inference.video import VideoRun

CHUNK = 6  # frames through the head at once: singly, its small operations cost far more


@dataclass(frozen=True, eq=False)
class DetectionStream(Iterator[Detections]):
    """One `Detections` for every frame, in order. Their labels are positions in `classes`."""

    video: Footage
    classes: tuple[str, ...]
    _frames: Iterator[Detections]

    def __next__(self) -> Detections:
        return next(self._frames)


def detect(
    video: str | Path,
    model: str | Path | Detector = DEFAULT_MODEL,
    *,
    threshold: float = DEFAULT_THRESHOLD,
    single_frame: bool = False,
    live: bool = False,
    device: str = "auto",
) -> DetectionStream:
    """Detect objects in a video file or a folder of frames.

    `model` is a DETR's hub name or folder, a file from `dafa train`, or, to load one only once,
    what `load_detector` returned. `single_frame` turns the memory off; `live` uses no later frame.
    """
    if not 0 <= threshold <= 1:
        raise UserError(f"The threshold must lie between 0 and 1, not {threshold}.")
    footage = open_footage(video)
    detector = load_detector(model, device) if isinstance(model, str | Path) else model
    runs = detector.runs(footage)
    run = runs.single_frame if single_frame else runs.with_memory
    return stream_run(run, footage, detector.classes, threshold, live)


def stream_run(
    run: VideoRun, video: Footage, classes: tuple[str, ...], threshold: float, live: bool = False
) -> DetectionStream:
    frames = stream_live(run) if live else _frame_by_frame(run)
    return DetectionStream(video, classes, (found[found.scores >= threshold] for found in frames))


def _frame_by_frame(run: VideoRun) -> Iterator[Detections]:
    length = run.source.video.length
    for first, found in zip(range(0, length, CHUNK), run.stream(CHUNK), strict=True):
        for frame in range(first, min(first + CHUNK, length)):
            yield found[found.frames == frame]
