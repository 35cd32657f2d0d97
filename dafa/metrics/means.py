"""Ratios and means over classes, where a class with no box has no score."""

import numpy as np
from numpy.typing import ArrayLike


def ratio(part: ArrayLike, whole: ArrayLike) -> np.ndarray:
    """part / whole, and NaN where the whole is 0."""
    return np.divide(part, np.where(np.equal(whole, 0), np.nan, whole))


def class_mean(scores: np.ndarray) -> np.ndarray:
    """The mean over the last axis without its NaNs, and NaN if there is nothing else."""
    return ratio(np.nansum(scores, axis=-1), (~np.isnan(scores)).sum(axis=-1))


def video_weights(weights: ArrayLike, videos: np.ndarray) -> np.ndarray:
    """Check that (B, V) counts have a column for each of the `videos`, and give them as floats."""
    counts = np.asarray(weights, float)
    needed = videos.max(initial=-1) + 1
    if counts.ndim != 2 or counts.shape[1] < needed:
        raise ValueError(f"Weights must be (resamples, {needed} videos), not {counts.shape}.")
    return counts
