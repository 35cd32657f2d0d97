"""What MDNet, VITAL and BAE-Net share: drawing boxes, and the features of a box.

Features come from one pass of an ImageNet network over a region, and then ROIAlign.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad, rms_norm

from dafa.boxes import box_at, centre_and_sides, overlap
from dafa.detector import Backbone, ProposerSettings, decode, encode
from dafa.experiments.pretrained import load_weights
from dafa.fast.layers import for_inference
from dafa.fast.roi_align import roi_align
from dafa.hardware import DTYPES, Hardware
from dafa.train import seeded


def candidates(
    box: np.ndarray, count: int, shift: float, scale_step: float, rng: Generator
) -> np.ndarray:
    """Gaussian boxes: at most `shift` target sizes away, and `scale_step` larger or smaller."""
    centre, sides = centre_and_sides(box)
    steps = rng.normal(0, 0.5, (count, 3)).clip(-1, 1)
    moved = centre + shift * np.sqrt(sides.prod()) * steps[:, :2]
    return box_at(moved, sides * scale_step ** steps[:, 2:])


def sweep(box: np.ndarray, count: int, shift: float, rng: Generator) -> np.ndarray:
    """Boxes of the target's size, spread evenly up to `shift` target sizes away."""
    centre, sides = centre_and_sides(box)
    return box_at(centre + shift * np.sqrt(sides.prod()) * rng.uniform(-1, 1, (count, 2)), sides)


def positives(box: np.ndarray, count: int, rng: Generator, least: float = 0.7) -> np.ndarray:
    """Boxes whose IoU with the target is at least `least`."""
    centre, sides = centre_and_sides(box)
    steps = rng.normal(0, (1 - least) / 4, (4 * count + 16, 5))
    boxes = box_at(centre + sides * steps[:, :2], sides * np.exp(steps[:, 2:3] + steps[:, 3:] / 2))
    return np.resize(boxes[overlap(boxes, box) >= least], (count, 4))


def negatives(
    box: np.ndarray, bounds: np.ndarray, count: int, rng: Generator, most: float = 0.3
) -> np.ndarray:
    """Boxes all over `bounds` whose IoU with the target is at most `most`."""
    centre, sides = centre_and_sides(box)
    drawn = 4 * count + 64
    middle, extent = centre_and_sides(bounds)
    centres = middle + (extent - sides) * rng.uniform(-0.5, 0.5, (drawn, 2))
    boxes = box_at(centres, sides * 1.3 ** rng.uniform(-1, 1, (drawn, 1)))
    # A third lie on the target at the wrong size, or it would shrink to its most telling part.
    near = centre + sides * rng.normal(0, 0.2, (drawn, 2))
    boxes[::3] = box_at(near, sides * 2 ** rng.uniform(-1, 1, (drawn, 1)))[::3]
    return np.resize(boxes[overlap(boxes, box) <= most], (count, 4))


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


BINS = 3
CHANNELS = 128
CONTEXT = 1.15  # a box is pooled with a rim, which shows where the target ends
STRIDE = 8
LAYERS = 7  # the stem's three, and two blocks in each of two stages


@lru_cache(maxsize=1)
def early_layers(weights: str, hardware: Hardware) -> nn.Module:
    """ResNet-18 to the end of its second stage, frozen."""
    shape = ProposerSettings(backbone="resnet18", conv5=False)
    with seeded(0):
        backbone = Backbone(shape, load_weights(shape.backbone, weights))
    layers = backbone.to_c4[:LAYERS].to(hardware.device)
    return for_inference(layers, DTYPES[hardware.precision])


def with_context(boxes: np.ndarray) -> np.ndarray:
    centre, sides = centre_and_sides(boxes)
    return box_at(centre, CONTEXT * sides)


