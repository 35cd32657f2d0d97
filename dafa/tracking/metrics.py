"""Success and precision curves, AUC and DP@20, as the HOT benchmark defines them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from dafa.boxes import overlap
from dafa.errors import UserError
from dafa.tracking.sequence import corners

OVERLAP_THRESHOLDS = np.arange(51) / 50
DISTANCE_THRESHOLDS = np.arange(51)  # pixels
ROUNDING = 1e-9  # so that a box overlaps itself by 1, whatever its decimals

ATTRIBUTES = {
    "BC": "background clutter",
    "DEF": "deformation",
    "FM": "fast motion",
    "IPR": "in-plane rotation",
    "IV": "illumination variation",
    "LR": "low resolution",
    "MB": "motion blur",
    "OCC": "occlusion",
    "OPR": "out-of-plane rotation",
    "OV": "out of view",
    "SV": "scale variation",
}


@dataclass(frozen=True, eq=False)
class Curves:
    success: np.ndarray  # (51,) the share of frames with an IoU of at least each threshold
    precision: np.ndarray  # (51,) the share with a centre nearer than each threshold

    @property
    def auc(self) -> float:
        """The threshold 0, which every box passes, is left out."""
        return float(self.success[1:].mean())

    @property
    def dp20(self) -> float:
        return float(self.precision[20])

    def summary(self) -> dict[str, float]:
        return {"auc": self.auc, "dp20": self.dp20}


def has_box(boxes: np.ndarray) -> np.ndarray:
    """(...,) false for NaN and for no area, the two ways that files say "nothing here"."""
    return np.isfinite(boxes).all(-1) & (boxes[..., 2:] > 0).all(-1)


def overlaps(truth: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The IoU of x, y, w, h boxes that broadcast together, and 0 where either is no box."""
    return np.where(has_box(truth) & has_box(boxes), overlap(corners(truth), corners(boxes)), 0)


def centre_errors(truth: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Pixels between the centres, and infinity where either is no box."""
    shift = boxes[..., :2] - truth[..., :2] + (boxes[..., 2:] - truth[..., 2:]) / 2
    return np.where(has_box(truth) & has_box(boxes), np.linalg.norm(shift, axis=-1), np.inf)


def score(truth: np.ndarray, boxes: np.ndarray) -> Curves:
    """One sequence, (N, 4) each. Frames with no true box are left out; no answer is a miss."""
    truth, boxes = np.asarray(truth, float), np.asarray(boxes, float)
    if truth.ndim != 2 or truth.shape[1] != 4 or boxes.shape != truth.shape:
        raise UserError(
            f"Truth and boxes must both be (frames, 4), not {truth.shape} and {boxes.shape}."
        )
    if not (labelled := has_box(truth)).any():
        raise UserError("The truth has no box to score against.")
    ious = np.sort(overlaps(truth, boxes)[labelled])
    errors = np.sort(centre_errors(truth, boxes)[labelled])
    return Curves(
        1 - np.searchsorted(ious, OVERLAP_THRESHOLDS - ROUNDING) / len(ious),
        np.searchsorted(errors, DISTANCE_THRESHOLDS) / len(errors),
    )


def mean_curves(curves: Iterable[Curves]) -> Curves:
    """Every sequence counts the same, however long it is."""
    return Curves(*np.mean([(one.success, one.precision) for one in curves], axis=0))


def by_attribute(
    curves: Mapping[str, Curves], attributes: Mapping[str, Collection[str]]
) -> dict[str, Curves]:
    """The mean over the sequences that have each attribute. Both are keyed by sequence."""
    present = sorted({attribute for name in curves for attribute in attributes.get(name, ())})
    return {
        attribute: mean_curves(c for n, c in curves.items() if attribute in attributes.get(n, ()))
        for attribute in present
    }
