"""Detection that uses no future frame: the memory is refreshed as the video plays."""

from collections import deque
from collections.abc import Iterator

import torch

from dafa.boxes import Detections
from dafa.inference.long_range import LongRange
from dafa.inference.postprocess import to_detections
from dafa.inference.video import VideoRun, to_entries, to_keys
from dafa.memory.policies import new_memory
from dafa.memory.store import Memory
from dafa.models.head import Context
from dafa.models.proposals import Objects, Proposals

# Left alone, DAMM would keep the oddest objects of every past scene and have no room for this one.
LIFETIME = 250  # frames


def stream_live(run: VideoRun, lifetime: int = LIFETIME) -> Iterator[Detections]:
    """One frame's detections at a time, from that frame and earlier ones alone."""
    head, reading, video = run.head, run.reading, run.source.video
    each = head.size.per_reference(head.design)
    memory = new_memory(reading.policy, reading.capacity * each, (*run.seed, 1))
    recent: deque[Proposals] = deque(maxlen=reading.window)
    recall = LongRange(reading.window) if head.design.long_range else None
    for frame in range(video.length):
        current = run.source.play(frame, frame + 1).to(run.hardware.device)
        keys = window = None
        if head.design.global_stages:
            offered = (run.memory_source or run.source).play(frame, frame + 1)[:, :each]
            keys = _refresh(memory, offered, oldest=frame - lifetime).to(run.hardware.device)
        if head.design.local_stages:  # the window ends at this frame, where it is usually centred
            recent.append(current)
            steps = torch.arange(len(recent) - reading.window, len(recent)).clamp(min=0)
            window = Proposals.join(list(recent)).gather(steps[None], head.size.base)
        with torch.no_grad(), run.hardware.autocast():
            prediction = head(current, Context(keys, window, recall))
        yield to_detections(prediction, current, video.width, video.height)[0]


def _refresh(memory: Memory, offered: Proposals, oldest: int) -> Objects:
    """Forget what is too old, and offer one frame's proposals. Returns the memory as keys."""
    expired = memory.entries.frames < oldest
    if expired.any():
        memory.entries = memory.entries[~expired]
    memory.update(to_entries(offered))
    return to_keys(memory.entries)
