"""The geometry term of the local stages, as in relation networks."""

import torch
from torch import Tensor, nn

from dafa.models.box_coding import centres_and_sides

WAVES = 8


class GeometryBias(nn.Module):
    """Raises or lowers each attention score by where the key's box lies from the query's."""

    frequencies: Tensor

    def __init__(self, heads: int) -> None:
        super().__init__()
        frequencies = 100 / 1000 ** (torch.arange(WAVES) / WAVES)
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.w_g = nn.Linear(2 * 4 * WAVES, heads)
        # Start where every pair passes the ReLU, as a pair that is cut off gets no gradient.
        nn.init.normal_(self.w_g.weight, std=0.01)
        nn.init.constant_(self.w_g.bias, 0.25)

    def forward(self, query_boxes: Tensor, key_boxes: Tensor) -> Tensor:
        """Boxes (B, Q, 4) and (B, K, 4) to a bias (B, heads, Q, K)."""
        query_centre, query_sides = (part.mT for part in centres_and_sides(query_boxes))
        key_centre, key_sides = (part.mT.contiguous() for part in centres_and_sides(key_boxes))
        apart = (
            query_centre.contiguous()[..., None] - key_centre[..., None, :]
        ).abs()  # (B, 2, Q, K)
        waves = self._waves(apart / query_sides[..., None] + 1e-3)
        of_distance, of_size = self.w_g.weight.chunk(2, 1)
        with torch.autocast(waves.device.type, enabled=False):  # the ReLU cuts off sharply
            gate = self._size_term(of_size, query_sides, key_sides).view(
                len(waves), len(of_size), -1
            )
            gate.baddbmm_(of_distance.expand(len(waves), -1, -1), waves)
        return (gate.relu_() + 1e-6).log_().unflatten(2, apart.shape[2:])

    @torch.no_grad()
    def _waves(self, ratios: Tensor) -> Tensor:
        """The sines and cosines (B, 32, N) of the logs of ratios (B, 2, ...), in x and in y."""
        angles = ratios.log().flatten(2)[:, :, None] * self.frequencies[:, None]
        waves = angles.new_empty(len(angles), 2, 2, *angles.shape[2:])
        for axis in range(2):
            torch.sin(angles[:, axis], out=waves[:, axis, 0])
            torch.cos(angles[:, axis], out=waves[:, axis, 1])
        return waves.flatten(1, 3)

    def _size_term(self, weight: Tensor, query_sides: Tensor, key_sides: Tensor) -> Tensor:
        """The bias, plus `weight` times the waves of query's side / key's side: (B, heads * Q, K).

        The sine of a difference is a sum of products, so no pair needs sines of its own.
        """
        queries = self._waves(query_sides).mT[:, None]  # (B, 1, Q, 32)
        sine, cosine = queries.unflatten(-1, (2, 2, WAVES)).unbind(-2)
        of_sine, of_cosine = weight[:, None].unflatten(-1, (2, 2, WAVES)).unbind(-2)
        turned = [of_cosine * sine - of_sine * cosine, of_sine * sine + of_cosine * cosine]
        mixed = torch.stack(turned, -2).flatten(-3).flatten(1, 2)  # (B, heads * Q, 32)
        bias = self.w_g.bias.repeat_interleave(query_sides.shape[2])[:, None]
        return torch.baddbmm(bias, mixed, self._waves(key_sides))
