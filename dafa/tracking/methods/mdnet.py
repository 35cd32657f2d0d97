"""MDNet (Nam and Han, 2016): classify boxes round the last one, and learn from each frame."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import softplus

from dafa.boxes import box_at, centre_and_sides
from dafa.errors import UserError
from dafa.fast.layers import Linear
from dafa.hardware import Hardware
from dafa.tracking.methods import features
from dafa.tracking.methods.features import (
    BINS,
    CHANNELS,
    BandScale,
    Extractor,
    FeatureMaps,
    Region,
    Ridge,
)
from dafa.tracking.sequence import Step
from dafa.tracking.variants import TrackerSettings
from dafa.train import check_healthy, seeded

MARGIN = 0.4  # in target sizes, beyond the farthest candidate
CLOSE_SHIFT = 0.15  # of the second round of candidates
LARGEST_TURN = 30  # degrees
BLUR = 1 / 40  # in target sizes
FIRST_SHARE = 0.6  # of the first box's score, which is learnt by heart, is the first usual score
INERTIA = 0.9  # of the usual score
DOUBT = 0.7  # of the usual score, below which the wide search runs too
LEAD = 0.1  # of the usual score, by which the wide search must win
RESIZING = 0.5  # the share of a change of size that is carried to the next frame
FIRST_FRAMES = 2  # the first frame keeps as many samples as this many later ones
HIGHEST_LOSS = 1000  # it starts near 1.5, and with the usual learning rate hardly rises
CHECKED = 32  # positives: a classifier that gives them all one score cannot place the target
ALIKE = 0.1  # features that differ by less, in their first frame's spreads, show the same thing


class Classifier(nn.Module):
    """Three fully connected layers. A score above 0 says "target"."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Linear(inputs, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Features (..., 9, C) to scores (...)."""
        return self.layers(features.flatten(-2)).squeeze(-1).float()


@torch.no_grad()
def hard_negatives(classifier: nn.Module, negatives: Tensor, count: int) -> Tensor:
    """Of each group's negatives (G, N, 9, C), the `count` that look most like the target."""
    hardest = classifier(negatives).topk(min(count, negatives.shape[1])).indices
    return negatives[torch.arange(len(negatives))[:, None], hardest]


class Learner:
    """The classifier, the samples kept from past frames, and the steps taken on them."""

    def __init__(self, settings: TrackerSettings, rng: Generator, hardware: Hardware) -> None:
        self.settings, self.rng, self.hardware = settings, rng, hardware
        with seeded(int(rng.integers(2**31))):
            self.networks = self.build(BINS * BINS * CHANNELS).to(hardware.device)
        self.classifier = self.networks["classifier"]
        self.optimiser = torch.optim.AdamW(
            self.networks.parameters(), settings.learning_rate, fused=True
        )
        # Or small gradients vanish in fp16. A low start, since an update has few steps to skip.
        self.scaler = torch.GradScaler(hardware.kind, 2**10, enabled=hardware.precision == "fp16")
        self.positives: deque[Tensor] = deque(maxlen=settings.long_term)
        self.negatives: deque[Tensor] = deque(maxlen=settings.short_term)
        self.first_positives: list[Tensor] = []
        self.first_negatives: list[Tensor] = []
        self.unlearnt = 0  # frames remembered since the last update

    def build(self, inputs: int) -> nn.ModuleDict:
        return nn.ModuleDict({"classifier": Classifier(inputs, self.settings.hidden)})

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
        hardest = settings.per_group(settings.batch_negatives, len(negatives))
        losses = []
        for _ in range(steps):
            mined = self._draw(negatives, settings.mined_negatives)
            with self.hardware.autocast():
                hard = hard_negatives(self.classifier, mined, hardest)
                loss = self.loss(self._draw(positives, settings.batch_positives), hard)
            self.optimiser.zero_grad()
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimiser)
            self.scaler.update()
            losses.append(loss.detach())
        self._check(torch.stack(losses), positives[0, :CHECKED])

    def loss(self, positives: Tensor, negatives: Tensor) -> Tensor:
        """The cross entropy, with equal weight for the target and its background."""
        on, off = self.classify(positives, negatives)
        return (softplus(-on).mean(-1) + softplus(off).mean(-1)).mean()

    def classify(self, positives: Tensor, negatives: Tensor) -> tuple[Tensor, ...]:
        return self.classifier(torch.cat([positives, negatives], 1)).tensor_split(
            [positives.shape[1]], 1
        )

    def _check(self, losses: Tensor, positives: Tensor) -> None:
        what = "The tracker's classifier"
        if not (highest := losses.max().item()) < HIGHEST_LOSS:
            raise UserError(
                f"{what} has diverged: its loss reached {highest:.2g}. Lower learning_rate."
            )
        check_healthy(self.networks, what)
        if not torch.allclose(positives, positives[0], atol=ALIKE):  # they are, in a blank frame
            check_healthy(self.score(positives)[:, None], what)

    def _draw(self, samples: Tensor, count: int) -> Tensor:
        groups, kept = samples.shape[:2]
        each = min(self.settings.per_group(count, groups), kept)
        rows = self.rng.choice(kept, each, replace=False)
        places = torch.from_numpy(rows) + kept * torch.arange(groups)[:, None]
        drawn = samples.flatten(0, 1).index_select(0, places.flatten().to(samples.device))
        return drawn.unflatten(0, places.shape)


