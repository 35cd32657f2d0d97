"""The format of every table in a report: one value a line, ours beside the paper's."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from dafa.metrics.intervals import Estimate

COLUMNS = ["row", "metric", "paper", "measured", "low", "high", "seeds", "data", "setting"]


def measured_cells(
    value: Estimate, least: float | None = 0, most: float | None = 100
) -> dict[str, object]:
    """A score's columns, with its interval kept to the range that a score can have."""
    low, high = np.clip(value.interval, least, most)
    return {"measured": value.mean, "low": low, "high": high, "seeds": value.seeds}


def tidy_table(lines: Iterable[Mapping[str, object]]) -> pd.DataFrame:
    frame = pd.DataFrame(lines, columns=COLUMNS)
    return frame.astype(dict.fromkeys(COLUMNS[2:6], float) | {"seeds": "Int64"}).round(2)
