"""From a head's predictions to detections: refine the boxes, then NMS for each class."""

import numpy as np
import torch

from dafa.boxes import Detections, overlap
from dafa.models import box_coding
from dafa.models.predictor import OFFSET_WEIGHTS, Prediction
from dafa.models.proposals import Objects

MIN_SCORE = 0.001
NMS_IOU = 0.5
MAX_PER_FRAME = 300


def to_detections(
    prediction: Prediction, proposals: Objects, width: int, height: int
) -> tuple[Detections, np.ndarray]:
    """Detections, by frame and falling score, and the proposal that each came from."""
    offsets = prediction.offsets / prediction.offsets.new_tensor(OFFSET_WEIGHTS)
    size = offsets.new_tensor([[width, height]])
    boxes = box_coding.clip(box_coding.decode(offsets, proposals.boxes), size).numpy(force=True)
    probabilities = torch.where(proposals.valid[..., None], prediction.logits.softmax(-1), 0)
    scores = probabilities[..., :-1].mT.numpy(force=True)  # (B, classes, N)

    rows, labels, picks = suppress(boxes, scores)
    order = np.lexsort((-scores[rows, labels, picks], rows))
    rank = np.arange(len(order)) - np.searchsorted(rows[order], rows[order])
    order = order[rank < MAX_PER_FRAME]
    rows, labels, picks = rows[order], labels[order], picks[order]
    frames = proposals.frames.numpy(force=True)[rows, picks]
    return Detections.of(boxes[rows, picks], labels, scores[rows, labels, picks], frames), picks


def suppress(boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Greedy NMS for every frame and class at once. Returns the (frame, class, box) kept: (3, N).

    Each round keeps the best box left in every (frame, class), and drops those that overlap it.
    """
    apart = overlap(boxes[:, :, None], boxes[:, None]) <= NMS_IOU  # (B, N, N)
    left = np.where(scores > MIN_SCORE, scores, 0)
    rows, labels = np.nonzero(left.any(2))
    left = left[rows, labels]
    kept = [np.empty((3, 0), np.int64)]
    while len(left):
        best = left.argmax(1)
        kept.append(np.stack([rows, labels, best]))
        left *= apart[rows, best]
        left[np.arange(len(best)), best] = 0  # a box with no area does not overlap itself
        busy = left.any(1)
        rows, labels, left = rows[busy], labels[busy], left[busy]
    return np.concatenate(kept, 1)
