"""A tracking study: one profile's sequences, and the results of any variant on them."""

import zlib
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr
from copy import copy
from dataclasses import replace
from functools import cached_property
from io import StringIO
from typing import Any, Self

import cv2
import numpy as np
import pandas as pd

from dafa.errors import UserError, check_choice
from dafa.experiments.cache import Cache, Key, imported_by
from dafa.experiments.chain import BaseStudy, pack, unpack
from dafa.experiments.pretrained import identify_weights
from dafa.experiments.profiles import Profile
from dafa.metrics.intervals import Estimate, pooled_ratio
from dafa.progress import progress
from dafa.storage import Arrays
from dafa.tracking import metrics
from dafa.tracking.cases import Entry, Recorded, cases_for, read_added
from dafa.tracking.methods import OPENCV_TRACKERS, RIVALS
from dafa.tracking.methods.bae_net import BandAttention, make_attention, weigh_bands
from dafa.tracking.methods.features import BandScale, search_region
from dafa.tracking.methods.mdnet import MARGIN
from dafa.tracking.offline import train_attention
from dafa.tracking.oracle import FixedAttention, best_order
from dafa.tracking.sequence import SPECTRAL, corners
from dafa.tracking.trackers import Track, track
from dafa.tracking.variants import SIZES, TrackerSettings, Variant

BACKBONE = "resnet18"
METRICS = ("auc", "dp20")
FEWEST_SEQUENCES = 3  # for an interval: resampling one or two says nothing of the rest


class Dealt(Estimate):
    """Of seeds that each tracked a share of the sequences, which are resampled all together."""

    @property
    def spread(self) -> tuple[float, float]:
        """Resampling covers each run's luck, so the seeds add only what they differ beyond it."""
        error, freedom = Estimate(self.values[:1], self.resampled[:1]).spread
        over_seeds = self.values.var(ddof=1) / self.seeds if self.seeds > 1 else 0
        if over_seeds > error**2:
            beyond = 1 - error**2 / over_seeds
            return float(over_seeds**0.5), float(min((self.seeds - 1) / beyond**2, freedom))
        return error, freedom


