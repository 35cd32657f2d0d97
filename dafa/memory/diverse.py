"""DAMM: keep the features that are farthest from each other (Algorithm 2)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dafa.errors import UserError
from dafa.memory.store import Entries, Memory, as_count, as_features

TABLE_LIMIT = 6000  # above this many candidates, a table of all distances is too large to hold
CANCELLATION = 1e-4  # a matrix product is not trusted for a pair this close, relative to its norms


def damm(features: Any, n: int) -> Tensor:
    """Pick up to n diverse rows of features (M, D).

    Returns int64 row numbers in pick order, starting with 0. Ties go to the earlier row, and no
    row is picked twice.
    """
    rows, n = as_features(features), as_count(n)
    points = _in_float64(rows)
    if len(points) <= TABLE_LIMIT:
        distances_from = _distance_table(points, known=np.empty((0, 0))).__getitem__
    else:

        def distances_from(row: int) -> np.ndarray:  # type: ignore[misc]
            return (points - points[row]).square_().sum(1).numpy()

    return torch.from_numpy(farthest_first(distances_from, len(points), n)).to(rows.device)


def farthest_first(distances_from: Callable[[int], np.ndarray], m: int, n: int) -> np.ndarray:
    """Algorithm 2's loop, over m candidates. Squared distances give the same picks."""
    picks = np.empty(min(n, m), np.int64)
    diversity = np.full(m, np.inf)  # each candidate's distance to the chosen set
    for step in range(len(picks)):
        picks[step] = pick = diversity.argmax()  # Equation 3
        np.minimum(diversity, distances_from(int(pick)), out=diversity)  # Equation 2
        diversity[pick] = -1  # or an exact duplicate would tie with it at 0
    return picks


def diverse(candidates: Entries, capacity: int, rng: np.random.Generator) -> Tensor:
    """DAMM as a policy."""
    return damm(candidates.features, capacity)


class DiverseMemory(Memory):
    """Streaming DAMM: `update(new)` keeps `damm(cat([features, new]), capacity)`.

    It remembers the distances between its entries, and computes only those of the new rows.
    """

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity, diverse)
        self._table = np.empty((0, 0))
        self._tabled = self.entries

    def _choose(self, candidates: Entries) -> Tensor:
        if self.entries is not self._tabled:  # the caller replaced them
            self._table = np.empty((0, 0))
        if len(candidates) > TABLE_LIMIT:
            self._table = np.empty((0, 0))
            return super()._choose(candidates)
        table = _distance_table(_in_float64(candidates.features), known=self._table)
        picks = farthest_first(table.__getitem__, len(table), self.capacity)
        self._table = table.take(picks, 0).take(picks, 1)
        return torch.from_numpy(picks)

    def update(self, features: Any, **known: Any) -> Tensor:
        kept = super().update(features, **known)
        self._tabled = self.entries
        return kept


def _in_float64(rows: Tensor) -> Tensor:
    points = rows.cpu().double()
    if rows.dtype == torch.float64 and (points.abs() > 1e150).any():
        raise UserError("Features above 1e150 are too large to measure distances between.")
    return points


def _distance_table(points: Tensor, known: np.ndarray) -> np.ndarray:
    """Squared distances between all points, given those between the first few."""
    old, total = len(known), len(points)
    if old == total:
        return known
    values = points.numpy()
    norms = np.einsum("ij,ij->i", values, values)
    scale = norms[old:, None] + norms
    fresh = scale - 2 * (points[old:] @ points.T).numpy()  # (new, total)

    # Video is full of near-duplicates, whose distance the product loses. Subtract those directly.
    close = fresh <= CANCELLATION * scale
    own = np.arange(total - old), np.arange(old, total)
    close[own], fresh[own] = False, 0
    for row in np.flatnonzero(close.any(1)):
        gaps = values[close[row]] - values[old + row]
        fresh[row, close[row]] = np.einsum("ij,ij->i", gaps, gaps)

    table = np.empty((total, total))
    table[:old, :old] = known
    table[old:], table[:old, old:] = fresh, fresh[:, :old].T

    # Exact duplicates must tie exactly, but a product may round two equal rows differently.
    originals = np.concatenate([np.arange(old), (fresh == 0).argmax(1)])
    if (originals != np.arange(total)).any():
        table = table.take(originals, 0).take(originals, 1)
    return table
