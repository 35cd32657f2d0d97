"""The policies that DAMM is compared with. Each returns the rows of `candidates` to keep."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from dafa.errors import check_choice
from dafa.memory.diverse import DiverseMemory, diverse
from dafa.memory.store import Entries, Memory, Policy
from dafa.memory.thresholds import WRITE_CONFIDENCE


def fifo(candidates: Entries, capacity: int, rng: np.random.Generator) -> np.ndarray:
    """Keep the newest."""
    return np.arange(max(len(candidates) - capacity, 0), len(candidates))


def random(candidates: Entries, capacity: int, rng: np.random.Generator) -> np.ndarray:
    """Evict at random, as MAMBA's bank does."""
    return np.sort(rng.permutation(len(candidates))[:capacity])


def score_guided(candidates: Entries, capacity: int, rng: np.random.Generator) -> Tensor:
    """Keep the highest objectness."""
    return candidates.scores.argsort(descending=True, stable=True)[:capacity]


def object_guided(candidates: Entries, capacity: int, rng: np.random.Generator) -> np.ndarray:
    """After OGEMN: write confident objects only, and erase the weakest of the commonest class."""
    confidence = candidates.confidence.cpu().numpy()
    rows = np.argsort(-candidates.scores.cpu().numpy() * confidence, kind="stable")
    rows = rows[confidence[rows] >= WRITE_CONFIDENCE]
    labels = candidates.labels.cpu().numpy()[rows]
    rank_in_class = np.tril(labels[:, None] == labels).sum(1)
    return rows[np.argsort(rank_in_class, kind="stable")[:capacity]]


POLICIES: dict[str, Policy] = {
    "damm": diverse,
    "fifo": fifo,
    "random": random,
    "score": score_guided,
    "object": object_guided,
}


def new_memory(policy: str | Policy, capacity: int, seed: int | Sequence[int] = 0) -> Memory:
    """An empty memory, run by a named policy or by a function of your own."""
    if isinstance(policy, str):
        check_choice("policy", policy, POLICIES)
        policy = POLICIES[policy]
    return DiverseMemory(capacity) if policy is diverse else Memory(capacity, policy, seed)