class TrackingStudy(BaseStudy):
    """Each method computes what it needs, and whatever that needs, unless the cache has it.

    Where a method takes a `seed`, the default is the profile's first.
    """

    def __init__(
        self,
        profile: str | Profile = "quick",
        settings: Mapping[str, Any] | None = None,
        cache: Cache | None = None,
    ) -> None:
        super().__init__(profile, settings, cache)
        self.cases = cases_for(self.profile)
        self.train, self.test = self.cases.train, self.cases.test
        # Dealt seeds take turns on the sequences, so there is one pass, named for the first.
        self.turns = self.profile.dealt_seeds or 1
        self.seeds = self.profile.tracking_seeds[:: self.turns]
        self._held: dict[Key, Arrays] = {}

    def __repr__(self) -> str:
        return f"Profile {self.profile.name}: {self.cases.title}; {self.hardware.describe()}"

    def but(self, **parameters: Any) -> Self:
        """With other parameters of the profile. What they do not change comes from the cache."""
        return type(self)(replace(self.profile, **parameters), cache=self.cache)

    def first(self, count: int) -> Self:
        """On the first `count` test sequences, or with 0 on all."""
        fewer = copy(self)
        fewer.test = self.test[: count or None]
        fewer.cases = replace(self.cases, test=fewer.test)
        vars(fewer).pop("added", None)
        return fewer

    @cached_property
    def added(self) -> tuple[Recorded, ...]:
        """The trackers that the parameter `results` names: result files, or a Python file's."""
        return tuple(map(self.recorded, read_added(self.profile.results, self.test)))

    @cached_property
    def bands(self) -> int:
        return self.test[0].views[SPECTRAL].frames[0].shape[-1]

    def can_run(self, entry: Entry) -> bool:
        """Some benchmarks have no colour videos, and only a simulation has an oracle."""
        if isinstance(entry, Variant) and entry.oracle and self.profile.data:
            return False
        return all(entry.view in case.views for case in self.test)

    def settings(self, variant: Variant) -> TrackerSettings:
        """The variant's settings at this profile's size."""
        sized = replace(SIZES[self.profile.tracker_size], weights=self.profile.weights)
        return replace(sized, **dict(variant.changes))

    def attention(self, form: str = "autoencoder", seed: int | None = None) -> BandAttention:
        """Band attention, trained offline on the training sequences."""
        seed, profile = self._seed(seed), self.profile
        if not self.train:
            raise UserError(f"{profile.data} has no training split to train band attention on.")

        def compute() -> Arrays:
            sequences = [case.views[SPECTRAL] for case in self.train]
            recipe = form, profile.attention_steps, seed, self.hardware, profile.weights
            trained = train_attention(sequences, *recipe)
            return pack(trained, np.array(trained.losses))

        arrays = self._get(self._attention_key(form, seed), compute)
        trained = unpack(arrays, lambda: make_attention(form, self.bands), "cpu")
        trained.model.losses = trained.losses.tolist()
        return trained.model

    def weights(self, variant: Variant, index: int = 0, seed: int | None = None) -> np.ndarray:
        """The weights (L,) that rank a test sequence's bands, if possible without tracking."""
        if not self._is_trained(variant):
            return self.track(variant, index, seed).band_weights[0]
        settings, sequence = self.settings(variant), self.test[index].views[SPECTRAL]
        frame, box = sequence.frames[0], corners(sequence.first_box)
        margin = settings.wide_shift + MARGIN
        region = search_region(frame, BandScale.of(frame), box, margin, settings.target_size)
        return weigh_bands(
            self.attention(settings.attention_form, self.seed_of(index, seed)), region
        )

    def track(self, variant: Variant, index: int = 0, seed: int | None = None) -> Track:
        """The variant's run on one test sequence."""
        seed = self.seed_of(index, seed)
        return self._track(variant, index, seed, self.key(variant, seed))

    def seed_of(self, index: int, seed: int | None = None) -> int:
        """The seed that tracks this sequence in the pass of `seed`."""
        return self._seed(seed) + index % self.turns

    def tracks(self, variant: Variant, seed: int | None = None) -> list[Track]:
        seed = self._seed(seed)
        seeds = [self.seed_of(index, seed) for index in range(len(self.test))]
        keys = {one: self.key(variant, one) for one in set(seeds)}
        for one in keys if self._is_trained(variant) else ():
            self.attention(self.settings(variant).attention_form, one)  # under a bar of its own
        title = variant.name + f", seed {seed}" * (variant.seeded and len(self.seeds) > 1)
        shown = progress(seeds, title, unit="sequence")
        return [self._track(variant, index, one, keys[one]) for index, one in enumerate(shown)]

    def recorded(self, entry: Entry) -> Recorded:
        """Its boxes with every seed. Your own tracker runs at each use, so record it to reuse."""
        if isinstance(entry, Recorded):
            return entry
        runs = tuple(self.boxes(entry, seed) for seed in self.seeds[: None if entry.seeded else 1])
        return Recorded(entry.name, entry.view, self.describe(entry), runs)

    def boxes(self, entry: Entry, seed: int | None = None) -> list[np.ndarray]:
        """(N, 4) x, y, w, h for each test sequence."""
        if isinstance(entry, Recorded):
            return entry.runs[self.seeds.index(self._seed(seed)) if entry.seeded else 0]
        return [run.boxes for run in self.tracks(entry, seed)]

    def curves(self, entry: Entry, seed: int | None = None) -> list[metrics.Curves]:
        """The success and precision curves of each test sequence."""
        found = zip(self.test, self.boxes(entry, seed), strict=True)
        return [metrics.score(case.truth(entry.view), boxes) for case, boxes in found]

    def mean_curves(self, entry: Entry, attribute: str = "") -> metrics.Curves:
        """Over the seeds and the test sequences, or those with an attribute."""
        among = self._with(attribute)
        return metrics.mean_curves(row[n] for row in self._all_curves(entry) for n in among)

    def values(self, entry: Entry, metric: str = "auc") -> np.ndarray:
        """(seeds, sequences) in percent. A tracker with no seeds repeats, so that it can pair."""
        check_choice("metric", metric, METRICS)
        return 100 * np.array([[getattr(c, metric) for c in r] for r in self._all_curves(entry)])

    def score(self, entry: Entry, metric: str = "auc", attribute: str = "") -> Estimate:
        """In percent, over the seeds and the test sequences, or those with an attribute."""
        return self.estimate(self.values(entry, metric), attribute)

    @property
    def attributes(self) -> dict[str, list[int]]:
        """The positions of the test sequences that have each attribute."""
        present = sorted({attribute for case in self.test for attribute in case.attributes})
        return {a: [n for n, case in enumerate(self.test) if a in case.attributes] for a in present}

    def estimate(self, values: np.ndarray, attribute: str = "") -> Estimate:
        """The mean of values (seeds, sequences), or of those with an attribute."""
        among = np.array(self._with(attribute))
        kept = None if len(among) >= FEWEST_SEQUENCES else 1
        whole = Estimate.of(pooled_ratio(row[among], np.ones(len(among)))[:kept] for row in values)
        if self.turns == 1:
            return whole
        # Where the seeds have equal shares of the sequences, these are their own means.
        gaps = pd.Series(values[0, among] - whole.mean)
        leads = gaps.groupby(among % self.turns).sum().to_numpy()
        by_seed = whole.mean + leads * len(leads) / len(among)
        return Dealt(by_seed, whole.resampled.repeat(len(leads), 0))

    def key(self, variant: Variant, seed: int) -> Key:
        """The key of all that a track depends on, but for its sequence."""
        code = imported_by(track.__module__)
        if variant.own:  # it may depend on anything: its file, a global, weights on a disk
            return Key.of("tracks", (), variant.name, (), reusable=False)
        if variant.tracker in OPENCV_TRACKERS:
            return Key.of("tracks", (), (variant.tracker, cv2.__version__), code)
        settings = self.settings(variant)
        parents = [self._attention_key(settings.attention_form, seed)] * self._is_trained(variant)
        portable = replace(settings, weights=identify_weights(BACKBONE, settings.weights))
        ranker = best_order if variant.oracle else None
        recipe = variant.tracker, portable, ranker, seed * variant.seeded, self.hardware.precision
        return Key.of("tracks", parents, recipe, code)

    def describe(self, entry: Entry) -> str:
        """What really runs for this row, at this profile's size."""
        if isinstance(entry, Recorded):
            return entry.setting
        if entry.own:
            return f"your own {type(entry.tracker).__name__}"
        if entry.tracker in OPENCV_TRACKERS:
            return f"OpenCV {cv2.__version__}"
        if entry.tracker in RIVALS:
            return f"our composition, {self.profile.tracker_size} size"
        settings = self.settings(entry)
        full = replace(SIZES["full"], weights=settings.weights) == settings
        parts = ["ResNet-18", f"{'full' if full else self.profile.tracker_size} tracker"]
        if entry.tracker == "bae-net" and entry.view == SPECTRAL:
            grouping = "oracle's" if entry.oracle else settings.grouping
            parts.append(f"{max(self.bands // 3, 1)} {grouping} groups")
            one = settings.ensemble == "one"
            parts.append("only the first used" if one else f"{settings.ensemble} ensemble")
            if grouping == "learned":
                how = "trained offline" if self._is_trained(entry) else "fitted on the first frame"
                parts.append(f"{settings.attention_form} {how}")
        return ", ".join(parts)

    def _all_curves(self, entry: Entry) -> list[list[metrics.Curves]]:
        entry = self.recorded(entry)
        return [self.curves(entry, seed) for seed in self.seeds]

    def _with(self, attribute: str) -> list[int]:
        if not attribute:
            return list(range(len(self.test)))
        check_choice("attribute", attribute, self.attributes)
        return self.attributes[attribute]

    def _track(self, variant: Variant, index: int, seed: int, recipe: Key) -> Track:
        case = self.test[index]
        check_choice(f"view of {case.name}", variant.view, case.views)
        # Each sequence gets its own draws, and with them its own random groups.
        draws = zlib.crc32(f"{case.name} {seed}".encode()) if variant.seeded else 0

        def compute() -> Arrays:
            settings = self.settings(variant)
            trained = self._is_trained(variant)
            attention = self.attention(settings.attention_form, seed) if trained else None
            if variant.oracle:
                if case.scene is None:
                    raise UserError(f"{variant.name} needs simulated sequences.")
                attention = FixedAttention(best_order(case.scene))
            how = {"settings": settings, "attention": attention, "hardware": self.hardware}
            try:
                with redirect_stderr(StringIO()):  # a notebook garbles one bar under another
                    run = track(case.views[variant.view], variant.tracker, seed=draws, **how)  # type: ignore[arg-type]
            except UserError as error:
                raise UserError(f"{variant.name} on {case.name}: {error}") from error.__cause__
            return {name: np.asarray(value) for name, value in vars(run).items()}

        key = Key.of("tracks", [recipe, case.keys[variant.view]], draws, ())
        return Track(**self._get(key, compute))  # type: ignore[arg-type]

    def _is_trained(self, variant: Variant) -> bool:
        """Otherwise it needs no attention, or fits its own as `dafa track` does."""
        learned = variant.tracker == "bae-net" and self.settings(variant).grouping == "learned"
        return learned and not variant.oracle and variant.view == SPECTRAL and bool(self.train)

    def _attention_key(self, form: str, seed: int) -> Key:
        weights = identify_weights(BACKBONE, self.profile.weights)
        recipe = form, self.profile.attention_steps, weights, seed, self.hardware.precision
        data = [case.keys[SPECTRAL] for case in self.train]
        return Key.of("attention", data, recipe, imported_by(train_attention.__module__))

    def _get(self, key: Key, compute: Callable[[], Arrays]) -> Arrays:
        if not key.repeatable:
            return compute()
        if key not in self._held:
            self._held[key] = self.cache.get(key, compute)
        return self._held[key]
