"""The part of a frame round the target, rescaled so that the target has a fixed size."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from dafa.tracking.sampling import centre_and_sides

GRID = 16  # a region's sides are multiples of this, so that few shapes occur
BRIGHTEST = 5.0  # in standard deviations: a hot pixel must not swamp the network


@dataclass(frozen=True, eq=False)
class BandScale:
    """Each band's mean and deviation in the first frame, so that units and gains do not matter."""

    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, frame: np.ndarray) -> Self:
        step = max(min(frame.shape[:2]) // 128, 1)
        pixels = _floats(frame[::step, ::step]).flatten(0, 1).double()
        mean, deviation = pixels.mean(0), pixels.std(0, correction=0)
        flat = deviation <= 1e-6 * mean.abs()
        return cls(mean.float(), deviation.masked_fill(flat, deviation.max().item() or 1).float())

    def __call__(self, pixels: Tensor) -> Tensor:
        return ((pixels - self.mean) / self.deviation).clamp(-BRIGHTEST, BRIGHTEST)


@dataclass(frozen=True, eq=False)
class Region:
    pixels: Tensor  # (h, w, L), standardised, and 0 outside the frame
    origin: np.ndarray  # (2,): its top left corner, in the frame
    zoom: np.ndarray  # (2,): its pixels for each of the frame's

    def locate(self, boxes: np.ndarray) -> np.ndarray:
        """Corners (..., 4) in the frame, to corners in the region."""
        return (boxes - np.tile(self.origin, 2)) * np.tile(self.zoom, 2)

    @property
    def bounds(self) -> np.ndarray:
        """Its corners in the frame."""
        height, width, _ = self.pixels.shape
        return np.concatenate([self.origin, self.origin + (width, height) / self.zoom])


def search_region(
    frame: np.ndarray, scale: BandScale, box: np.ndarray, margin: float, target_size: int
) -> Region:
    """`box` with `margin` target sizes on every side. A target's size is the root of its area."""
    centre, sides = centre_and_sides(box)
    size = np.sqrt(sides.prod())
    zoom = target_size / np.sqrt(sides * size)  # a thin target is shown less thin
    shape = np.ceil((sides + 2 * margin * size) * zoom / GRID).astype(int) * GRID
    return cut(frame, scale, centre, zoom, shape)


def cut(
    frame: np.ndarray, scale: BandScale, centre: np.ndarray, zoom: np.ndarray, shape: np.ndarray
) -> Region:
    """The region of `shape` (width, height) round `centre`, cut at whole pixels of the frame."""
    limits = np.array(frame.shape[1::-1])
    corner = centre - shape / zoom / 2
    low = np.floor(corner).clip(0, limits - 1).astype(int)
    high = np.ceil(corner + shape / zoom).clip(low + 1, limits).astype(int)
    resized = np.maximum(np.round((high - low) * zoom), 1).astype(int)
    zoom = resized / (high - low)
    before = np.round((low - corner) * zoom).clip(1 - resized, shape - 1).astype(int)
    after = shape - resized - before

    seen = _floats(frame[low[1] : high[1], low[0] : high[0]]).permute(2, 0, 1)[None]
    seen = interpolate(
        seen, resized[::-1].tolist(), mode="bilinear", antialias=min(zoom.tolist()) < 1
    )
    pixels = pad(scale(seen[0].permute(1, 2, 0)), (0, 0, before[0], after[0], before[1], after[1]))
    return Region(pixels, low - before / zoom, zoom)


def disturbed(region: Region, box: np.ndarray, degrees: float, blur: float) -> Region:
    """The region turned round the centre of `box`, and blurred by `blur` of its own pixels."""
    centre, _ = centre_and_sides(region.locate(box))
    turn = cv2.getRotationMatrix2D((0, 0), degrees, 1)
    turn[:, :2] *= region.zoom[:, None] / region.zoom  # its pixels need not be square
    turn[:, 2] = (np.eye(2) - turn[:, :2]) @ (centre - 0.5)
    planes = region.pixels.permute(2, 0, 1).contiguous().numpy()
    turned = [cv2.warpAffine(plane, turn, plane.shape[::-1]) for plane in planes]
    if blur:
        turned = [cv2.GaussianBlur(plane, (0, 0), blur) for plane in turned]
    return replace(region, pixels=torch.from_numpy(np.stack(turned, -1)))


def _floats(pixels: np.ndarray) -> Tensor:
    return torch.from_numpy(pixels.astype(np.float32, order="C")).nan_to_num_(0, 0, 0)
