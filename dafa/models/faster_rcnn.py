"""The paper's proposer: Faster R-CNN, up to one feature vector for each proposal."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from dafa.models.backbone import STRIDE, Backbone
from dafa.models.layers import Linear
from dafa.models.predictor import Predictor
from dafa.models.proposals import Proposals
from dafa.models.roi_align import roi_align
from dafa.models.rpn import AnchorScores, RegionProposalNetwork
from dafa.models.settings import ProposerSettings


class FasterRCNN(nn.Module):
    """Works in two steps: `backbone` turns images into maps, and `propose` maps into proposals."""

    def __init__(
        self, settings: ProposerSettings, pretrained: Mapping[str, Tensor] | None = None
    ) -> None:
        super().__init__()
        self.settings = settings
        self.backbone = Backbone(settings, pretrained)
        self.rpn = RegionProposalNetwork(self.backbone.c4_channels, settings)
        self.embed = Linear(self.backbone.channels * settings.pool**2, settings.dim)
        self.predictor = Predictor(settings.dim, settings.classes)

    def propose(
        self,
        maps: Tensor,
        sizes: Tensor,
        frames: Tensor,
        count: int,
        extra: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Proposals, AnchorScores]:
        """`count` proposals for each of the maps (B, C, H, W), in the pixels of their images.

        Training adds the true boxes through `extra`: boxes (B, T, 4), and which are real.
        """
        scored = self.rpn(maps, sizes)
        boxes, objectness, valid = self.rpn.best(scored, sizes, count)
        if extra is not None:
            boxes, valid = torch.cat([boxes, extra[0]], 1), torch.cat([valid, extra[1]], 1)
            objectness = torch.cat([objectness, extra[1].float()], 1)

        pooled = roi_align(self.backbone.conv5(maps), boxes / STRIDE, self.settings.pool)
        features = self.embed(pooled.flatten(2)).relu().float()  # what the memory stores
        with torch.no_grad():
            confidence, labels = self.predictor(features).logits.softmax(-1)[..., :-1].max(-1)
        frames = frames[:, None].expand_as(valid)
        return Proposals(features, boxes, frames, valid, objectness, labels, confidence), scored