@dataclass(frozen=True, eq=False)
class Search:
    """Each group's best K candidates in one region."""

    maps: FeatureMaps
    boxes: np.ndarray  # (G, K, 4)
    features: Tensor  # (G, K, 9, C)
    scores: np.ndarray  # (G,): the mean of the K
    score: float  # the ensemble's


class MDNet:
    """Learns the target from its corners in the first frame. `step` then takes each next frame.

    Every array has an axis of G images of three bands. MDNet and VITAL have one, and BAE-Net more.
    """

    learns_with = Learner

    def __init__(
        self,
        frame: np.ndarray,
        box: np.ndarray,
        extract: Extractor,
        settings: TrackerSettings,
        seed: int,
    ) -> None:
        self.extract, self.settings = extract, settings
        self.band_weights = np.full(frame.shape[2], 1 / frame.shape[2])
        self.rng = np.random.default_rng(seed)
        self.scale = BandScale.of(frame)
        self.learner = self.learns_with(settings, self.rng, extract.hardware)
        self.box = self.last_found = box
        self.widening = 1.0  # of the search, since the last success

        region = self.region(frame, box, settings.wide_shift)
        self.groups = self.regroup(region)
        maps = self.extract(region, self.groups)
        self.learner.begin(*self.first_samples(frame, maps))
        self.regression = self.first_regression(maps)
        scores = self.scores(maps, box[None])[:, 0]
        self.usual_score = FIRST_SHARE * max(float(scores.mean()), 0)
        weak_boxes = np.tile(box, (len(scores), 1))
        self.first = Step(box, weak_boxes, scores, self.band_weights, self.groups, True, 1)

    def step(self, frame: np.ndarray) -> Step:
        usual = self.usual_score
        needed = self.settings.confidence * usual
        once = self.settings.search == "once"
        search = self.search_once(frame) if once else self.search_near(frame)
        if not once and search.score <= max(needed, DOUBT * usual):
            wide = self.search_wide(frame)
            if wide.score > max(needed, search.score + LEAD * usual):
                search = wide
        found = search.score > needed
        self.move(self.vote(search.boxes.mean(1), search.scores), found, frame)
        self.learn(search, found)

        # Regression corrects what is reported. It does not move the search.
        boxes = (
            features.refine(self.regression, search.features, search.boxes)
            if found
            else search.boxes
        )
        weak_boxes = boxes.mean(1)
        box = self.vote(weak_boxes, search.scores)
        sure = float(np.clip(search.score / (usual + 1e-6), 0, 1))
        return Step(box, weak_boxes, search.scores, self.band_weights, self.groups, found, sure)

    def regroup(self, region: Region) -> np.ndarray:
        """The bands (G, 3) of each image. A grey frame's one band repeats."""
        return np.resize(np.arange(region.pixels.shape[-1]), (1, 3))

    def vote(self, values: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Each group's box or score (G, ...) to the tracker's."""
        return values[0]

    def learn(self, search: Search, found: bool) -> None:
        """Long-term updates at intervals while all goes well, and a short-term one on failure."""
        settings, learner = self.settings, self.learner
        if found:
            self.usual_score = INERTIA * self.usual_score + (1 - INERTIA) * search.score
            learner.remember(*self.samples(search.maps, settings.positives, settings.negatives))
            if learner.unlearnt >= settings.update_interval:
                learner.update(settings.long_term)
        elif learner.unlearnt:
            learner.update(settings.short_term)

    def move(self, box: np.ndarray, found: bool, frame: np.ndarray) -> None:
        """Set where the next frame is searched. A target that is not found keeps its size."""
        settings, limits = self.settings, np.array(frame.shape[1::-1])
        (centre, sides), (_, before) = centre_and_sides(box), centre_and_sides(self.box)
        sides = before * (sides / before) ** (RESIZING if found else 0)
        self.box = box_at(centre.clip(0, limits), sides.clip(1, 2 * limits))
        if found:
            self.last_found = self.box
        self.widening = 1.0 if found else self.widening * settings.shift_growth

    def search_once(self, frame: np.ndarray) -> Search:
        """The authors' search: one round, which widens with each failure."""
        settings = self.settings
        shift = min(settings.shift * self.widening, settings.wide_shift)
        count = settings.candidates + settings.close_candidates
        maps, boxes = self.look(frame, count, shift)
        return self.choose(maps, np.tile(boxes, (len(self.groups), 1, 1)))

    def search_near(self, frame: np.ndarray) -> Search:
        """All groups score the same candidates, and each then looks closer round its own best."""
        maps, boxes = self.look(frame, self.settings.candidates, self.settings.shift)
        return self.search_close(maps, boxes[self.scores(maps, boxes).argmax(1)])

    def search_wide(self, frame: np.ndarray) -> Search:
        """The groups agree on one place: the mean of boxes that lie far apart is on nothing."""
        settings = self.settings
        shift = min(settings.wide_shift * self.widening, settings.widest_shift)
        maps = self.extract(self.region(frame, self.last_found, shift), self.groups)
        boxes = features.sweep(self.last_found, 2 * settings.candidates, shift, self.rng)
        best = boxes[self.scores(maps, boxes).mean(0).argmax()]
        return self.search_close(maps, np.tile(best, (len(self.groups), 1)))

    def search_close(self, maps: FeatureMaps, starts: np.ndarray) -> Search:
        """The best of a second round of candidates, moved to each group's start (G, 4)."""
        settings = self.settings
        close = features.candidates(
            self.box, settings.close_candidates, CLOSE_SHIFT, settings.scale_step, self.rng
        )
        moves = centre_and_sides(starts)[0] - centre_and_sides(self.box)[0]
        return self.choose(maps, close + np.tile(moves, 2)[:, None])

    def look(self, frame: np.ndarray, count: int, shift: float) -> tuple[FeatureMaps, np.ndarray]:
        """The maps round the last box, and candidates (count, 4) in them."""
        region = self.region(frame, self.box, shift)
        self.groups = self.regroup(region)
        boxes = features.candidates(self.box, count, shift, self.settings.scale_step, self.rng)
        return self.extract(region, self.groups), boxes

    def choose(self, maps: FeatureMaps, boxes: np.ndarray) -> Search:
        """The best of each group's candidates (G, N, 4)."""
        pooled = maps.pool(boxes)
        top, best = self.learner.score(pooled).cpu().topk(min(self.settings.best, boxes.shape[1]))
        rows, scores = (np.arange(len(best))[:, None], best.numpy()), top.mean(1).numpy()
        check_healthy(top.view(1, -1), "The tracker's classifier")
        chosen = pooled[torch.arange(len(best))[:, None], best]
        return Search(maps, boxes[rows], chosen, scores, float(self.vote(scores, scores)))

    def scores(self, maps: FeatureMaps, boxes: np.ndarray) -> np.ndarray:
        return self.learner.score(maps.pool(boxes)).numpy(force=True)

    def region(self, frame: np.ndarray, box: np.ndarray, shift: float) -> Region:
        return features.search_region(
            frame, self.scale, box, shift + MARGIN, self.settings.target_size
        )

    def samples(
        self, maps: FeatureMaps, positives: int, negatives: int, most: float = 0.3
    ) -> tuple[Tensor, Tensor]:
        """Features on the target and off it. Each group gets other boxes."""
        groups, bounds = len(self.groups), maps.region.bounds
        positives, negatives = (self.settings.per_group(n, groups) for n in (positives, negatives))
        on = features.positives(self.box, groups * positives, self.rng)
        off = features.negatives(self.box, bounds, groups * negatives, self.rng, most)
        return maps.pool(on.reshape(groups, -1, 4)), maps.pool(off.reshape(groups, -1, 4))

    def first_samples(self, frame: np.ndarray, maps: FeatureMaps) -> tuple[Tensor, Tensor]:
        """From the frame itself and from turned and blurred copies, or it is learnt by heart."""
        settings, views = self.settings, self.settings.first_views
        positives, negatives = settings.first_positives, settings.first_negatives
        parts = [self.samples(maps, math.ceil(positives / 4), math.ceil(negatives / 2), 0.5)]
        for view in range(views):
            degrees = LARGEST_TURN * ((2 * view + 1) / views - 1)
            nearby = features.candidates(self.box, 1, 0.1, 1.15, self.rng)[0]
            blur = BLUR * settings.target_size * (view % 3 == 1)
            region = features.disturbed(self.region(frame, nearby, 0.3), self.box, degrees, blur)
            counts = math.ceil(3 * positives / (4 * views)), math.ceil(negatives / (2 * views))
            parts.append(self.samples(self.extract(region, self.groups), *counts, 0.4))
        on, off = zip(*parts, strict=True)
        return torch.cat(on, 1), torch.cat(off, 1)

    def first_regression(self, maps: FeatureMaps) -> Ridge:
        groups = len(self.groups)
        count = groups * self.settings.per_group(self.settings.regression_samples, groups)
        near = features.positives(self.box, count, self.rng, 0.6).reshape(groups, -1, 4)
        return features.fit_box_regression(maps.pool(near), near, self.box)
