"""Band attention in both forms, the ranking that it gives, and groups of three bands."""

import numpy as np
from torch import Tensor, nn

from dafa.errors import check_choice
from dafa.tracking.settings import ATTENTION_FORMS


class BandAttention(nn.Module):
    """Pixels (..., P, L) to band weights (..., L) that sum to 1."""

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.bands = bands
        self.losses: list[float] = []  # of its training


class AutoencoderAttention(BandAttention):
    """Every pixel's spectrum passes a bottleneck and votes: 16, 8, 4, 8, 16 for 16 bands."""

    def __init__(self, bands: int) -> None:
        super().__init__(bands)
        half, quarter = max(bands // 2, 4), max(bands // 4, 2)
        self.encoder = nn.Sequential(nn.Linear(bands, half), nn.ReLU(), nn.Linear(half, quarter))
        self.decoder = nn.Sequential(nn.Linear(quarter, half), nn.ReLU(), nn.Linear(half, bands))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.decoder(self.encoder(pixels)).softmax(-1).mean(-2)


class SqueezeExcitationAttention(BandAttention):
    """Squeeze each band to its mean z, then excite: sigmoid(W2 relu(W1 z))."""

    def __init__(self, bands: int) -> None:
        super().__init__(bands)
        quarter = max(bands // 4, 2)
        self.excite = nn.Sequential(nn.Linear(bands, quarter), nn.ReLU(), nn.Linear(quarter, bands))

    def forward(self, pixels: Tensor) -> Tensor:
        gates = self.excite(pixels.mean(-2)).sigmoid()
        return gates / gates.sum(-1, keepdim=True)


def make_attention(form: str, bands: int) -> BandAttention:
    check_choice("form of attention", form, ATTENTION_FORMS)
    return (AutoencoderAttention if form == "autoencoder" else SqueezeExcitationAttention)(bands)


def rank_bands(weights: np.ndarray) -> np.ndarray:
    """The bands, from the highest weight to the lowest. Equal weights keep their order."""
    return np.argsort(-weights, kind="stable")


def group_bands(order: np.ndarray) -> np.ndarray:
    """Consecutive triples (floor(L / 3), 3), without the remainder. Under three bands repeat."""
    return np.resize(order, (max(len(order) // 3, 1), 3))
