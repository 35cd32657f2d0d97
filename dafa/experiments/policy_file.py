"""A memory policy of your own, saved in a file."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from dafa.errors import UserError


@dataclass(frozen=True)
class PolicyFile:
    """Calls the file's `policy(candidates, capacity, rng)`. Other processes can be given it."""

    path: Path

    def load(self) -> Callable[..., Any]:
        return _load(self.path, self.path.stat().st_mtime_ns)

    def __call__(self, *arguments: Any) -> Any:
        return self.load()(*arguments)

    def __str__(self) -> str:
        return self.path.name


@lru_cache(maxsize=8)
def _load(path: Path, modified: int) -> Callable[..., Any]:
    try:
        policy = runpy.run_path(str(path)).get("policy")
    except Exception as error:  # the user's own code, which may fail in any way
        raise UserError(f"{path} does not run: {type(error).__name__}: {error}") from error
    if not callable(policy):
        raise UserError(f"{path} must define a function policy(candidates, capacity, rng).")
    return policy
