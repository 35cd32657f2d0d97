"""Convolutions and linear layers through oneDNN, which comes with PyTorch on x86."""

from copy import copy
from functools import cached_property

import torch
from torch import Tensor, nn

from dafa.detector import FrozenNormConv
from dafa.fast import winograd

_INSTRUCTIONS = torch.backends.cpu.get_cpu_capability()
ONEDNN_CONVOLUTIONS = torch.backends.mkldnn.is_available() and _INSTRUCTIONS in ("AVX2", "AVX512")
# With only AVX2, its products are no faster than PyTorch's own, and on some CPUs slower.
ONEDNN_PRODUCTS = ONEDNN_CONVOLUTIONS and _INSTRUCTIONS == "AVX512"
# Wide convolutions are quicker as matrix products. With AVX-512, PyTorch's are too slow on AMD.
BY_PRODUCTS = _INSTRUCTIONS == "AVX2"
FEWEST_FOR_PRODUCTS = 256  # channels, and cells of a map: below it, rearranging costs what it saves


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Takes oneDNN's product where no gradient is needed: PyTorch's own is half as fast on AMD."""
    suited = ONEDNN_PRODUCTS and rows.is_cpu and rows.dtype == torch.float32 and rows.numel()
    recorded = torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_compiling()
    if recorded or not suited or torch.is_autocast_enabled("cpu"):
        return nn.functional.linear(rows, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def _onednn_convolves(dtype: torch.dtype) -> bool:
    if ONEDNN_CONVOLUTIONS and dtype == torch.bfloat16:
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return ONEDNN_CONVOLUTIONS and dtype == torch.float32


def _suits_products(conv: nn.Conv2d) -> bool:
    """A wide 1 x 1 or 3 x 3 convolution that keeps the size of its maps."""
    wide = conv.in_channels >= FEWEST_FOR_PRODUCTS and conv.groups == 1
    pointwise = conv.kernel_size == (1, 1) and conv.padding == (0, 0)
    tiled = conv.kernel_size == (3, 3) and len({*conv.padding, *conv.dilation}) == 1
    return wide and conv.stride == (1, 1) and (pointwise or tiled)


class FixedConv(nn.Module):
    """A trained convolution, whose weights are folded, cast and laid out once."""

    def __init__(self, conv: nn.Conv2d, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.bias = weight.detach().to(dtype), bias.detach().to(dtype)
        self.shape = conv.padding, conv.stride, conv.dilation, conv.groups
        self._onednn = weight.is_cpu and _onednn_convolves(dtype)
        self._laid_out: tuple[torch.Size, Tensor] | None = None  # it depends on the maps' size
        on_cpu = weight.is_cpu and dtype == torch.float32
        self._by_products = BY_PRODUCTS and on_cpu and _suits_products(conv)

    @cached_property
    def _transformed(self) -> Tensor:
        return winograd.transform_kernel(self.weight)

    def forward(self, maps: Tensor) -> Tensor:
        maps, (padding, stride, dilation, groups) = maps.to(self.bias.dtype), self.shape
        if self._by_products and maps.shape[2:].numel() >= FEWEST_FOR_PRODUCTS:
            if padding == (0, 0):
                return linear(maps.movedim(1, -1), self.weight.flatten(1), self.bias).movedim(-1, 1)
            return winograd.convolve(maps, self._transformed, self.bias, int(dilation[0]))
        if not self._onednn:
            return torch.conv2d(maps, self.weight, self.bias, stride, padding, dilation, groups)
        onednn = torch.ops.mkldnn  # the operators that torch.compile emits; they need no compiler
        if self._laid_out is None or self._laid_out[0] != maps.shape:
            weight = onednn._reorder_convolution_weight(self.weight, *self.shape, maps.shape)
            self._laid_out = maps.shape, weight
        weight = self._laid_out[1]
        return onednn._convolution_pointwise(maps, weight, self.bias, *self.shape, "none", [], "")


def for_inference[Model: nn.Module](model: Model, dtype: torch.dtype) -> Model:
    """A copy of a trained model that only runs, to be called under autocast to the same `dtype`.

    It shares what weights it can with the model, and does not follow later training.
    """
    if isinstance(model, FrozenNormConv):
        return FixedConv(model.conv, model.weight, model.shift, dtype)  # type: ignore[return-value]
    if isinstance(model, nn.Conv2d) and model.bias is not None:
        return FixedConv(model, model.weight, model.bias, dtype)  # type: ignore[return-value]
    twin = copy(model)
    twin._modules = {name: for_inference(child, dtype) for name, child in model._modules.items()}  # type: ignore[type-var]
    if isinstance(model, Linear):  # those of PyTorch's own class keep scores in fp32
        twin._parameters = {
            name: None if value is None else nn.Parameter(value.detach().to(dtype), False)
            for name, value in model._parameters.items()
        }
    return twin
