"""Shape functions of the pooling and the convolutions. Their gradients are registered in C++."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from assay._shapes import register_shapes

Triple = Sequence[int]


def _axes(values: Triple | int) -> Triple:
    listed = [values] if isinstance(values, int) else list(values)
    return listed * 3 if len(listed) == 1 else listed


def _empty(like: Tensor, shape: Sequence[int], channels_last: bool = False) -> Tensor:
    layout = torch.channels_last_3d if channels_last and len(shape) == 5 else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def _max_pool3d(
    x: Tensor,
    kernel_size: Triple,
    stride: Triple,
    padding: Triple = (0,),
    dilation: Triple = (1,),
    ceil_mode: bool = False,
    channels_last: bool = False,
) -> Tensor:
    sizes = []
    for size, k, s, p, d in zip(x.shape[-3:], *map(_axes, (kernel_size, stride, padding, dilation)), strict=True):
        count = (size + 2 * p - d * (k - 1) - 1 + (s - 1 if ceil_mode else 0)) // s + 1
        sizes.append(torch.sym_min(count, (size + p - 1) // s + 1) if ceil_mode else count)
    return _empty(x, (*x.shape[:-3], *sizes), channels_last)


def _max_pool3d_with_indices(dtype: torch.dtype, *arguments: Any) -> tuple[Tensor, Tensor]:
    y = _max_pool3d(*arguments)
    return y, torch.empty_like(y, dtype=dtype)


def _max_pool3d_backward(gradient: Tensor, indices: Tensor, shape: Sequence[int], *options: Any) -> Tensor:
    return _empty(gradient, shape, *options[5:])


def _conv_transpose3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Triple = (1,),
    padding: Triple = (0,),
    output_padding: Triple = (0,),
    groups: int = 1,
    dilation: Triple = (1,),
    precision: str | None = None,
    channels_last: bool = False,
) -> Tensor:
    axes = zip(x.shape[-3:], weight.shape[2:], *map(_axes, (stride, padding, output_padding, dilation)), strict=True)
    sizes = [(size - 1) * s - 2 * p + d * (k - 1) + extra + 1 for size, k, s, p, extra, d in axes]
    return _empty(x, (*x.shape[:-4], weight.shape[1] * groups, *sizes), channels_last)


def _gradients(wanted: Sequence[bool], inputs: Sequence[Tensor | None], channels_last: bool = False) -> list[Tensor]:
    return [
        _empty(tensor, tensor.shape, channels_last and i == 0)
        for i, tensor in enumerate(inputs)
        if wanted[i] and tensor is not None
    ]


def _conv_transpose3d_backward(gradient: Tensor, wanted: Sequence[bool], *arguments: Any) -> list[Tensor]:
    return _gradients(wanted, arguments[:3], *arguments[9:])


def _deconv_norm_pool_gelu(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    offset: Tensor,
    gain: Tensor,
    shift: Tensor,
    pool: Triple,
    *options: Any,
) -> Tensor:
    shape = _conv_transpose3d(x, weight, bias, *options[:5]).shape
    return x.new_empty((*shape[:-3], *(size // window for size, window in zip(shape[-3:], _axes(pool), strict=True))))


def _deconv_norm_pool_gelu_with_means(*arguments: Any) -> tuple[Tensor, Tensor]:
    return _deconv_norm_pool_gelu(*arguments), _deconv_norm_pool_gelu(*arguments)


def _deconv_norm_pool_gelu_backward(gradient: Tensor, wanted: Sequence[bool], *arguments: Any) -> list[Tensor]:
    return _gradients(wanted, arguments[:6])


def register() -> None:
    shapes: dict[str, Any] = {
        "max_pool3d": _max_pool3d,
        "max_pool3d_with_indices": partial(_max_pool3d_with_indices, torch.int64),
        "_max_pool3d_with_narrow_indices": partial(_max_pool3d_with_indices, torch.int32),
        "max_pool3d_backward": _max_pool3d_backward,
        "conv_transpose3d": _conv_transpose3d,
        "conv_transpose3d_backward": _conv_transpose3d_backward,
        "deconv_norm_pool_gelu": _deconv_norm_pool_gelu,
        "_deconv_norm_pool_gelu_with_means": _deconv_norm_pool_gelu_with_means,
        "deconv_norm_pool_gelu_backward": _deconv_norm_pool_gelu_backward,
    }
    for name, function in shapes.items():
        register_shapes(name, function)
