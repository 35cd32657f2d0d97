"""What can be chosen about a tracker. A variant is a tracker, what it sees and its settings."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol, Self, get_type_hints

import numpy as np
from numpy.typing import ArrayLike

from dafa.errors import UserError, check_choice
from dafa.tracking.methods import SEEDED, TRACKERS
from dafa.tracking.sequence import COLOUR, FALSE_COLOUR, SPECTRAL, VIEWS

ATTENTION_FORMS = ("autoencoder", "squeeze-excitation")
GROUPINGS = ("learned", "sequential", "random")
ENSEMBLES = ("mean", "weighted", "median", "one")
DEPARTURES = ("", "ranking", "masks")
SEARCHES = ("twice", "once")


@dataclass(frozen=True)
class TrackerSettings:
    """Of BAE-Net, VITAL and MDNet. docs/track.md explains each."""

    # Bands
    grouping: str = "learned"
    ensemble: str = "mean"
    attention_form: str = "autoencoder"  # of the attention fitted when none is given
    attention_steps: int = 10
    undo: str = ""  # one of our departures in BAE-Net, to be done as its authors do it
    # Features
    weights: str = "hub"  # or "random", or a folder that holds resnet18.safetensors
    target_size: int = 56  # in the pixels that the network sees
    hidden: int = 128
    # Search. Shifts are in target sizes.
    search: str = "twice"  # and widely, where in doubt; the authors search once
    candidates: int = 256
    close_candidates: int = 128  # a second round, close to the best of the first
    best: int = 4
    shift: float = 0.6
    wide_shift: float = 1.5
    widest_shift: float = 2.5
    shift_growth: float = 1.1
    scale_step: float = 1.1
    confidence: float = 0.45  # of the usual score, above which a frame counts as a success
    # Learning
    sample_sets: int = 1  # of the counts below, which the groups share; the authors give each one
    first_positives: int = 500
    first_negatives: int = 3000
    first_views: int = 6  # turned and blurred copies of the first frame
    first_steps: int = 50
    regression_samples: int = 500
    positives: int = 50
    negatives: int = 200
    long_term: int = 100  # frames
    short_term: int = 30
    update_interval: int = 5
    update_steps: int = 10
    batch_positives: int = 32
    batch_negatives: int = 96
    mined_negatives: int = 1024
    learning_rate: float = 1e-3

    def __post_init__(self) -> None:
        check_choice("grouping", self.grouping, GROUPINGS)
        check_choice("ensemble", self.ensemble, ENSEMBLES)
        check_choice("search", self.search, SEARCHES)
        check_choice("departure", self.undo, DEPARTURES)
        check_choice("form of attention", self.attention_form, ATTENTION_FORMS)
        if not 0 <= self.confidence < 1:
            raise UserError(f"confidence must be below 1, from 0 up, not {self.confidence!r}.")
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is int and not (isinstance(value, int) and value > 0):
                raise UserError(f"{field.name} must be a whole number from 1 up, not {value!r}.")
            if field.type is float and field.name != "confidence" and not 0 < value < math.inf:
                raise UserError(f"{field.name} must be above 0, not {value!r}.")

    def per_group(self, count: int, groups: int) -> int:
        """One group's part of a count of samples, which is at most all of it."""
        return math.ceil(count * min(self.sample_sets, groups) / groups)

    @classmethod
    def from_text(cls, values: Mapping[str, str]) -> Self:
        """The defaults, with some replaced by values as they are typed."""
        kinds = get_type_hints(cls)
        changes = {}
        for name, text in values.items():
            check_choice("setting", name, kinds)
            try:
                changes[name] = kinds[name](text)
            except ValueError as error:
                wanted = "a whole number" if kinds[name] is int else "a number"
                raise UserError(f"{name} must be {wanted}, not {text!r}.") from error
        return cls(**changes)


SMALL = TrackerSettings(
    attention_steps=6,
    target_size=48,
    hidden=64,
    candidates=128,
    close_candidates=64,
    first_negatives=1500,
    regression_samples=300,
    first_views=4,
    mined_negatives=512,
)
# A profile's `tracker_size`. Every variant gets the same.
SIZES = {
    "full": TrackerSettings(),
    "small": SMALL,
    # With the authors' search, test of success and samples, for up to the 8 groups of 25 bands
    "lean": replace(
        SMALL,
        search="once",
        confidence=0,
        sample_sets=8,
        target_size=40,
        first_negatives=1000,
        first_steps=30,
        mined_negatives=256,
    ),
    "tiny": TrackerSettings(
        attention_steps=2,
        target_size=16,
        hidden=16,
        candidates=32,
        close_candidates=16,
        first_views=1,
        first_positives=40,
        first_negatives=100,
        first_steps=5,
        regression_samples=40,
        update_steps=1,
        mined_negatives=96,
    ),
}


