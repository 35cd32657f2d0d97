"""The tracker's loop. With one group it is VITAL or MDNet, and with several it is BAE-Net."""

import numpy as np
import torch
from torch import Tensor

from dafa.hardware import Hardware
from dafa.tracking import sampling
from dafa.tracking.ensemble import combine, ensemble_weights
from dafa.tracking.features import Extractor, FeatureMaps
from dafa.tracking.grouping import Grouping
from dafa.tracking.learner import Learner, share
from dafa.tracking.regions import BandScale, search_region
from dafa.tracking.regression import fit_box_regression, refine
from dafa.tracking.settings import TrackerSettings
from dafa.tracking.steps import Step

MARGIN = 0.4  # in target sizes, beyond the farthest candidate


class OnlineTracker:
    """Learns the target from its corners in the first frame. `step` then takes each next frame."""

    def __init__(
        self,
        frame: np.ndarray,
        box: np.ndarray,
        grouping: Grouping,
        adversarial: bool,
        settings: TrackerSettings,
        seed: int,
        hardware: Hardware,
    ) -> None:
        self.grouping, self.settings = grouping, settings
        self.rng = np.random.default_rng(seed)
        self.extract = Extractor(settings.weights, hardware)
        self.scale = BandScale.of(frame)
        self.box, self.shift, self.frames, self.found = box, settings.shift, 0, True

        maps = self.look(frame, settings.widest_shift)
        groups = len(self.groups)
        positives, negatives = self.samples(
            maps, settings.first_positives, settings.first_negatives, 0.5
        )
        self.learner = Learner(positives[0, 0].numel(), adversarial, settings, self.rng, hardware)
        self.learner.learn(positives, negatives, settings.first_steps)
        self.learner.remember(*self.samples(maps, settings.positives, settings.negatives, 0.3))

        count = groups * share(settings.regression_samples, groups)
        near = sampling.positives(box, count, self.rng, 0.6).reshape(groups, -1, 4)
        self.regression = fit_box_regression(maps.pool(near), near, box)
        scores = self.learner.score(maps.pool(box[None]))[:, 0].numpy(force=True)
        self.first = Step(box, np.tile(box, (groups, 1)), scores, grouping.weights, self.groups)

    def step(self, frame: np.ndarray) -> Step:
        settings = self.settings
        self.frames += 1
        maps = self.look(frame, self.shift)
        boxes, scores, features = self.search(maps)
        found = bool(ensemble_weights(scores, settings.ensemble) @ scores > 0)
        weak = (refine(self.regression, features, boxes) if found else boxes).mean(1)
        box = combine(weak, scores, settings.ensemble)
        centre, sides = sampling.centre_and_sides(combine(boxes.mean(1), scores, settings.ensemble))
        limits = np.array(frame.shape[1::-1])
        self.box = sampling.box_at(centre.clip(0, limits), sides.clip(1, 2 * limits))
        self.learn(maps, found)
        return Step(box, weak, scores, self.grouping.weights, self.groups)

    def look(self, frame: np.ndarray, shift: float) -> FeatureMaps:
        size = self.settings.target_size
        region = search_region(frame, self.scale, self.box, shift + MARGIN, size)
        self.groups = self.grouping(region)
        return self.extract(region, self.groups)

    def search(self, maps: FeatureMaps) -> tuple[np.ndarray, np.ndarray, Tensor]:
        """Each group's best candidates (G, K, 4), their mean score (G,), and their features."""
        settings = self.settings
        boxes = sampling.candidates(
            self.box, settings.candidates, self.shift, settings.scale_step, self.rng
        )
        features = maps.pool(boxes)
        scores, best = self.learner.score(features).cpu().topk(min(settings.best, len(boxes)))
        features = features[torch.arange(len(features))[:, None], best]
        return boxes[best.numpy()], scores.mean(1).numpy(), features

    def learn(self, maps: FeatureMaps, found: bool) -> None:
        settings = self.settings
        if found:
            self.shift = settings.shift
            self.learner.remember(*self.samples(maps, settings.positives, settings.negatives, 0.3))
            if self.frames % settings.update_interval == 0:
                self.learner.update(settings.long_term)
        else:
            self.shift = min(self.shift * settings.shift_growth, settings.widest_shift)
            if self.found:
                self.learner.update(settings.short_term)
        self.found = found

    def samples(
        self, maps: FeatureMaps, positives: int, negatives: int, most: float
    ) -> tuple[Tensor, Tensor]:
        """Features on the target and off it. Each group gets other boxes."""
        groups, bounds = len(self.groups), maps.region.bounds
        on = sampling.positives(self.box, groups * share(positives, groups), self.rng)
        off = sampling.negatives(
            self.box, bounds, groups * share(negatives, groups), self.rng, most
        )
        return maps.pool(on.reshape(groups, -1, 4)), maps.pool(off.reshape(groups, -1, 4))
