"""The geometry term of the local stages, as in relation networks."""

import torch
from torch import Tensor, nn

from dafa.models.box_coding import centres_and_sides

WAVES = 8


class GeometryBias(nn.Module):
    """Raises or lowers each attention score by where the key's box lies from the query's."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, heads: int) -> None:
        super().__init__()
        frequencies = 100 / 1000 ** (torch.arange(WAVES) / WAVES)
        phases = torch.tensor([0, torch.pi / 2])  # a sine, and a cosine
        self.register_buffer("frequencies", frequencies.repeat(2), persistent=False)
        self.register_buffer("phases", phases.repeat_interleave(WAVES), persistent=False)
        self.w_g = nn.Linear(2 * 4 * WAVES, heads)
        # Start where every pair passes the ReLU, as a pair that is cut off gets no gradient.
        nn.init.normal_(self.w_g.weight, std=0.01)
        nn.init.constant_(self.w_g.bias, 0.25)

    def forward(self, query_boxes: Tensor, key_boxes: Tensor) -> Tensor:
        """Boxes (B, Q, 4) and (B, K, 4) to a bias (B, heads, Q, K)."""
        query_centre, query_sides = centres_and_sides(query_boxes[:, :, None])
        key_centre, key_sides = centres_and_sides(key_boxes[:, None])
        distance = (query_centre - key_centre).abs() / query_sides + 1e-3
        ratios = torch.cat([distance, query_sides / key_sides], -1).log()  # (B, Q, K, 4)
        waves = torch.addcmul(self.phases, ratios[..., None], self.frequencies).sin_()
        gate = self.w_g(waves.flatten(-2)).float().relu()
        return (gate + 1e-6).log().permute(0, 3, 1, 2)
