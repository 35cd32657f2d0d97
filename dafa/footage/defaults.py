"""Defaults that the command line can show without importing PyTorch."""

DEFAULT_MODEL = "facebook/detr-resnet-50"
DEFAULT_THRESHOLD = 0.25
