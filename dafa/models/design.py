"""The shape of a head: everything about a method that is trained."""

from dataclasses import dataclass
from typing import Literal

from dafa.errors import UserError, check_choice

LocalKeys = Literal["base", "advanced"]


@dataclass(frozen=True)
class HeadDesign:
    """The defaults are DAFA_G's."""

    local_stages: tuple[LocalKeys, ...] = ()  # which of the window's proposals each stage reads
    global_stages: int = 2
    plain_stages: int = 0  # stages of the same depth that read no other proposal
    attention: Literal["aggregation", "transformer"] = "aggregation"  # in the global stages
    single_head: bool = False
    global_first: bool = False  # as in MEGA, where it enhances the window's proposals too
    long_range: bool = False  # local stages also read the frames that have left the window
    all_proposals: bool = False  # a reference frame gives every proposal, not the top quarter
    reference_frames: int = 4  # in a training sample: N_ref
    training_share: float = 0.5  # of their proposals, which DAMM keeps; 1 keeps all
    training_confidence: float = 0.0  # the class confidence that they need, as in OGEMN's memory

    def __post_init__(self) -> None:
        check_choice("attention", self.attention, ("aggregation", "transformer"))
        for keys in self.local_stages:
            check_choice("local stage", keys, ("base", "advanced"))
        if min(self.global_stages, self.plain_stages) < 0 or self.reference_frames < 1:
            raise UserError("Stage counts cannot be negative, and N_ref is at least 1.")
        if not 0 < self.training_share <= 1:
            raise UserError(f"training_share must lie in (0, 1], not {self.training_share}.")


@dataclass(frozen=True)
class HeadSize:
    """The defaults are the paper's."""

    classes: int = 30
    dim: int = 1024
    heads: int = 16
    proposals: int = 300

    @property
    def base(self) -> int:
        """Proposals taken from a reference frame: 75 of 300."""
        return max(self.proposals // 4, 1)

    @property
    def advanced(self) -> int:
        """The best of those, which the local stages enhance too: 15 of 75."""
        return max(round(self.base / 5), 1)

    def per_reference(self, design: HeadDesign) -> int:
        return self.proposals if design.all_proposals else self.base