@dataclass(frozen=True, eq=False)
class FeatureMaps:
    region: Region
    maps: Tensor  # (G, C, h, w)
    dtype: torch.dtype

    def pool(self, boxes: np.ndarray) -> Tensor:
        """Corners in the frame, (N, 4) for all groups or (G, N, 4), to features (G, N, 9, C)."""
        pixels = self.region.locate(with_context(boxes))
        # A cell is centred on the first of its pixels.
        cells = torch.from_numpy((pixels - 0.5) / STRIDE + 0.5).to(self.maps)
        cells = cells.expand(len(self.maps), -1, -1)
        return roi_align(self.maps, cells, BINS).flatten(2, 3).to(self.dtype)


class Extractor:
    """Its first call fixes each channel's mean and spread, which all later maps lose."""

    def __init__(self, weights: str, hardware: Hardware) -> None:
        self.network, self.hardware = early_layers(weights, hardware), hardware
        self.dtype = DTYPES[hardware.precision]
        self.statistics: tuple[Tensor, Tensor] | None = None

    def __call__(self, region: Region, groups: np.ndarray) -> FeatureMaps:
        """Every group's three-channel image passes the network in one batch."""
        return FeatureMaps(region, self.maps(self.images(region, groups)), self.dtype)

    def images(self, region: Region, groups: np.ndarray) -> Tensor:
        return region.pixels.to(self.hardware.device).permute(2, 0, 1)[torch.from_numpy(groups)]

    @torch.no_grad()
    def maps(self, images: Tensor) -> Tensor:
        """Images (B, 3, H, W) to maps (B, C, H / 8, W / 8)."""
        with self.hardware.autocast():
            maps = self.network(images.contiguous(memory_format=torch.channels_last))
        cells = rms_norm(maps.permute(0, 2, 3, 1).float(), (CHANNELS,), eps=1e-4)
        if self.statistics is None:
            spread, mean = torch.std_mean(cells.flatten(0, 2), 0, correction=0)
            # A channel that is quiet in the first frame must not be amplified without limit.
            self.statistics = mean, spread + 0.3 * spread.mean() + 1e-3
        mean, spread = self.statistics
        return cells.sub_(mean).div_(spread).permute(0, 3, 1, 2)


ALPHA = 1000.0


@dataclass(frozen=True, eq=False)
class Ridge:
    weights: Tensor  # (..., D, K)
    bias: Tensor  # (..., 1, K)

    @classmethod
    def fit(cls, inputs: Tensor, targets: Tensor, alpha: float) -> Self:
        """Inputs (..., N, D) and targets (..., N, K), solved as N equations or D, if fewer."""
        centre, level = inputs.mean(-2, keepdim=True), targets.mean(-2, keepdim=True)
        centred, wanted = inputs - centre, targets - level
        ridge = alpha * torch.eye(min(inputs.shape[-2:]), device=inputs.device)
        if inputs.shape[-2] < inputs.shape[-1]:
            weights = centred.mT @ torch.linalg.solve(centred @ centred.mT + ridge, wanted)
        else:
            weights = torch.linalg.solve(centred.mT @ centred + ridge, centred.mT @ wanted)
        return cls(weights, level - centre @ weights)

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weights + self.bias


def fit_box_regression(features: Tensor, boxes: np.ndarray, target: np.ndarray) -> Ridge:
    """Learn the offsets from boxes (G, N, 4), with features (G, N, 9, C), to the target."""
    offsets = encode(torch.from_numpy(target), torch.from_numpy(boxes)).flatten(0, 1)
    inputs = features.flatten(0, 1).flatten(1).float()
    return Ridge.fit(inputs, offsets.to(inputs), ALPHA)


def refine(regression: Ridge, features: Tensor, boxes: np.ndarray) -> np.ndarray:
    """Boxes (G, N, 4), moved by the offsets that their features (G, N, 9, C) suggest."""
    offsets = regression(features.flatten(-2).float()).cpu().double()
    return decode(offsets, torch.from_numpy(boxes)).numpy()
