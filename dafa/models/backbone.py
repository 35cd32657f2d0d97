"""A ResNet or ResNeXt at stride 16, with frozen batch norm."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

from dafa.errors import UserError
from dafa.models.layers import FrozenNormConv
from dafa.models.settings import ARCHITECTURES, ProposerSettings

STRIDE = 16
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_DEVIATION = (58.395, 57.12, 57.375)


class Backbone(nn.Module):
    """`forward` gives C4, which the RPN reads; `conv5` then gives the map that ROIs pool."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, settings: ProposerSettings, pretrained: Mapping[str, Tensor] | None = None
    ) -> None:
        super().__init__()
        net = resnet(settings.backbone, pretrained)
        dilate(net.layer4)
        _freeze_norms(net)

        stem = [net.conv1, net.relu, net.maxpool]
        self.to_c4 = nn.Sequential(*stem, *net.layer1, *net.layer2, *net.layer3)
        self.conv5 = net.layer4 if settings.conv5 else nn.Identity()
        self.c4_channels = net.fc.in_features // 2
        self.channels = self.c4_channels * (2 if settings.conv5 else 1)

        frozen = len(stem) + len(net.layer1)
        if settings.trained_blocks:
            frozen = len(self.to_c4) - settings.trained_blocks
        self.to_c4[:frozen].requires_grad_(False)
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN), persistent=False)
        self.register_buffer("deviation", torch.tensor(IMAGENET_DEVIATION), persistent=False)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        """uint8 RGB images (B, H, W, 3) to maps (B, C, H / 16, W / 16)."""
        return self.to_c4(((images - self.mean) / self.deviation).permute(0, 3, 1, 2))


def resnet(name: str, pretrained: Mapping[str, Tensor] | None = None) -> ResNet:
    shape = ARCHITECTURES[name]
    block = Bottleneck if shape.bottleneck else BasicBlock
    net = ResNet(block, shape.blocks, groups=shape.groups, width_per_group=shape.group_width)
    if pretrained is None:
        # Untrained batch norm does not normalise, so damp each residual or the maps explode.
        for module in net.modules():
            if isinstance(module, block):
                nn.init.constant_((module.bn3 if shape.bottleneck else module.bn2).weight, 0.2)
        return net
    try:
        net.load_state_dict(pretrained)
    except RuntimeError as error:
        raise UserError(f"These are not the ImageNet weights of a {name}.") from error
    return net


def dilate(stage: nn.Module) -> None:
    for conv in stage.modules():
        if isinstance(conv, nn.Conv2d):
            conv.stride = (1, 1)
            if conv.kernel_size == (3, 3):
                conv.dilation = conv.padding = (2, 2)


def _freeze_norms(module: nn.Module) -> None:
    children = list(module.named_children())
    for (conv_name, conv), (norm_name, norm) in pairwise(children):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            setattr(module, conv_name, FrozenNormConv(conv, norm))
            setattr(module, norm_name, nn.Identity())
    for _, child in children:
        _freeze_norms(child)
