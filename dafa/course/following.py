"""Following one true object through a video, with the help of its labels."""

from collections.abc import Sequence

import numpy as np
import torch

from dafa.boxes import Detections, overlap
from dafa.data.dataset import Video
from dafa.experiments.examples import in_video
from dafa.inference.proposing import ProposalSource
from dafa.metrics.matching import IOU_THRESHOLD
from dafa.models.proposals import Proposals


def main_object(video: Video) -> Detections:
    """The true boxes of the video's first object, one a frame."""
    return video.truth[video.truth.tracks == video.truth.tracks[0]]


def best_proposals(source: ProposalSource) -> Proposals:
    """In each of F frames, the proposal that fits the main object best. Features are (F, D)."""
    truth = main_object(source.video)
    proposals = source.take(truth.frames.tolist()).to("cpu")
    fits = overlap(proposals.boxes.numpy(), truth.boxes[:, None])
    return proposals[torch.arange(len(truth)), torch.from_numpy(fits.argmax(1))]


def true_class_scores(video: Video, found: Detections) -> np.ndarray:
    """For each frame, the best score of a correct detection of the main object, or 0."""
    scores, truth = np.zeros(video.length), main_object(video)
    for frame, box, label in zip(truth.frames, truth.boxes, truth.labels, strict=True):
        here = found[(found.frames == frame) & (found.labels == label)]
        scores[frame] = here.scores[overlap(here.boxes, box) >= IOU_THRESHOLD].max(initial=0)
    return scores


def easiest_frame(videos: Sequence[Video], found: Detections) -> tuple[Video, int]:
    """Where `found` is surest of the right class, among these first videos of a data set."""
    scores = [true_class_scores(video, in_video(found, row)) for row, video in enumerate(videos)]
    best = int(np.argmax([row.max() for row in scores]))
    return videos[best], int(scores[best].argmax())


def degraded(video: Video) -> np.ndarray:
    """Which frames are degraded in any way: (length,) bool."""
    return np.any([np.zeros(video.length, bool), *video.degradations.values()], 0)
