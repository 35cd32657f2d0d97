"""Which frames of the training videos are cached for the heads."""

from dataclasses import dataclass

import numpy as np

from dafa.data.dataset import Dataset
from dafa.training.frames import stills_and_clips

RUNS = 6  # in a clip: the current frame's, and one for each of up to five references
RUN_FRAMES = 3


@dataclass(frozen=True, eq=False)
class Runs:
    """Clips, each a few short runs of frames scattered through one video."""

    frames: np.ndarray  # (F, 2): the distinct (video, frame) pairs, sorted
    rows: np.ndarray  # (clips, RUNS, RUN_FRAMES): positions in `frames`, with runs in time order
    labelled: np.ndarray  # (F,) bool: only these can be a current frame


def plan_runs(data: Dataset, clips: int, reach: int, seed: int) -> Runs:
    """A run's frames are at most `reach` apart. Stills make half of the clips, if there are any."""
    rng = np.random.default_rng(seed)
    groups = stills_and_clips(data)
    positions = np.concatenate(
        [np.resize(rng.permutation(group), max(clips // len(groups), 1)) for group in groups]
    )
    pairs = np.empty((len(positions), RUNS, RUN_FRAMES, 2), np.int64)
    for clip, position in zip(pairs, positions, strict=True):
        video = data.videos[position]
        anchors = np.sort(np.resize(rng.permutation(video.labelled), RUNS))
        offsets = np.array([np.resize(rng.permutation(reach + 1), RUN_FRAMES) for _ in anchors])
        clip[..., 0] = position
        clip[..., 1] = (anchors[:, None] + offsets - offsets[:, :1]).clip(0, video.length - 1)
    frames, rows = np.unique(pairs.reshape(-1, 2), axis=0, return_inverse=True)
    labelled = np.array([frame in data.videos[position].labelled for position, frame in frames])
    return Runs(frames, rows.reshape(pairs.shape[:-1]), labelled)
