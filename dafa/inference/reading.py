"""Everything about a method that is chosen at test time. The defaults are DAFA_G's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dafa.errors import UserError

SAMPLED_FRAMES, PAPER_CAPACITY = 25, 12


@dataclass(frozen=True)
class Reading:
    """Sizes are in frames' worth of reference proposals: 12 is 900 entries at the paper's size."""

    policy: str | Callable[..., Any] = "damm"
    capacity: int = PAPER_CAPACITY
    samples: int = 0  # frames offered to the memory; 0 follows `sampled_frames`
    read: int = 0  # each frame reads this much of the memory, at random; 0 reads it all
    window: int = 25
    other_video: bool = False  # a control: fill the memory from the next video

    def __post_init__(self) -> None:
        if min(self.capacity, self.samples, self.read) < 0:
            raise UserError("capacity, samples and read cannot be negative.")
        if self.window < 1 or self.window % 2 == 0:
            raise UserError(f"A window is an odd number of frames, not {self.window}.")

    @property
    def sampled_frames(self) -> int:
        """25, and more for a large memory, so that the policy still has twice what it can keep."""
        needed = round(self.capacity * SAMPLED_FRAMES / PAPER_CAPACITY)
        return self.samples or max(SAMPLED_FRAMES, needed)
