"""What a benchmark reports: a ratio to a baseline, a growth, a plain figure, or why it has none."""

from dataclasses import KW_ONLY, asdict, dataclass
from math import inf
from typing import Any

SCALE = 10  # the large size, in usual sizes


@dataclass(frozen=True)
class _Judged:
    work: str
    _: KW_ONLY
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""  # the input, and anything else needed to read the number

    def judge(self, value: float) -> bool | None:
        """Whether the value meets the target, or None if there is no target."""
        if self.at_least is None and self.at_most is None:
            return None
        low = -inf if self.at_least is None else self.at_least
        high = inf if self.at_most is None else self.at_most
        return bool(low <= value <= high)


@dataclass(frozen=True)
class Ratio(_Judged):
    """Work beside its baseline: `at_least` times as fast, or `at_most` times its time."""

    seconds: float
    baseline: str
    baseline_seconds: float

    @property
    def value(self) -> float:
        speed_up = self.baseline_seconds / self.seconds
        return speed_up if self.at_most is None else 1 / speed_up

    @property
    def unit(self) -> str:
        return "x as fast" if self.at_most is None else "x the time"


@dataclass(frozen=True)
class Growth(_Judged):
    """Work at its usual size and at SCALE times that."""

    size: str  # the usual one, such as "200 frames"
    seconds: float
    large_seconds: float
    peak_bytes: int | None = None
    large_peak_bytes: int | None = None

    @property
    def value(self) -> float:
        return self.large_seconds / self.seconds

    @property
    def unit(self) -> str:
        return "x the time"


@dataclass(frozen=True)
class Figure(_Judged):
    value: float
    unit: str


@dataclass(frozen=True)
class Skipped:
    work: str
    reason: str


Result = Ratio | Growth | Figure | Skipped


def as_row(benchmark: str, result: Result) -> dict[str, Any]:
    """The result as it stands in the JSON."""
    row = {"benchmark": benchmark, "kind": type(result).__name__.lower()} | asdict(result)
    if isinstance(result, Skipped):
        return row
    return row | {"value": result.value, "unit": result.unit, "met": result.judge(result.value)}
