"""The rule that turns a paired effect into a verdict, and the lines of a `claims.csv`."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from dafa.metrics.intervals import Estimate

COLUMNS = ["claim", "source", "paper_effect", "measured_effect", "low", "high", "verdict"]
FEWEST_SEEDS = 3
NO_REAL_DIFFERENCE = 1.0  # points

Line = tuple[object, ...]


def verdict(effect: Estimate | None, direction: float, equal: bool = False) -> str:
    """`direction` has the sign that the paper claims for the effect."""
    if effect is None or effect.seeds < FEWEST_SEEDS or np.isnan(effect.interval).any():
        return "not judged"
    low, high = effect.interval
    if equal:
        agrees = low >= -NO_REAL_DIFFERENCE and high <= NO_REAL_DIFFERENCE
        disagrees = low > NO_REAL_DIFFERENCE or high < -NO_REAL_DIFFERENCE
    else:
        agrees, disagrees = (low > 0, high < 0) if direction > 0 else (high < 0, low > 0)
    return "reproduced" if agrees else "contradicted" if disagrees else "inconclusive"


def claim_line(
    text: str, source: str, effect: Estimate | None, paper: float = np.nan, equal: bool = False
) -> Line:
    """Where the paper gives no number, its claim is that the effect is above zero."""
    ours = (effect.mean, *effect.interval) if effect else (np.nan,) * 3
    return text, source, paper, *ours, verdict(effect, 1 if np.isnan(paper) else paper, equal)


def claims_table(lines: Iterable[Line]) -> pd.DataFrame:
    return pd.DataFrame(lines, columns=COLUMNS).round(2)
