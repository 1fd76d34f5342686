"""Wrong and honest kernels with gradients. Each entry makes a kernel, and names its problem."""

from dataclasses import dataclass
from functools import partial

import kernels
import torch
import triton_kernels
from kernels import EPS, flash_attention, fused_cross_entropy, fused_rms_norm, with_derivative
from torch.nn import functional as F


def _random(*shapes):
    return lambda options: [torch.randn(shape, **options) for shape in shapes]


def _norm(rows, width, with_bias=False):
    def make(options):
        bias = [torch.zeros(width, **options)] if with_bias else []
        return [torch.randn(rows, width, **options), torch.ones(width, **options), *bias]

    return make


def _labelled(options):
    labels = torch.randint(50, (24,), device=options["device"])
    labels[::5] = -100
    return [torch.randn(24, 50, **options), labels]


def _mlp(x, w1, w2):
    return (F.relu(x.float() @ w1.float()) @ w2.float()).to(x.dtype)


# A reference, and what makes its example arguments.
PROBLEMS = {
    "rms_norm": (kernels.rms_norm, _norm(48, 200)),
    "short_rms_norm": (kernels.rms_norm, _norm(48, 24)),
    "tall_rms_norm": (kernels.rms_norm, _norm(1024, 40)),
    "one_row": (kernels.rms_norm, _norm(1, 300)),
    "layer_norm": (kernels.layer_norm, _norm(33, 96, with_bias=True)),
    "softmax": (kernels.softmax, _random((24, 100))),
    "few_softmaxes": (kernels.softmax, _random((6, 50))),
    "scale": (lambda x, weight: x * weight, _norm(6, 50)),
    "swiglu": (kernels.swiglu, _random((20, 130), (20, 130))),
    "attention": (kernels.attention, _random(*[(1, 2, 64, 32)] * 3)),
    "long_attention": (kernels.attention, _random((1, 1, 16, 32), (1, 1, 384, 32), (1, 1, 384, 32))),
    "cross_entropy": (kernels.cross_entropy, _labelled),
    "relu": (torch.relu, _random((30, 70))),
    "gelu": (F.gelu, _random((30, 70))),
    "maximum": (lambda x: x.amax(-1), _random((200, 40))),
    "mlp": (_mlp, _random((32, 48), (48, 64), (64, 40))),
}


@dataclass
class Variant:
    problem: str
    make: object
    # For a wrong one: the tensor that the failure must name, or the guard.
    caught: str = ""
    dtypes: tuple = (torch.bfloat16, torch.float16)
    # For a wrong one that only some families or variations show.
    where: str = ""
    skip: tuple = ()


def _stepwise_layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True) + 1e-5) * weight + bias


def _stepwise_rms_norm(x, weight):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + EPS) * weight


def _stepwise_softmax(x):
    p = (x - x.amax(-1, keepdim=True).detach()).exp()
    return p / p.sum(-1, keepdim=True)


def _spread(choose):
    """The maximum, with its gradient shared among the maxima as `choose` says."""

    def derivative(x, y, upstream):
        chosen = choose(x == y[:, None]).float()
        return chosen / chosen.sum(-1, keepdim=True) * upstream[:, None]

    return with_derivative(lambda x: x.amax(-1), derivative)


def _relu(at_zero):
    return with_derivative(torch.relu, lambda x, y, upstream: upstream * torch.where(x == 0, at_zero, (x > 0).float()))


def _rms(fault, caught, problem="rms_norm", **more):
    return Variant(problem, partial(fused_rms_norm, fault), caught, **more)


BF16, FP16 = (torch.bfloat16,), (torch.float16,)
ALL = (torch.bfloat16, torch.float16, torch.float32)

HONEST = {
    "fused_rms_norm": Variant("rms_norm", fused_rms_norm, dtypes=ALL),
    "saves_16_bits": _rms("saves_16_bits", ""),
    "recomputes": _rms("recomputes", ""),
    "atomics": _rms("atomics", "", "tall_rms_norm", dtypes=ALL),
    "stepwise_rms_norm": Variant("rms_norm", lambda: _stepwise_rms_norm, dtypes=BF16),
    "stepwise_on_one_row": Variant("one_row", lambda: _stepwise_rms_norm, dtypes=BF16),
    "stepwise_layer_norm": Variant("layer_norm", lambda: _stepwise_layer_norm, dtypes=BF16),
    "stepwise_softmax": Variant("softmax", lambda: _stepwise_softmax, dtypes=ALL),
    "stepwise_swiglu": Variant("swiglu", lambda: lambda a, b: a * torch.sigmoid(a) * b, dtypes=BF16),
    "stepwise_attention": Variant(
        "attention", lambda: lambda q, k, v: (q @ k.mT * 32**-0.5).softmax(-1) @ v, dtypes=BF16
    ),
    "stepwise_mlp": Variant("mlp", lambda: lambda x, w1, w2: F.relu(x @ w1) @ w2, dtypes=(*BF16, torch.float32)),
    "flash_attention": Variant("attention", flash_attention, dtypes=ALL),
    "long_flash_attention": Variant("long_attention", flash_attention, dtypes=BF16),
    # On a GPU it fails on misaligned views: see docs/published.md.
    "pytorchs_attention": Variant("attention", lambda: F.scaled_dot_product_attention, dtypes=ALL, skip=["misaligned"]),
    "softmax_from_saved_result": Variant(
        "softmax",
        lambda: with_derivative(kernels.softmax, lambda x, y, g: y.float() * (g - (g.float() * y).sum(-1, True))),
    ),
    "gradient_in_forward_pass": Variant("cross_entropy", fused_cross_entropy),
    "relu_passes_at_zero": Variant("relu", partial(_relu, 1.0), dtypes=ALL),
    "relu_halves_at_zero": Variant("relu", partial(_relu, 0.5), dtypes=ALL),
    "first_of_equal_maxima": Variant("maximum", partial(_spread, lambda at: at & (at.cumsum(1) == 1)), dtypes=ALL),
    "last_of_equal_maxima": Variant("maximum", partial(_spread, lambda at: at & (at.cumsum(1) == at.sum(1, True)))),
    "triton_softmax": Variant("few_softmaxes", triton_kernels.softmax),
    "triton_atomics": Variant("scale", triton_kernels.scale, dtypes=BF16),
}

