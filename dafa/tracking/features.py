"""Features of boxes: one pass of an ImageNet network over a region, then ROIAlign."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from dafa.experiments.pretrained import load_weights
from dafa.hardware import DTYPES, Hardware
from dafa.models.backbone import Backbone
from dafa.models.layers import for_inference
from dafa.models.roi_align import roi_align
from dafa.models.settings import ProposerSettings
from dafa.tracking.regions import Region
from dafa.tracking.sampling import box_at, centre_and_sides
from dafa.training.loop import seeded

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
