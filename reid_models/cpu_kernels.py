"""Faster ways to the same results on a CPU, put in place of PyTorch's from outside the models."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

type Replacements = dict[Callable[..., Any], Callable[..., Any]]
type Pair = tuple[int, int]

MOST_PIXELS = 16  # in an output map that is made as one matrix product
FEWEST_CHANNELS = 128  # likewise; with fewer, gathering the patches costs more than it saves
MOST_SCORES = 2**27  # that attention may hold at once


@contextmanager
def cpu_kernels(device: torch.device) -> Iterator[None]:
    maxima: Replacements = {Tensor.max: _maximum, F.max_pool2d: _max_pool}
    products: Replacements = {F.conv2d: _convolution, F.scaled_dot_product_attention: _attention}
    if device.type != "cpu":
        yield
    elif _onednn_multiplies_exactly():
        with _products_by_onednn(), _Replacing(maxima | products):
            yield
    else:
        with _Replacing(maxima):
            yield


@cache
def _onednn_multiplies_exactly() -> bool:
    """It takes float32 products where there are bf16 instructions, and rounds them only for AMX."""
    has = torch.cpu.get_capabilities().get
    if (
        not has("avx512_bf16")
        or has("amx_bf16")
        or not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    ):
        return False
    too_fine_for_bf16 = torch.full((256, 256), 1 + 2**-12)
    with _products_by_onednn(), torch.autocast("cpu", enabled=False):
        return torch.equal(too_fine_for_bf16 @ torch.eye(256), too_fine_for_bf16)


@contextmanager
def _products_by_onednn() -> Iterator[None]:
    """MKL multiplies at half speed on AMD. Permission to round is the only way past it."""
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


class _Replacing(TorchFunctionMode):
    """A replacement returns None for a call that it leaves to PyTorch."""

    def __init__(self, replacements: Replacements) -> None:
        super().__init__()
        self.replacements = replacements

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, replacement = kwargs or {}, self.replacements.get(func)
        result = replacement(*args, **kwargs) if replacement else None
        return func(*args, **kwargs) if result is None else result


def _convolution(maps: Tensor, weight: Tensor, *settings: Any, **named: Any) -> Tensor | None:
    """oneDNN convolves row by row, at half its speed when a row has only a few pixels."""
    if len(settings) != 5 or maps.ndim != 4:  # not as nn.Conv2d calls it
        return None
    bias, stride, padding, dilation, groups = settings
    is_usual = groups == 1 and dilation == (1, 1) and type(stride) is type(padding) is tuple
    if not is_usual or weight.shape[1] < FEWEST_CHANNELS:
        return None
    if maps.shape[2:].numel() > MOST_PIXELS * stride[0] * stride[1]:
        return None
    patches = _patches(maps.movedim(1, -1), weight.shape[2:], stride, padding)
    return F.linear(patches, weight.movedim(1, -1).flatten(1), bias).movedim(-1, 1)


def _patches(maps: Tensor, kernel: torch.Size, stride: Pair, padding: Pair) -> Tensor:
    """(N, H, W, C) -> (N, h, w, taps * C)."""
    if any(padding):
        maps = F.pad(maps, (0, 0, padding[1], padding[1], padding[0], padding[0]))
    if kernel == (1, 1):
        return maps[:, :: stride[0], :: stride[1]].contiguous()
    places = torch.arange(maps.shape[1:3].numel()).view(maps.shape[1:3])
    places = places.unfold(0, kernel[0], stride[0]).unfold(1, kernel[1], stride[1])
    taps = maps.flatten(1, 2).index_select(1, places.flatten())
    return taps.view(len(maps), *places.shape[:2], -1)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, *settings: Any, **named: Any
) -> Tensor | None:
    """The fused kernel takes two to ten times as long as the formula."""
    if settings or any(isinstance(each, Tensor) or each for each in named.values()):
        return None
    if query.shape[:-1].numel() * key.shape[-2] > MOST_SCORES:
        return None
    return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(dim=-1) @ value


def _maximum(x: Tensor, *settings: Any, **named: Any) -> tuple[Tensor, Tensor] | None:
    """`max(dim=1)` takes one number at a time, where pooling takes a vector of them."""
    if settings or named != {"dim": 1} or x.ndim < 3 or not x.is_floating_point():
        return None
    columns = x.flatten(2)[:, :, None].movedim(-1, 1)  # (N, the rest, length, 1)
    values, indices = F.max_pool2d(columns, (x.shape[1], 1), return_indices=True)
    shape = len(x), *x.shape[2:]
    return torch.return_types.max((values.view(shape), indices.view(shape)))


def _max_pool(maps: Tensor, kernel_size: Any, stride: Any = None, **named: Any) -> Tensor | None:
    """PyTorch also finds where each maximum lies, which only gradients need."""
    if maps.requires_grad or (kernel_size, stride) != (2, 2):
        return None
    if named["padding"] or named["dilation"] != 1 or maps.shape[-2] % 2 or maps.shape[-1] % 2:
        return None
    rows = torch.maximum(maps[..., ::2, :], maps[..., 1::2, :])
    return torch.maximum(rows[..., ::2], rows[..., 1::2])