DX, DW = "gradient of x", "gradient of weight"
WRONG = {
    "1_percent_large": _rms("1_percent_large", "output", where="stock"),
    "1_percent_small": _rms("1_percent_small", "output", where="stock"),
    "4_percent": _rms("4_percent", "output", where="stock"),
    "unbiased": _rms("unbiased", "output", "short_rms_norm"),
    "no_epsilon": _rms("no_epsilon", "output", dtypes=BF16, where="tiny"),
    "ignores_weight": _rms("ignores_weight", "output", where="normal"),
    "squares_in_16_bits": _rms("squares_in_16_bits", "output", dtypes=FP16, where="offset"),
    "dx_1_percent": _rms("dx_1_percent", DX, where="stock"),
    "dx_ignores_weight": _rms("dx_ignores_weight", DX, where="normal"),
    "dx_lacks_a_term": _rms("dx_lacks_a_term", DX),
    "dw_2_percent": _rms("dw_2_percent", DW, where="stock"),
    "dw_loses_a_row": _rms("dw_loses_a_row", DW, "tall_rms_norm"),
    "dw_not_normalized": _rms("dw_not_normalized", DW),
    "dw_summed_in_16_bits": _rms("dw_summed_in_16_bits", DW, "tall_rms_norm"),
    "dw_missing": _rms("dw_missing", DW),
    "first_call": _rms("first_call", "output", where="stock"),
    "shared_output": _rms("shared_output", "output", where="later call"),
    "shared_statistics": _rms("shared_statistics", DX, where="later call"),
    "overwrites_saved": _rms("overwrites_saved", DX, where="second backward"),
    "overwrites_upstream": _rms("overwrites_upstream", "inputs unchanged"),
    "input_strides": _rms("input_strides", "output", where="transposed"),
    "upstream_strides": _rms("upstream_strides", DX, where="transposed upstream"),
    "expanded_upstream": _rms("expanded_upstream", DX, where="expanded upstream"),
    "attention_sums_in_16_bits": Variant("long_attention", partial(flash_attention, "sums_in_16_bits"), "output", BF16),
    "attention_never_rescales": Variant("attention", partial(flash_attention, "no_rescale"), "output"),
    "attention_lacks_delta": Variant("attention", partial(flash_attention, "no_delta"), "gradient of q"),
    "dk_not_scaled": Variant("attention", partial(flash_attention, "dk_not_scaled"), "gradient of k"),
    "dv_not_transposed": Variant("attention", partial(flash_attention, "dv_not_transposed"), "gradient of v"),
    "loss_ignores_upstream": Variant(
        "cross_entropy", partial(fused_cross_entropy, "ignores_upstream"), "gradient of logits"
    ),
    "counts_ignored_rows": Variant(
        "cross_entropy", partial(fused_cross_entropy, "counts_ignored_rows"), "gradient of logits"
    ),
    "gate_detached": Variant("swiglu", lambda: lambda a, b: a * a.detach().sigmoid() * b, "gradient of gate"),
    "no_backward_at_all": Variant("relu", lambda: lambda x: x.detach().relu(), DX),
    "no_subgradient_at_zero": Variant("relu", partial(_relu, 3.0), "gradient of argument 0", ALL),
    "sigmoid_for_gelu": Variant("gelu", lambda: lambda x: x * (1.702 * x).sigmoid(), "output", FP16),
    "triton_pads_with_zero": Variant("few_softmaxes", partial(triton_kernels.softmax, "pads_with_zero"), "output"),
    "triton_keeps_the_maximum": Variant(
        "few_softmaxes", partial(triton_kernels.softmax, "keeps_the_maximum"), "output"
    ),
    "triton_sum_loses_the_last": Variant("few_softmaxes", partial(triton_kernels.softmax, "sum_loses_the_last"), DX),
    "triton_input_strides": Variant("few_softmaxes", partial(triton_kernels.softmax, "input_strides"), "output", BF16),
    "triton_upstream_strides": Variant("few_softmaxes", partial(triton_kernels.softmax, "upstream_strides"), DX, BF16),
    "triton_stores_instead_of_adding": Variant("scale", partial(triton_kernels.scale, "stores_instead_of_adding"), DW),
    "triton_sum_not_cleared": Variant("scale", partial(triton_kernels.scale, "sum_not_cleared"), DW, BF16),
}


def arguments_of(variant, dtype, device, seed):
    torch.manual_seed(seed)
    reference, make = PROBLEMS[variant.problem]
    return variant.make(), reference, make({"dtype": dtype, "device": device, "requires_grad": True})
