"""Training a head on the cached proposals of a frozen detector."""

import numpy as np
import torch
from torch import Tensor, nn

from dafa.data.dataset import Dataset
from dafa.hardware import Hardware
from dafa.models.design import HeadDesign, HeadSize
from dafa.models.head import Head
from dafa.models.predictor import Predictor
from dafa.models.proposals import Proposals
from dafa.training.context import References, training_context
from dafa.training.loop import seeded, train
from dafa.training.losses import Targets, detection_losses
from dafa.training.runs import RUN_FRAMES, RUNS, Runs
from dafa.training.schedule import Schedule

BATCH = 16


class HeadTask(nn.Module):
    def __init__(self, head: Head, proposals: Proposals, targets: Targets) -> None:
        super().__init__()
        self.head, self.proposals, self.targets = head, proposals, targets

    def forward(
        self, batch: tuple[Tensor, References], rng: np.random.Generator
    ) -> dict[str, Tensor]:
        rows, references = batch
        current = self.proposals[rows]
        prediction = self.head(current, training_context(self.head, self.proposals, references))
        return detection_losses(prediction, current, self.targets[rows], rng)


def train_head(
    design: HeadDesign,
    size: HeadSize,
    start: Predictor,
    data: Dataset,
    runs: Runs,
    proposals: Proposals,
    schedule: Schedule,
    seed: int,
    hardware: Hardware,
    title: str = "Head",
) -> tuple[Head, np.ndarray]:
    """Returns the head and each step's loss. With one seed, all designs see the same frames."""
    with seeded(seed):
        head = Head(design, size)
    head.predictor.load_state_dict(start.state_dict())
    targets = Targets.of([data.videos[video].truth_at(frame) for video, frame in runs.frames])
    slots = np.argwhere(runs.labelled[runs.rows])

    def draw(rng: np.random.Generator) -> tuple[Tensor, References]:
        clip, run, place = slots[rng.integers(len(slots), size=BATCH)].T
        # References come from the other runs, each run once before any is used again.
        others = (run[:, None] + 1 + rng.random((BATCH, RUNS - 1)).argsort(1)) % RUNS
        turn, which = np.divmod(np.arange(design.reference_frames), RUNS - 1)
        places = (rng.integers(RUN_FRAMES, size=(BATCH, 1)) + turn) % RUN_FRAMES
        scattered = runs.rows[clip[:, None], others[:, which], places]
        rows = (scattered, runs.rows[clip, run], runs.rows[clip, run - 1])
        references = References(*map(torch.from_numpy, rows))
        return torch.from_numpy(runs.rows[clip, run, place]), references

    task = HeadTask(head, proposals.to(hardware.device), targets.to(hardware.device))
    return head, train(task, draw, schedule, seed, hardware, title)
