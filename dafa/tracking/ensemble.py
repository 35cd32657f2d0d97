"""From each group's box to one box."""

import numpy as np
from scipy.special import softmax


def ensemble_weights(scores: np.ndarray, ensemble: str) -> np.ndarray:
    """Each weak tracker's say (G,): equal, or by its confidence, the score of its box."""
    return softmax(scores) if ensemble == "weighted" else np.full(len(scores), 1 / len(scores))


def combine(boxes: np.ndarray, scores: np.ndarray, ensemble: str = "mean") -> np.ndarray:
    """The weak trackers' boxes (G, 4) and scores (G,) to the ensemble's box (4,)."""
    return ensemble_weights(scores, ensemble) @ boxes
