"""Follow one object through a sequence, with any of the trackers. See docs/trackers.md."""

from time import perf_counter

import numpy as np

from dafa.errors import check_choice
from dafa.hardware import Hardware
from dafa.progress import progress
from dafa.tracking.attention import BandAttention
from dafa.tracking.colour import false_colour
from dafa.tracking.correlation import MAKERS, CorrelationTracker
from dafa.tracking.grouping import choose_grouping
from dafa.tracking.online import OnlineTracker
from dafa.tracking.sampling import corner_and_sides
from dafa.tracking.sequence import Sequence, corners
from dafa.tracking.settings import SMALL, TRACKERS, TrackerSettings
from dafa.tracking.steps import Track

__all__ = ["SMALL", "TRACKERS", "Track", "TrackerSettings", "start", "track"]


def track(
    sequence: Sequence,
    tracker: str = "bae-net",
    *,
    settings: TrackerSettings = TrackerSettings(),  # noqa: B008 - it is frozen
    attention: BandAttention | None = None,
    seed: int = 0,
    hardware: Hardware | None = None,
) -> Track:
    """Of the truth, only the first box is used. All but BAE-Net see a cube in false colour.

    `attention` comes from `train_attention`. Without it, one is fitted on the first frame.
    """
    check_choice("tracker", tracker, TRACKERS)
    if tracker in MAKERS or (tracker != "bae-net" and sequence.frames[0].shape[2] > 3):
        sequence = false_colour(sequence)
    frames = iter(progress(sequence.frames, "Tracking", len(sequence.frames), unit="frame"))
    first, began = next(frames), perf_counter()
    follower = start(first, sequence.first_box, tracker, settings, attention, seed, hardware)
    steps, seconds = [follower.first], perf_counter() - began
    for frame in frames:
        began = perf_counter()
        steps.append(follower.step(frame))
        seconds += perf_counter() - began

    def stacked(name: str) -> np.ndarray:
        return np.stack([getattr(step, name) for step in steps])

    boxes, weak_boxes = corner_and_sides(stacked("box")), corner_and_sides(stacked("weak_boxes"))
    boxes[0] = weak_boxes[0] = sequence.first_box
    return Track(
        boxes, weak_boxes, stacked("scores"), stacked("band_weights"), stacked("groups"), seconds
    )


def start(
    frame: np.ndarray,
    box: np.ndarray,
    tracker: str = "bae-net",
    settings: TrackerSettings = TrackerSettings(),  # noqa: B008 - it is frozen
    attention: BandAttention | None = None,
    seed: int = 0,
    hardware: Hardware | None = None,
) -> OnlineTracker | CorrelationTracker:
    """A tracker that has learnt `box` (x, y, w, h), and whose `step` takes each later frame."""
    target = corners(np.asarray(box, float))
    if tracker in MAKERS:
        return CorrelationTracker(frame, target, tracker)
    hardware = hardware or Hardware.choose()
    attention = attention if tracker == "bae-net" else None
    grouping = choose_grouping(frame, target, attention, settings, seed, hardware)
    return OnlineTracker(frame, target, grouping, tracker != "mdnet", settings, seed, hardware)
