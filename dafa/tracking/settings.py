"""What can be chosen about BAE-Net, VITAL and MDNet. docs/trackers.md explains each setting."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self, get_type_hints

from dafa.errors import UserError, check_choice

TRACKERS = ("bae-net", "vital", "mdnet", "kcf", "csrt")
ATTENTION_FORMS = ("autoencoder", "squeeze-excitation")
GROUPINGS = ("learned", "sequential", "random")
ENSEMBLES = ("mean", "weighted", "one")


@dataclass(frozen=True)
class TrackerSettings:
    # Bands
    grouping: str = "learned"
    ensemble: str = "mean"
    attention_form: str = "autoencoder"  # of the attention fitted when none is given
    attention_steps: int = 10
    # Features
    weights: str = "hub"  # or "random", or a folder that holds resnet18.safetensors
    target_size: int = 56  # in the pixels that the network sees
    hidden: int = 128
    # Search. Shifts are in target sizes.
    candidates: int = 256
    close_candidates: int = 128  # a second round, close to the best of the first
    best: int = 4
    shift: float = 0.6
    wide_shift: float = 1.5
    widest_shift: float = 2.5
    shift_growth: float = 1.1
    scale_step: float = 1.1
    confidence: float = 0.45  # of the usual score, above which a frame counts as a success
    # Learning. Counts of samples are shared out among the groups.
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
        check_choice("form of attention", self.attention_form, ATTENTION_FORMS)
        if self.confidence >= 1:
            raise UserError(f"confidence must be below 1, not {self.confidence!r}.")
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is int and not (isinstance(value, int) and value > 0):
                raise UserError(f"{field.name} must be a whole number from 1 up, not {value!r}.")
            if field.type is float and not 0 < value < math.inf:
                raise UserError(f"{field.name} must be above 0, not {value!r}.")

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
