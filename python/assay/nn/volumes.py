"""Pooling and transposed convolutions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from assay.nn.arguments import Size3, checked, listed, plain
from assay.nn.fallback import falls_back, is_stock

_ops: Any = torch.ops.assay


def _is_channels_last(tensor: Tensor) -> bool:
    return tensor.dim() == 5 and not tensor.is_contiguous() and tensor.stride(1) == 1


class MaxPool3d(torch.nn.MaxPool3d):
    """torch.nn.MaxPool3d, bit for bit. With `keep_layout`, a channels-last input gives channels-last results."""

    keep_layout = False

    def __init__(self, *arguments: Any, keep_layout: bool = False, **options: Any) -> None:
        super().__init__(*plain(arguments), **plain(options))
        self.keep_layout = keep_layout

    def forward(self, input: Tensor) -> Any:
        if falls_back(self, input):
            return super().forward(input)
        pool = _ops.max_pool3d_with_indices if self.return_indices else _ops.max_pool3d
        sizes: tuple[Any, ...] = self.kernel_size, self.stride or self.kernel_size, self.padding, self.dilation
        # A list costs the dispatcher more than a number does.
        if not type(sizes[0]) is type(sizes[1]) is type(sizes[2]) is type(sizes[3]) is int:
            sizes = tuple(map(listed, sizes))
        return pool.default(input, *sizes, self.ceil_mode, self.keep_layout and _is_channels_last(input))


class ConvTranspose3d(torch.nn.ConvTranspose3d):
    """torch.nn.ConvTranspose3d. With `keep_layout`, a channels-last input or weight gives a channels-last result."""

    precision: str | None = None
    keep_layout = False

    def __init__(
        self, *arguments: Any, precision: str | None = None, keep_layout: bool = False, **options: Any
    ) -> None:
        super().__init__(*plain(arguments), **plain(options))
        self.precision = checked(precision)
        self.keep_layout = keep_layout

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Any:
        if falls_back(self, input):
            return super().forward(input, output_size)
        weight, extra = self.weight, list(self.output_padding)
        if output_size is not None:
            sizes = list(self.stride), [int(side) for side in self.padding], list(self.kernel_size)
            extra = self._output_padding(input, output_size, *sizes, 3, list(self.dilation))
        geometry = self.stride, self.padding, extra, self.groups, self.dilation
        channels_last = self.keep_layout and (_is_channels_last(input) or _is_channels_last(weight))
        return _ops.conv_transpose3d.default(input, weight, self.bias, *geometry, self.precision, channels_last)


class DeconvNormPoolGelu(torch.nn.Module):
    """ConvTranspose3d, plus a learned scalar, LayerNorm over the width, AvgPool3d and GELU."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size3,
        stride: Size3,
        padding: Size3,
        output_padding: Size3,
        offset: float,
        width: int | Sequence[int],
        pool: Size3,
        *,
        precision: str | None = None,
    ) -> None:
        super().__init__()
        self.conv_transpose = torch.nn.ConvTranspose3d(
            *plain((in_channels, out_channels, kernel_size, stride, padding, output_padding))
        )
        self.sum_weight = torch.nn.Parameter(torch.tensor(float(offset)))
        self.norm = torch.nn.LayerNorm(plain(width))
        if len(self.norm.normalized_shape) != 1:
            raise NotImplementedError(f"the norm runs over the last axis alone, so its shape cannot be {width}")
        self.pool = listed(pool)
        self.precision = checked(precision)

    def forward(self, input: Tensor) -> Any:
        conv, norm = self.conv_transpose, self.norm
        is_plain = is_stock(conv, torch.nn.ConvTranspose3d) and is_stock(norm, torch.nn.LayerNorm)
        if falls_back(self, input, is_plain and norm.bias is not None):
            normalized = norm(conv(input) + self.sum_weight)
            # On the CPU, PyTorch has no pooling in 16 bits.
            wide = normalized.to(torch.promote_types(normalized.dtype, torch.float32))
            return functional.gelu(functional.avg_pool3d(wide, self.pool).type_as(normalized))
        tensors = (input, conv.weight, conv.bias, self.sum_weight, norm.weight, norm.bias)
        geometry = (conv.stride, conv.padding, conv.output_padding, conv.groups, conv.dilation)
        return _ops.deconv_norm_pool_gelu.default(*tensors, self.pool, *geometry, norm.eps, self.precision)
