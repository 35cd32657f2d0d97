"""DAMM: keep the features that are farthest from each other (Algorithm 2)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dafa.memory.distances import DistanceTable, in_float64
from dafa.memory.store import Entries, Memory, as_count, as_features

TABLE_LIMIT = 6000  # above this many candidates, a table of all distances is too large to hold


def damm(features: Any, n: int) -> Tensor:
    """Pick up to n diverse rows of features (M, D).

    Returns int64 row numbers in pick order, starting with 0. Ties go to the earlier row, and no
    row is picked twice.
    """
    rows, n = as_features(features), as_count(n)
    if len(rows) <= TABLE_LIMIT:
        return _add_and_pick(DistanceTable(), rows, n).to(rows.device)
    points = in_float64(rows)

    def distances_from(row: int) -> np.ndarray:
        return (points - points[row]).square_().sum(1).numpy()

    picks = farthest_first(distances_from, np.full(len(rows), np.inf), min(n, len(rows)))
    return torch.from_numpy(picks).to(rows.device)


def farthest_first(
    distances_from: Callable[[Any], np.ndarray], diversity: np.ndarray, n: int
) -> np.ndarray:
    """Algorithm 2's loop. `diversity` is each candidate's distance to the chosen set.

    It starts infinite. Squared distances give the same picks.
    """
    picks = []
    for _ in range(n):
        pick = diversity.argmax()  # Equation 3
        np.minimum(diversity, distances_from(pick), out=diversity)  # Equation 2
        diversity[pick] = -1  # or an exact duplicate would tie with it at 0
        picks.append(pick)
    return np.array(picks, np.int64)


def diverse(candidates: Entries, capacity: int, rng: np.random.Generator) -> Tensor:
    """DAMM as a policy."""
    return damm(candidates.features, capacity)


class DiverseMemory(Memory):
    """Streaming DAMM: `update(new)` keeps `damm(cat([features, new]), capacity)`.

    It remembers the distances between its entries, and computes only those of the new rows.
    """

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity, diverse)
        self._table = DistanceTable()
        self._tabled: Entries | None = None  # the entries that the table describes

    def update(self, features: Any, **known: Any) -> Tensor:
        kept = super().update(features, **known)
        self._tabled = self.entries
        return kept

    def _choose(self, new: Entries) -> Tensor:
        # The caller may have replaced the entries, or interrupted the last update.
        known, self._tabled = self.entries is self._tabled, None
        if len(self) + len(new) > TABLE_LIMIT:
            self._table = DistanceTable()
            return super()._choose(new)
        if not known or len(self._table.slots) != len(self):
            self._table, new = DistanceTable(), self.entries + new
        return _add_and_pick(self._table, new.features, self.capacity)


def _add_and_pick(table: DistanceTable, rows: Tensor, n: int) -> Tensor:
    table.add(rows)
    slots = farthest_first(table.cells.__getitem__, table.unchosen(), min(n, len(table.slots)))
    return torch.from_numpy(table.keep(slots))
