"""How fast each object moves, measured as FGFA does: by its overlap with its own track."""

from itertools import count

import numpy as np

from dafa.boxes import Detections, overlap

MOTION_RANGES = {"fast": (0.0, 0.7), "medium": (0.7, 0.9), "slow": (0.9, 1.0)}  # ends included
NEIGHBOURING_FRAMES = 10


def motion_iou(truth: Detections) -> np.ndarray:
    """Each box's mean IoU with its track's boxes up to 10 frames away; 1 if there are none."""
    order = np.lexsort((truth.frames, truth.tracks, truth.videos))
    order = order[truth.tracks[order] >= 0]
    boxes = truth.boxes[order].astype(float)
    videos, tracks, frames = truth.videos[order], truth.tracks[order], truth.frames[order]
    total, neighbours = np.zeros(len(truth)), np.zeros(len(truth))
    for shift in count(1):
        gap = frames[shift:] - frames[:-shift]
        same_track = (videos[shift:] == videos[:-shift]) & (tracks[shift:] == tracks[:-shift])
        near = same_track & (gap <= NEIGHBOURING_FRAMES)
        if not near.any():
            break
        near &= gap > 0
        iou = overlap(boxes[shift:], boxes[:-shift], pad=1)
        for rows in (order[shift:], order[:-shift]):
            total[rows] += iou * near
            neighbours[rows] += near
    return np.divide(total, neighbours, out=np.ones(len(truth)), where=neighbours > 0)


def moves_at(motion: np.ndarray, speed: str) -> np.ndarray:
    """Which motion IoUs lie in the range named "fast", "medium" or "slow"."""
    low, high = MOTION_RANGES[speed]
    return (motion >= low) & (motion <= high)
