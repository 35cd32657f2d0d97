"""The shape of the proposer. The defaults are the paper's."""

from dataclasses import dataclass

from dafa.errors import check_choice


@dataclass(frozen=True)
class Architecture:
    title: str
    weights: str  # its ImageNet weights on the Hugging Face hub
    blocks: tuple[int, ...]
    bottleneck: bool = True
    groups: int = 1
    group_width: int = 64


ARCHITECTURES = {
    "resnet18": Architecture("ResNet-18", "timm/resnet18.tv_in1k", (2, 2, 2, 2), False),
    "resnet34": Architecture("ResNet-34", "timm/resnet34.tv_in1k", (3, 4, 6, 3), False),
    "resnet50": Architecture("ResNet-50", "timm/resnet50.a1_in1k", (3, 4, 6, 3)),
    "resnet101": Architecture("ResNet-101", "timm/resnet101.tv_in1k", (3, 4, 23, 3)),
    "resnext50": Architecture(
        "ResNeXt-50", "timm/resnext50_32x4d.a1h_in1k", (3, 4, 6, 3), groups=32, group_width=4
    ),
    "resnext101": Architecture(
        "ResNeXt-101", "timm/resnext101_32x4d.gluon_in1k", (3, 4, 23, 3), groups=32, group_width=4
    ),
}


@dataclass(frozen=True)
class ProposerSettings:
    classes: int = 30
    backbone: str = "resnet101"
    conv5: bool = True  # False pools from C4
    trained_blocks: int = 0  # train only this many last blocks of C4; 0 trains all after stage 1
    short_side: int = 600
    long_side: int = 1000  # at most
    rpn_channels: int = 1024
    proposals: int = 300
    pool: int = 7
    dim: int = 1024

    def __post_init__(self) -> None:
        check_choice("backbone", self.backbone, ARCHITECTURES)

    @property
    def anchor_sizes(self) -> tuple[float, ...]:
        return tuple(size * self.short_side / 600 for size in (64, 128, 256, 512))

    @property
    def before_nms(self) -> int:
        return 20 * self.proposals  # 6,000 for the paper's 300

    def resized(self, width: int, height: int) -> tuple[int, int]:
        """The (width, height) at which an image enters the backbone."""
        scale = min(self.short_side / min(width, height), self.long_side / max(width, height))
        return max(round(width * scale), 1), max(round(height * scale), 1)
