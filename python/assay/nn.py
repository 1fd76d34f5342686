"""Assay's kernels as PyTorch modules, for inference on float32.

`precision` is "fp32", "tf32", or None to follow PyTorch's TF32 switch for that kind of operation.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

import assay.ops  # noqa: F401

__all__ = ["LSTM", "BiLSTMHead", "ConvTranspose3d", "DeconvNormPoolGelu", "MaxPool3d", "TriangleAttention"]

Size3 = int | tuple[int, int, int]


def _checked(precision: str | None) -> str | None:
    if precision not in (None, "fp32", "tf32"):
        raise ValueError(f"the precision must be 'fp32', 'tf32' or None, not {precision!r}")
    return None if precision is None else str(precision)


def _plain(value: Any) -> Any:
    """With Python's own numbers for those of NumPy and PyTorch, which torch.compile would trace as tensors."""
    if hasattr(value, "tolist"):
        value = value.tolist()
        return tuple(value) if isinstance(value, list) else value
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, (tuple, list)):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return value


def _listed(values: int | Sequence[int]) -> list[int]:
    values = _plain(values)
    return list(values) if isinstance(values, Iterable) else [values] * 3


class MaxPool3d(torch.nn.MaxPool3d):
    """torch.nn.MaxPool3d, bit for bit."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*_plain(arguments), **_plain(options))

    def forward(self, input: Tensor) -> Any:
        pool = torch.ops.assay.max_pool3d_with_indices if self.return_indices else torch.ops.assay.max_pool3d
        kernel, stride, padding, dilation = map(_listed, (self.kernel_size, self.stride, self.padding, self.dilation))
        return pool(input, kernel, stride or kernel, padding, dilation, self.ceil_mode)


class ConvTranspose3d(torch.nn.ConvTranspose3d):
    """torch.nn.ConvTranspose3d."""

    def __init__(self, *arguments: Any, precision: str | None = None, **options: Any) -> None:
        super().__init__(*_plain(arguments), **_plain(options))
        self.precision = _checked(precision)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Any:
        stride, padding, dilation = list(self.stride), [int(side) for side in self.padding], list(self.dilation)
        extra = self._output_padding(input, output_size, stride, padding, list(self.kernel_size), 3, dilation)
        return torch.ops.assay.conv_transpose3d(
            input, self.weight, self.bias, stride, padding, extra, self.groups, dilation, self.precision
        )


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
            *_plain((in_channels, out_channels, kernel_size, stride, padding, output_padding))
        )
        self.sum_weight = torch.nn.Parameter(torch.tensor(float(offset)))
        self.norm = torch.nn.LayerNorm(_plain(width))
        if len(self.norm.normalized_shape) != 1:
            raise NotImplementedError(f"the norm runs over the last axis alone, so its shape cannot be {width}")
        self.pool = _listed(pool)
        self.precision = _checked(precision)

    def forward(self, input: Tensor) -> Any:
        conv, norm = self.conv_transpose, self.norm
        tensors = (input, conv.weight, conv.bias, self.sum_weight, norm.weight, norm.bias)
        geometry = (conv.stride, conv.padding, conv.output_padding, conv.groups, conv.dilation)
        return torch.ops.assay.deconv_norm_pool_gelu(*tensors, self.pool, *geometry, norm.eps, self.precision)


class TriangleAttention(torch.nn.Module):
    """Gated triangle attention on pairs (B, N, N, dim), with an optional float32 or bool mask (B, N, N)."""

    def __init__(
        self, dim: int, heads: int, *, masking: str = "query_key", ending: bool = False, precision: str | None = None
    ) -> None:
        super().__init__()
        dim, heads, masking, ending = _plain((dim, heads, masking, ending))
        if heads < 1 or dim % heads != 0:
            raise ValueError(f"dim must be divisible by a positive number of heads, but they are {dim} and {heads}")
        if masking not in ("query_key", "row_key"):
            raise ValueError(f"masking must be 'query_key' or 'row_key', not {masking!r}")
        self.layer_norm = torch.nn.LayerNorm(dim)
        self.query, self.key, self.value = (torch.nn.Linear(dim, dim, bias=False) for _ in range(3))
        self.gate = torch.nn.Linear(dim, dim)
        self.bias_proj = torch.nn.Linear(dim, heads, bias=False)
        self.out_proj = torch.nn.Linear(dim, dim)
        self.masking, self.ending, self.precision = masking, ending, _checked(precision)

    def forward(self, pairs: Tensor, mask: Tensor | None = None) -> Any:
        norm, gate, out = self.layer_norm, self.gate, self.out_proj
        projections = (self.query.weight, self.key.weight, self.value.weight, self.bias_proj.weight)
        weights = (norm.weight, norm.bias, *projections, gate.weight, gate.bias, out.weight, out.bias)
        options = (self.masking, self.ending, norm.eps, self.precision)
        return torch.ops.assay.triangle_attention(pairs, mask, *weights, *options)


class LSTM(torch.nn.RNNBase):
    """torch.nn.LSTM without projections, packed sequences or dropout in training.

    It does not derive from torch.nn.LSTM, whose instances torch.compile refuses to trace.
    """

    def __init__(self, *arguments: Any, precision: str | None = None, **options: Any) -> None:
        super().__init__("LSTM", *_plain(arguments), **_plain(options))
        if self.proj_size != 0:
            raise NotImplementedError("assay.nn.LSTM has no projections: proj_size must be 0")
        self.precision = _checked(precision)

    def flatten_parameters(self) -> None:
        """Does nothing: only cuDNN wants the weights in one buffer."""

    def _weights(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._flat_weights_names]

    def _options(self) -> tuple[bool, int, bool, str | None]:
        if self.training and self.dropout > 0 and self.num_layers > 1:
            raise NotImplementedError("assay.nn.LSTM has no dropout: call eval(), or set dropout to 0")
        return self.bias, self.num_layers, self.bidirectional, self.precision

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        if not isinstance(input, Tensor):
            raise NotImplementedError(f"assay.nn.LSTM takes a tensor, not a {type(input).__name__}")
        if input.dim() not in (2, 3):
            raise ValueError(f"LSTM: the input must have 2 or 3 axes, but has the shape {tuple(input.shape)}")
        if input.dim() == 2:
            h0, c0 = (None, None) if hx is None else (hx[0].unsqueeze(1), hx[1].unsqueeze(1))
            y, h_n, c_n = torch.ops.assay.lstm(input.unsqueeze(0), h0, c0, self._weights(), *self._options())
            return y.squeeze(0), (h_n.squeeze(1), c_n.squeeze(1))
        h0, c0 = (None, None) if hx is None else hx
        x = input if self.batch_first else input.transpose(0, 1)
        y, h_n, c_n = torch.ops.assay.lstm(x, h0, c0, self._weights(), *self._options())
        return y if self.batch_first else y.transpose(0, 1).contiguous(), (h_n, c_n)


class BiLSTMHead(torch.nn.Module):
    """A Linear of the last step of a bidirectional LSTM on (batch, steps, features)."""

    def __init__(self, features: int, hidden: int, layers: int, outputs: int, *, precision: str | None = None) -> None:
        super().__init__()
        self.lstm = LSTM(features, hidden, layers, batch_first=True, bidirectional=True, precision=precision)
        self.fc = torch.nn.Linear(2 * self.lstm.hidden_size, _plain(outputs))

    def forward(self, input: Tensor, h0: Tensor | None = None, c0: Tensor | None = None) -> Any:
        weights = (self.lstm._weights(), self.fc.weight, self.fc.bias)
        return torch.ops.assay.lstm_head(input, h0, c0, *weights, *self.lstm._options())
