"""Several methods' detections in one video: which are right, and where the methods disagree."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from dafa.boxes import Detections
from dafa.data.dataset import Video
from dafa.metrics.matching import match, pair_up


@dataclass(frozen=True, eq=False)
class Judged:
    """One method's detections above a threshold, by falling score."""

    found: Detections
    right: np.ndarray  # for each detection
    wrong: np.ndarray  # for each frame, the number of false boxes
    missed: np.ndarray  # and of objects not found

    @property
    def errors(self) -> np.ndarray:
        return self.wrong + self.missed


@dataclass(frozen=True, eq=False)
class Comparison:
    methods: Mapping[str, Judged]
    disputed: np.ndarray  # frames where one method has a box that another has not

    @property
    def starkest(self) -> int:
        """The disputed frame where the methods' counts of errors differ most, or else the first."""
        spread = np.ptp([method.errors for method in self.methods.values()], axis=0)
        return int(self.disputed[spread[self.disputed].argmax()]) if len(self.disputed) else 0


def compare(video: Video, results: Mapping[str, Detections], threshold: float) -> Comparison:
    methods = {name: _judge(video, found, threshold) for name, found in results.items()}
    disputed = np.zeros(video.length, bool)
    for first, second in combinations((method.found for method in methods.values()), 2):
        partners = _partners(first, second)
        disputed[first.frames[partners < 0]] = True
        disputed[np.delete(second.frames, partners[partners >= 0])] = True
    return Comparison(methods, np.flatnonzero(disputed))


def _judge(video: Video, found: Detections, threshold: float) -> Judged:
    found = found[found.scores >= threshold]
    found = found[np.argsort(-found.scores, kind="stable")]
    partners = _partners(found, video.truth)
    right = partners >= 0
    wrong = np.bincount(found.frames[~right], minlength=video.length)
    missed = np.bincount(np.delete(video.truth.frames, partners[right]), minlength=video.length)
    return Judged(found, right, wrong, missed)


def _partners(found: Detections, others: Detections) -> np.ndarray:
    """The box of the same frame and class that each takes, by the evaluator's rule, or -1."""
    classes = max(found.labels.max(initial=0), others.labels.max(initial=0)) + 1
    ours, theirs = (boxes.frames * classes + boxes.labels for boxes in (found, others))
    pairs = pair_up(found.boxes, ours, others.boxes, theirs)
    return match(pairs, len(found), np.zeros(len(others), bool))
