"""What TCN and T-CNN share. They change a detector's boxes, and see no picture."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Protocol

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from dafa.boxes import Detections, overlap
from dafa.data.dataset import Dataset
from dafa.metrics.matching import FrameSet

LINK_IOU = 0.5
SETTINGS = frozendict(global_stages=0, plain_stages=2, window=37)  # the longest window: RDN's


class Rescorer(Protocol):
    def __init__(self, data: Dataset, found: Detections, seed: int = 0) -> None:
        """Fit it to a single-frame detector's boxes in labelled videos."""

    def __call__(self, found: Detections) -> Detections:
        """Better detections, for any number of videos."""


def groups(*columns: np.ndarray) -> Iterator[np.ndarray]:
    """The rows that agree in all of the columns, in ascending order of those."""
    order = np.lexsort(columns[::-1])
    ends = np.flatnonzero(np.diff(np.stack(columns)[:, order]).any(0)) + 1
    return iter(np.split(order, ends) if len(order) else ())


def best_pairs(worth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns, one to one, of the greatest total worth. No pair is worth nothing."""
    rows, columns = linear_sum_assignment(worth, maximize=True)
    kept = worth[rows, columns] > 0
    return rows[kept], columns[kept]


def link(found: Detections) -> Detections:
    """Chain overlapping boxes of one class in successive frames, preferring confident pairs.

    `tracks` numbers the tubelets from 0, and the boxes come by tubelet and then by frame.
    """
    tracks = np.arange(len(found))
    worth = found.scores - found.scores.min(initial=0) + 1e-6
    boxes, labels, frames, videos = found.boxes, found.labels, found.frames, found.videos
    for before, now in pairwise(groups(videos, frames)):
        if videos[before[0]] != videos[now[0]] or frames[before[0]] + 1 != frames[now[0]]:
            continue
        rows, columns = np.nonzero(labels[before, None] == labels[now])
        old, new = before[rows], now[columns]
        close = overlap(boxes.take(old, 0), boxes.take(new, 0)) >= LINK_IOU
        gains = np.zeros((len(before), len(now)))
        gains[rows, columns] = close * worth[old] * worth[new]
        rows, columns = best_pairs(gains)
        tracks[now[columns]] = tracks[before[rows]]
    numbered = found.replace(tracks=np.unique(tracks, return_inverse=True)[1])
    return numbered[np.lexsort((found.frames, tracks))]


def by_rank(tubelets: Detections, rank: int) -> np.ndarray:
    """The row of each tubelet's best box (rank 0), or next best; of its worst, if it is shorter."""
    lengths = np.bincount(tubelets.tracks)
    order = np.lexsort((-tubelets.scores, tubelets.tracks))
    return order[lengths.cumsum() - lengths + np.minimum(rank, lengths - 1)]


def marks(data: Dataset, found: Detections) -> tuple[np.ndarray, np.ndarray]:
    """Which boxes are right, and which are on a labelled frame, so that this is known."""
    return data.evaluate(found).hits >= 0, FrameSet(data.labelled).locate(found) >= 0