class Tracker(Protocol):
    """Your own tracker. Frames are (H, W, L) as stored, and boxes are x, y, w, h in pixels.

    Each sequence gets a fresh copy of it. If `start` also takes a `seed`, it runs with each seed.
    """

    def start(self, frame: np.ndarray, box: np.ndarray) -> object: ...

    def step(self, frame: np.ndarray) -> ArrayLike | None:
        """The target's box in the next frame, or None where it is lost."""


def check_tracker(tracker: str | Tracker) -> None:
    if isinstance(tracker, str):
        check_choice("tracker", tracker, TRACKERS)
    elif isinstance(tracker, type):
        raise UserError(f"Give a tracker, such as {tracker.__name__}(), and not its class.")
    elif lacking := [m for m in ("start", "step") if not callable(getattr(tracker, m, None))]:
        raise UserError(
            "A tracker needs the methods start(frame, box) and step(frame). "
            f"This {type(tracker).__name__} has no {' or '.join(lacking)}."
        )


def takes_seed(tracker: str | Tracker) -> bool:
    if isinstance(tracker, str):
        return tracker in SEEDED
    return "seed" in inspect.signature(tracker.start).parameters


@dataclass(frozen=True)
class Variant:
    name: str
    tracker: str | Tracker = "bae-net"
    view: str = SPECTRAL
    changes: tuple[tuple[str, Any], ...] = ()  # to the settings of the profile's size
    oracle: bool = False  # the bands are ranked by what only the simulator knows

    def __post_init__(self) -> None:
        check_tracker(self.tracker)
        check_choice("view", self.view, VIEWS)
        if self.changes and self.own:
            raise UserError(f"{self.name} is your own tracker: give it its settings yourself.")
        for name, _ in self.changes:
            check_choice("setting", name, [field.name for field in fields(TrackerSettings)])

    @property
    def own(self) -> bool:
        return not isinstance(self.tracker, str)

    @property
    def seeded(self) -> bool:
        return takes_seed(self.tracker)

    def __hash__(self) -> int:
        return hash((self.name, self.view, self.changes))  # your own tracker may have no hash

    def but(self, name: str = "", **changes: Any) -> Self:
        """A copy with another `tracker`, `view` or `oracle`, or any field of `TrackerSettings`."""
        name = name or ", ".join([self.name, *(f"{k} {v}" for k, v in changes.items())])
        own = {key: changes.pop(key) for key in ("tracker", "view", "oracle") if key in changes}
        return replace(
            self, name=name, changes=tuple((dict(self.changes) | changes).items()), **own
        )


def _on_both(title: str, tracker: str) -> tuple[Variant, ...]:
    return tuple(Variant(f"{title} {view}", tracker, view) for view in (COLOUR, FALSE_COLOUR))


BAE_NET = Variant("BAE-Net")
BAE_NET_SE = BAE_NET.but("BAE-Net SE", attention_form="squeeze-excitation")

VITAL_COLOUR, VITAL_FALSE_COLOUR = _on_both("VITAL", "vital")
MDNET_COLOUR, MDNET_FALSE_COLOUR = _on_both("MDNet", "mdnet")
KCF_COLOUR, KCF_FALSE_COLOUR = _on_both("KCF", "kcf")
CSRDCF_COLOUR, CSRDCF_FALSE_COLOUR = _on_both("CSR-DCF", "csrt")
ON_COLOUR = (VITAL_COLOUR, MDNET_COLOUR, CSRDCF_COLOUR, KCF_COLOUR)
ON_FALSE_COLOUR = (VITAL_FALSE_COLOUR, MDNET_FALSE_COLOUR, CSRDCF_FALSE_COLOUR, KCF_FALSE_COLOUR)
BASELINES = tuple(one for pair in zip(ON_COLOUR, ON_FALSE_COLOUR, strict=True) for one in pair)

DEEP_RIVALS = {
    title: _on_both(title, title.lower())
    for title in ("C-COT", "ECO", "CFNet", "DSiam", "DeepSRDCF", "TRACA")
}
SPECTRAL_RIVALS = tuple(Variant(title, title.lower()) for title in ("MHT", "DeepHKCF", "CNHT"))
RIVALS = (*(one for pair in DEEP_RIVALS.values() for one in pair), *SPECTRAL_RIVALS)

SEQUENTIAL = BAE_NET.but("sequential groups", grouping="sequential")
RANDOM = BAE_NET.but("random groups", grouping="random")
ONE_GROUP = BAE_NET.but("top group alone", ensemble="one")
WEIGHTED = BAE_NET.but("weighted ensemble", ensemble="weighted")
MEDIAN = BAE_NET.but("median ensemble", ensemble="median")
RANDOM_BANDS = ONE_GROUP.but("three random bands", grouping="random")
ORACLE = ONE_GROUP.but("oracle's three bands", oracle=True)
ABLATIONS = (BAE_NET_SE, SEQUENTIAL, RANDOM, ONE_GROUP, WEIGHTED, MEDIAN, RANDOM_BANDS, ORACLE)
