"""The trackers that the report compares. A variant is a tracker, what it sees and its settings."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from dafa.errors import check_choice
from dafa.tracking.cases import COLOUR, FALSE_COLOUR, SPECTRAL, VIEWS
from dafa.tracking.settings import SMALL, TRACKERS, TrackerSettings

OPENCV_TRACKERS = ("kcf", "csrt")

# A profile's `tracker_size`. Every variant gets the same.
SIZES = {
    "full": TrackerSettings(),
    "small": SMALL,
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


@dataclass(frozen=True)
class Variant:
    name: str
    tracker: str = "bae-net"
    view: str = SPECTRAL
    changes: tuple[tuple[str, Any], ...] = ()  # to the settings of the profile's size

    def __post_init__(self) -> None:
        check_choice("tracker", self.tracker, TRACKERS)
        check_choice("view", self.view, VIEWS)
        for name, _ in self.changes:
            check_choice("setting", name, [field.name for field in fields(TrackerSettings)])

    @property
    def seeded(self) -> bool:
        return self.tracker not in OPENCV_TRACKERS

    def but(self, name: str = "", **changes: Any) -> Self:
        """A copy with another `tracker` or `view`, or any other field of `TrackerSettings`."""
        name = name or ", ".join([self.name, *(f"{k} {v}" for k, v in changes.items())])
        own = {key: changes.pop(key) for key in ("tracker", "view") if key in changes}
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

SEQUENTIAL = BAE_NET.but("sequential groups", grouping="sequential")
RANDOM = BAE_NET.but("random groups", grouping="random")
ONE_GROUP = BAE_NET.but("top group alone", ensemble="one")
WEIGHTED = BAE_NET.but("weighted ensemble", ensemble="weighted")
ABLATIONS = (BAE_NET_SE, SEQUENTIAL, RANDOM, ONE_GROUP, WEIGHTED)
