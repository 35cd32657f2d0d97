"""Online learning: the samples kept from past frames, and the steps taken on them."""

import math
from collections import deque

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import mse_loss

from dafa.hardware import Hardware
from dafa.tracking.classifier import Classifier, cost_sensitive_loss, hard_negatives
from dafa.tracking.features import BINS, CHANNELS
from dafa.tracking.masks import MaskGenerator, hide_cells, worst_masks
from dafa.tracking.settings import TrackerSettings
from dafa.training.loop import seeded

FIRST_FRAMES = 2  # the first frame keeps as many samples as this many later ones


def share(count: int, groups: int) -> int:
    """One group's part of a count of samples."""
    return math.ceil(count / groups)


class Learner:
    """One classifier for all groups. Without `adversarial` it is MDNet's, and with it VITAL's."""

    def __init__(
        self,
        adversarial: bool,
        settings: TrackerSettings,
        rng: Generator,
        hardware: Hardware,
    ) -> None:
        self.settings, self.rng, self.hardware = settings, rng, hardware
        self.adversarial = adversarial
        features = BINS * BINS * CHANNELS
        with seeded(int(rng.integers(2**31))):
            self.classifier = Classifier(features, settings.hidden)
            self.generator = MaskGenerator(features, settings.hidden)
        networks = torch.nn.ModuleList([self.classifier, self.generator]).to(hardware.device)
        self.optimiser = torch.optim.AdamW(
            networks.parameters(), settings.learning_rate, fused=True
        )
        self.positives: deque[Tensor] = deque(maxlen=settings.long_term)
        self.negatives: deque[Tensor] = deque(maxlen=settings.short_term)
        self.first_positives: list[Tensor] = []
        self.first_negatives: list[Tensor] = []
        self.unlearnt = 0  # frames remembered since the last update

    @torch.no_grad()
    def score(self, features: Tensor) -> Tensor:
        with self.hardware.autocast():
            return self.classifier(features)

    def begin(self, positives: Tensor, negatives: Tensor) -> None:
        """Learn the first frame's samples (G, N, 9, C). Some are kept for good: they are right."""
        settings = self.settings
        self.learn(positives, negatives, settings.first_steps)
        self.first_positives = [self._draw(positives, FIRST_FRAMES * settings.positives)]
        self.first_negatives = [self._draw(negatives, FIRST_FRAMES * settings.negatives)]

    def remember(self, positives: Tensor, negatives: Tensor) -> None:
        """Keep a later frame's samples, and forget the oldest frame's."""
        self.positives.append(positives)
        self.negatives.append(negatives)
        self.unlearnt += 1

    def update(self, frames: int) -> None:
        """Learn from the positives of the last `frames` frames, and the recent negatives."""
        positives = torch.cat([*self.first_positives, *list(self.positives)[-frames:]], 1)
        negatives = torch.cat([*self.first_negatives, *self.negatives], 1)
        self.learn(positives, negatives, self.settings.update_steps)
        self.unlearnt = 0

    def learn(self, positives: Tensor, negatives: Tensor, steps: int) -> None:
        settings = self.settings
        hardest = share(settings.batch_negatives, len(negatives))
        for _ in range(steps):
            mined = self._draw(negatives, settings.mined_negatives)
            with self.hardware.autocast():
                hard = hard_negatives(self.classifier, mined, hardest)
            with self.hardware.autocast():  # afresh: weights cast without gradients are cached
                loss = self.loss(self._draw(positives, settings.batch_positives), hard)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()

    def loss(self, positives: Tensor, negatives: Tensor) -> Tensor:
        """The mean over groups of the classifier's loss, plus the generator's."""
        gamma, generator_loss = 0.0, torch.zeros(())
        if self.adversarial:
            masks = self.generator(positives)
            generator_loss = mse_loss(masks, worst_masks(self.classifier, positives))
            gamma, positives = 1.0, torch.cat([positives, hide_cells(positives, masks)], 1)
        scores = self.classifier(torch.cat([positives, negatives], 1))
        on, off = scores.tensor_split([positives.shape[1]], 1)
        return cost_sensitive_loss(on, off, gamma).mean() + generator_loss

    def _draw(self, samples: Tensor, count: int) -> Tensor:
        groups, kept = samples.shape[:2]
        rows = self.rng.choice(kept, min(share(count, groups), kept), replace=False)
        places = torch.from_numpy(rows) + kept * torch.arange(groups)[:, None]
        drawn = samples.flatten(0, 1).index_select(0, places.flatten().to(samples.device))
        return drawn.unflatten(0, places.shape)
