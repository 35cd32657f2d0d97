"""Training the single-frame detector, whose proposals the small profiles then cache."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from dafa.data.dataset import Dataset
from dafa.hardware import Hardware
from dafa.models.faster_rcnn import FasterRCNN
from dafa.models.settings import ARCHITECTURES, ProposerSettings
from dafa.progress import progress
from dafa.training.frames import Frame, batch_of, load_frames, stills_and_clips
from dafa.training.loop import seeded, train
from dafa.training.losses import Targets, detection_losses, rpn_losses
from dafa.training.schedule import Schedule

BATCH = 8
HELD_BYTES = 600e6  # of decoded frames; a longer schedule goes round them again


class DetectorTask(nn.Module):
    def __init__(self, detector: FasterRCNN) -> None:
        super().__init__()
        self.detector = detector

    def forward(
        self, batch: tuple[Tensor, Tensor, Targets], rng: np.random.Generator
    ) -> dict[str, Tensor]:
        detector, device = self.detector, self.detector.embed.weight.device
        images, sizes, targets = batch[0].to(device), batch[1].to(device), batch[2].to(device)
        proposals, scored = detector.propose(
            detector.backbone(images),
            sizes,
            torch.zeros(len(images), dtype=torch.int64, device=device),
            detector.settings.proposals,
            extra=(targets.boxes, targets.valid),
        )
        prediction = detector.predictor(proposals.features)
        losses = rpn_losses(scored, targets, rng)
        return losses | detection_losses(prediction, proposals, targets, rng)


def train_detector(
    data: Dataset,
    settings: ProposerSettings,
    pretrained: Mapping[str, Tensor] | None,
    schedule: Schedule,
    seed: int,
    hardware: Hardware,
) -> tuple[FasterRCNN, np.ndarray]:
    """Returns the detector and each step's loss. Stills and clips are drawn equally often."""
    with seeded(seed):
        detector = FasterRCNN(settings, pretrained)
    frame_bytes = 3 * settings.short_side * settings.long_side
    wanted = min(schedule.steps * BATCH, int(HELD_BYTES / frame_bytes))
    pools = _decode(data, wanted, settings, np.random.default_rng(seed))

    def draw(rng: np.random.Generator) -> tuple[Tensor, Tensor, Targets]:
        chosen = [pools[kind] for kind in rng.integers(len(pools), size=BATCH)]
        frames = [pool[rng.integers(len(pool))] for pool in chosen]
        return batch_of([frame.flipped() if rng.random() < 0.5 else frame for frame in frames])

    title = f"{ARCHITECTURES[settings.backbone].title} detector"
    return detector, train(DetectorTask(detector), draw, schedule, seed, hardware, title)


def _decode(
    data: Dataset, wanted: int, settings: ProposerSettings, rng: np.random.Generator
) -> list[list[Frame]]:
    """Jumping about in a video file is slow, so the frames are chosen and decoded up front."""
    groups, pools = stills_and_clips(data), []
    for positions in groups:
        quota = max(wanted // len(groups), 1)
        each = max(quota // len(positions), 1)
        pool = []
        for position in progress(rng.permutation(positions)[:quota], "Reading frames"):
            video = data.videos[position]
            pool += load_frames(video, rng.permutation(video.labelled)[:each].tolist(), settings)
        pools.append(pool)
    return pools
