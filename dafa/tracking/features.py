"""Features of boxes: one pass of an ImageNet network over a region, then ROIAlign."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from dafa.experiments.pretrained import load_weights
from dafa.hardware import DTYPES, Hardware
from dafa.models.backbone import Backbone
from dafa.models.roi_align import roi_align
from dafa.models.settings import ProposerSettings
from dafa.tracking.regions import Region
from dafa.training.loop import seeded

BINS = 3
STRIDE = 8
LAYERS = 7  # the stem's three, and two blocks in each of two stages


@lru_cache(maxsize=1)
def early_layers(weights: str, device: str) -> nn.Module:
    """ResNet-18 to the end of its second stage, frozen."""
    shape = ProposerSettings(backbone="resnet18", conv5=False)
    with seeded(0):
        backbone = Backbone(shape, load_weights(shape.backbone, weights))
    return backbone.to_c4[:LAYERS].requires_grad_(False).to(device)


@dataclass(frozen=True, eq=False)
class FeatureMaps:
    region: Region
    maps: Tensor  # (G, C, h, w)
    dtype: torch.dtype

    def pool(self, boxes: np.ndarray) -> Tensor:
        """Corners in the frame, (N, 4) for all groups or (G, N, 4), to features (G, N, 9, C)."""
        # A cell is centred on the first of its eight pixels.
        cells = torch.from_numpy((self.region.locate(boxes) - 0.5) / STRIDE + 0.5).to(self.maps)
        pooled = roi_align(self.maps, cells.expand(len(self.maps), -1, -1), BINS)
        return pooled.flatten(2, 3).to(self.dtype)


class Extractor:
    def __init__(self, weights: str, hardware: Hardware) -> None:
        self.network, self.hardware = early_layers(weights, hardware.device), hardware

    def __call__(self, region: Region, groups: np.ndarray) -> FeatureMaps:
        """Every group's three-channel image passes the network in one batch."""
        images = region.pixels.to(self.hardware.device).permute(2, 0, 1)[torch.from_numpy(groups)]
        with self.hardware.autocast():
            maps = self.network(images.contiguous(memory_format=torch.channels_last)).float()
        maps = maps * (maps.square().mean(1, keepdim=True) + 1e-4).rsqrt()
        return FeatureMaps(region, maps, DTYPES[self.hardware.precision])
