"""What a tracker reports: for one frame, and for a whole sequence."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Step:
    """One frame. Its boxes are corners."""

    box: np.ndarray  # (4,)
    weak_boxes: np.ndarray  # (G, 4)
    scores: np.ndarray  # (G,)
    band_weights: np.ndarray  # (L,)
    groups: np.ndarray  # (G, 3)
    found: bool


@dataclass(frozen=True, eq=False)
class Track:
    """N frames. Boxes are x, y, w, h in the convention of the first box, which is row 0."""

    boxes: np.ndarray  # (N, 4)
    weak_boxes: np.ndarray  # (N, G, 4): each group's own
    scores: np.ndarray  # (N, G): above 0 where a group finds the target
    band_weights: np.ndarray  # (N, L), of the bands that the tracker saw
    groups: np.ndarray  # (N, G, 3)
    seconds: float  # in the tracker, with its start and without the reading of frames
