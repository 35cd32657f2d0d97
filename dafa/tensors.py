"""Named tensors as named arrays, and back."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from dafa.storage import Arrays


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


def to_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
