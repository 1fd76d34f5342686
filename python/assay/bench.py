"""`assay bench` with torch.compile among the baselines: `python -m assay.bench [its arguments]`.

The C++ harness times, verifies and writes everything. This module only lends it the compiled functions. There is none
for lstm, because torch.compile does not trace torch.nn.LSTM.

As an attribute of the package, `assay.bench` is the function of `assay.timing`, whatever has been imported.
"""

import signal
import sys
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from assay._bridge import Tensors, harness, lend
from assay._command import run_command
from assay.timing import bench

__all__ = ["BASELINES", "bench", "main"]

Params = dict[str, str]
Function = Callable[..., Tensors]


def _triple(text: str) -> list[int]:
    values = [int(word) for word in text.split(",")]
    return values * 3 if len(values) == 1 else values


def _is_set(text: str) -> bool:
    return text in ("true", "True", "1")


def _max_pool3d(params: Params) -> Function:
    kernel, padding, dilation = (_triple(params[name]) for name in ("kernel", "padding", "dilation"))
    stride = kernel if params["stride"] == "kernel" else _triple(params["stride"])
    ceil_mode, indices = _is_set(params["ceil_mode"]), _is_set(params["return_indices"])

    def pool(x: Tensor) -> Tensors:
        if indices:
            return list(functional.max_pool3d_with_indices(x, kernel, stride, padding, dilation, ceil_mode))
        return [functional.max_pool3d(x, kernel, stride, padding, dilation, ceil_mode)]

    return pool


def _conv_transpose3d(params: Params) -> Function:
    stride, padding, extra, dilation = (
        _triple(params[name]) for name in ("stride", "padding", "output_padding", "dilation")
    )
    groups = int(params["groups"])
    return lambda x, weight, bias=None: [
        functional.conv_transpose3d(x, weight, bias, stride, padding, extra, groups, dilation)
    ]


def _deconv_norm_pool_gelu(params: Params) -> Function:
    convolve, pool = _conv_transpose3d(params), _triple(params["pool"])

    def block(*inputs: Tensor) -> Tensors:
        offset, gain, shift = inputs[-3:]
        normalized = functional.layer_norm(convolve(*inputs[:-3])[0] + offset, gain.shape, gain, shift)
        return [functional.gelu(functional.avg_pool3d(normalized, pool))]

    return block


def _triangle_attention(params: Params, sdpa: bool = False) -> Function:
    by_row, ending, heads = params["masking"] == "row_key", _is_set(params["ending"]), int(params["heads"])

    def oriented(tensor: Tensor) -> Tensor:
        return tensor.transpose(1, 2) if ending else tensor

    def masked(scores: Tensor, masks: tuple[Tensor, ...]) -> Tensor:
        for mask in masks:
            hidden = (oriented(mask) == 0)[:, None].unsqueeze(3 if by_row else 2)
            scores = scores.masked_fill(hidden, -1e9 if by_row else -torch.inf)
        return scores

    def block(pairs: Tensor, *others: Tensor) -> Tensors:
        gain, shift, query, key, value, to_bias, gate, gate_bias, out, out_bias = others[-10:]
        x = functional.layer_norm(oriented(pairs), gain.shape, gain, shift)
        # By sample, head, row, position in the row, and channel.
        q, k, v = ((x @ w.T).unflatten(-1, (heads, -1)).permute(0, 3, 1, 2, 4) for w in (query, key, value))
        bias = (x @ to_bias.T).permute(0, 3, 1, 2).unsqueeze(2)
        if sdpa:
            q, k, v, bias = (tensor.flatten(0, 1) for tensor in (q, k, v, masked(bias.contiguous(), others[:-10])))
            attended = functional.scaled_dot_product_attention(q, k, v, bias).unflatten(0, (-1, heads))
        else:
            attended = masked(q @ k.mT * q.shape[-1] ** -0.5 + bias, others[:-10]).softmax(-1) @ v
        gated = attended.permute(0, 2, 3, 1, 4).flatten(-2) * functional.linear(x, gate, gate_bias).sigmoid()
        return [oriented(functional.linear(gated, out, out_bias))]

    return block


def _prepare(make: Callable[[Params], Function], channels_last: bool, params: Params, inputs: Tensors) -> Function:
    if channels_last:
        inputs = [x.contiguous(memory_format=torch.channels_last_3d) if x.dim() == 5 else x for x in inputs]
    compiled = torch.compile(make(params), fullgraph=True, dynamic=False)

    def work() -> Tensors:
        before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            return compiled(*inputs)
        finally:
            torch.backends.cudnn.benchmark = before

    return work


BASELINES: list[tuple[str, str, Callable[[Params], Function]]] = [
    ("max_pool3d", "compiled", _max_pool3d),
    ("max_pool3d", "compiled_channels_last", _max_pool3d),
    ("conv_transpose3d", "compiled_channels_last", _conv_transpose3d),
    ("deconv_norm_pool_gelu", "compiled", _deconv_norm_pool_gelu),
    ("deconv_norm_pool_gelu", "compiled_channels_last", _deconv_norm_pool_gelu),
    ("triangle_attention", "compiled", _triangle_attention),
    ("triangle_attention", "compiled_sdpa", partial(_triangle_attention, sdpa=True)),
]


def _run() -> int:
    # As an exception, an interrupt would only count as one baseline's failure.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for operator, name, make in BASELINES:
        harness.add_baseline(operator, name, lend(partial(_prepare, make, name.endswith("channels_last"))))
    # Every case compiles the same few functions anew.
    with torch._dynamo.config.patch(recompile_limit=1000, accumulated_recompile_limit=10000):
        return int(harness.bench(sys.argv[1:]))


def main() -> int:
    return run_command("assay", _run)


# `from assay import bench` and `import assay.bench as name` give the function, so it carries this module's names.
vars(bench).update(BASELINES=BASELINES, main=main)

if __name__ == "__main__":
    sys.exit(main())
