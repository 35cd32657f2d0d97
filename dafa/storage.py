"""Named arrays on disk, as safetensors files that are either whole or absent."""

from collections.abc import Mapping
from pathlib import Path
from uuid import uuid4

import numpy as np
from safetensors.numpy import load_file, save_file

Arrays = dict[str, np.ndarray]
FORMAT_VERSION = "1"


def save(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.stem}.{uuid4().hex}.partial")
    try:
        # safetensors writes an array's raw memory, whatever its strides.
        packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        save_file(packed, draft, metadata={"dafa_format": FORMAT_VERSION})
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: Path) -> Arrays:
    return load_file(path)


def nested(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def part(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The inverse of `nested`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}
