"""Finding a detector's failures by rule, for Fig. 4."""

import numpy as np

from dafa.boxes import Detections, overlap

SHOWN_SCORE = 0.25  # detections below this are scored, but not drawn
FAILURES = ("missed by the RPN", "wrong class", "duplicate box")


def find_failures(
    truth: Detections, proposals: Detections, found: Detections
) -> dict[str, np.ndarray]:
    """For one video, which rows of `truth` suffer each kind of failure."""
    found = found[found.scores >= SHOWN_SCORE]
    kinds = {kind: np.zeros(len(truth), bool) for kind in FAILURES}
    for frame in np.unique(truth.frames):
        rows = np.flatnonzero(truth.frames == frame)
        objects, here = truth[rows], found[found.frames == frame]
        proposed = overlap(objects.boxes[:, None], proposals.boxes[proposals.frames == frame])
        ious = overlap(objects.boxes[:, None], here.boxes)  # (objects, detections)
        same_class = objects.labels[:, None] == here.labels
        nearest = ious == ious.max(0)  # a box on a neighbour is not this object's failure
        detected = ((ious >= 0.5) & same_class).any(1)

        kinds["missed by the RPN"][rows] = ~(proposed >= 0.5).any(1) & ~detected
        kinds["wrong class"][rows] = ((ious >= 0.5) & nearest & ~same_class).any(1) & ~detected
        kinds["duplicate box"][rows] = ((ious >= 0.2) & nearest & same_class).sum(1) > 1
    return kinds


def frame_quality(truth: Detections, found: Detections, length: int) -> np.ndarray:
    """For each frame of one video: how many objects are found, less the false boxes, as drawn."""
    found = found[found.scores >= SHOWN_SCORE]
    quality = np.zeros(length)
    for frame in np.unique(found.frames):
        objects, here = truth[truth.frames == frame], found[found.frames == frame]
        fits = overlap(objects.boxes[:, None], here.boxes) >= 0.5
        fits &= objects.labels[:, None] == here.labels
        correct = min(fits.any(1).sum(), fits.any(0).sum())
        quality[frame] = correct - (len(here) - correct)
    return quality
