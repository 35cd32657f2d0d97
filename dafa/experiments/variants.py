"""DAFA and its baselines, composed from the same parts. Windows are at the paper's size."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from dafa.errors import check_choice
from dafa.inference.reading import Reading
from dafa.memory.thresholds import WRITE_CONFIDENCE
from dafa.models.design import HeadDesign


@dataclass(frozen=True)
class Variant:
    """A method. Changing `reading` trains nothing; changing anything else trains a new head."""

    name: str
    design: HeadDesign = field(default_factory=HeadDesign)
    reading: Reading = field(default_factory=Reading)
    large_backbone: bool = False
    flow_window: int = 0  # frames whose maps FGFA fuses; 0 for none

    def but(self, name: str = "", **changes: Any) -> Self:
        """A copy with any of its own, its design's or its reading's settings changed."""
        design, reading = ({f.name for f in fields(part)} for part in (self.design, self.reading))
        own = {"large_backbone", "flow_window"}
        for setting in changes:
            check_choice("setting", setting, sorted(design | reading | own))

        def among(names: set[str]) -> dict[str, Any]:
            return {setting: changes[setting] for setting in names & changes.keys()}

        changed = (f"{key} {getattr(value, '__name__', value)}" for key, value in changes.items())
        return replace(
            self,
            name=name or ", ".join([self.name, *changed]),
            design=replace(self.design, **among(design)),
            reading=replace(self.reading, **among(reading)),
            **among(own),
        )


DAFA_G = Variant("DAFA_G")
DAFA_F = DAFA_G.but(
    "DAFA_F", local_stages=("base", "advanced", "advanced"), global_stages=1, capacity=10
)
SINGLE_FRAME = DAFA_G.but("Faster R-CNN", global_stages=0, plain_stages=2)

# Without DAMM, training keeps every reference proposal, and the memory keeps the newest.
FIFO_G = DAFA_G.but("FIFO global", policy="fifo", training_share=1.0)
FIFO_F = DAFA_F.but("FIFO local and global", policy="fifo", training_share=1.0)

FGFA = SINGLE_FRAME.but("FGFA", flow_window=19)
OGEMN = FIFO_G.but("OGEMN", policy="object", training_confidence=WRITE_CONFIDENCE)
SELSA = FIFO_G.but("SELSA", single_head=True, all_proposals=True, capacity=21, samples=21)
RDN = FIFO_F.but("RDN", local_stages=("base", "base", "advanced"), global_stages=0, window=37)
MEGA = FIFO_F.but("MEGA", global_first=True, long_range=True)
MAMBA = FIFO_G.but("MAMBA", policy="random", capacity=267, read=27)  # 20,000 and 2,000 features
