"""A video made from one still, by moving a camera over it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dafa.boxes import Detections
from dafa.data.dataset import Video

LEAST_VISIBLE = 0.25  # an object with less of its area in view is not labelled


@dataclass(frozen=True, eq=False)
class PannedFrames:
    image: np.ndarray
    windows: np.ndarray  # (T, 4) corners in the image

    def read(self, frames: Sequence[int]) -> Iterator[np.ndarray]:
        for x1, y1, x2, y2 in self.windows[list(frames)]:
            yield self.image[y1:y2, x1:x2].copy()


def pan(still: Video, length: int, view: float = 0.85) -> Video:
    """From the top left corner to the bottom right, seeing `view` of each side at a time."""
    whole = np.array([still.width, still.height])
    size = (view * whole).astype(int)
    origins = np.linspace((0, 0), whole - size, length).round().astype(int)
    areas = np.prod(still.truth.boxes[:, 2:] - still.truth.boxes[:, :2], axis=1)
    seen = []
    for frame, origin in enumerate(origins):
        boxes = (still.truth.boxes - np.tile(origin, 2)).clip(0, np.tile(size, 2))
        moved = still.truth.replace(boxes=boxes, frames=frame, tracks=np.arange(len(boxes)))
        seen.append(moved[np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) > LEAST_VISIBLE * areas])
    return replace(
        still,
        width=int(size[0]),
        height=int(size[1]),
        length=length,
        source=PannedFrames(still.frame(0), np.hstack([origins, origins + size])),
        truth=Detections.join(seen),
        labelled=np.arange(length),
    )
