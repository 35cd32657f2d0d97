"""What a head reads in training: a few frames stand in for the memory and the window."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dafa.memory.diverse import damm
from dafa.models.head import Context, Head
from dafa.models.proposals import Objects, Proposals

LOCAL_REFERENCES = 2


@dataclass(frozen=True, eq=False)
class References:
    """For B current frames, the rows of some proposals that each may read."""

    scattered: Tensor  # (B, N_ref): frames from anywhere in the video
    window: Tensor  # (B, 3): the frame itself and two neighbours
    earlier: Tensor  # (B, 3): another window, which plays the long-range memory


def training_context(head: Head, pool: Proposals, references: References) -> Context:
    design, size = head.design, head.size
    memory = None
    if design.global_stages:
        writable = pool
        if design.training_confidence:
            writable = replace(
                pool, valid=pool.valid & (pool.confidence >= design.training_confidence)
            )
        memory = writable.gather(references.scattered, size.per_reference(design))
        if design.training_share < 1:
            memory = keep_diverse(memory, design.training_share)
    if not design.local_stages:
        return Context(memory)
    window = pool.gather(references.window, size.base)
    if not design.long_range:
        return Context(memory, window)

    remembered: list[Objects] = []

    def remember(stage: int, keys: Objects) -> Objects:
        remembered.append(keys)
        return keys

    earlier = pool.gather(references.earlier, size.base)
    with torch.no_grad():
        head.enhance(earlier[:, :1], Context(memory, earlier, remember))
    past = [keys.map(Tensor.detach) for keys in remembered]
    return Context(memory, window, lambda stage, keys: Objects.join([keys, past[stage]], dim=1))


def keep_diverse(candidates: Objects, share: float) -> Objects:
    """DAMM on each set. Gradients still reach the features that it keeps."""
    count = max(int(candidates.valid.shape[1] * share), 1)
    # Padding becomes a copy of the first row, so that DAMM comes to it last.
    features = candidates.features.where(candidates.valid[..., None], candidates.features[:, :1])
    # NaN is left for the loss to show, as the loop's message says what to do about it.
    picks = torch.stack([damm(rows, count) for rows in features.detach().nan_to_num().cpu()])
    return candidates[torch.arange(len(picks))[:, None], picks]
