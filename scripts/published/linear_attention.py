"""flash-linear-attention, whose kernels are in the wheel fla-core. Written against version 0.6.2."""

from functools import partial

from torch import Tensor

from published import references
from published.case import Case, Function, Table, angles, bias, gain, labels, leaf, load, noise, normal
from published.references import EPS

ROWS, WIDTH, CLASSES = 67, 1000, 1003
# Batch, length, heads and width. The references of the recurrences take one step at a time.
HEADS = (2, 19, 3, 64)


def _log_gates(*shape: int) -> Tensor:
    return leaf((noise(*shape) + 2).sigmoid().log())


def rms_norm() -> Case:
    norm = load("fla.modules.norm.layernorm", "rms_norm")
    return Case(lambda x, w: norm(x, w, None, eps=EPS), references.rms_norm, (normal(ROWS, WIDTH), gain(WIDTH)))


def layer_norm() -> Case:
    norm = load("fla.modules.norm.layernorm", "layer_norm")
    return Case(partial(norm, eps=EPS), references.layer_norm, (normal(ROWS, WIDTH), gain(WIDTH), bias(WIDTH)))


def rms_norm_gated() -> Case:
    norm = load("fla.modules.norm.fused_norm_gate", "rms_norm_gated")
    args = normal(*HEADS), normal(*HEADS), gain(HEADS[-1])
    return Case(lambda x, g, w: norm(x, g, w, None, eps=EPS), references.gated_rms_norm, args)


def l2norm() -> Case:
    return Case(partial(load("fla.modules.norm.l2norm", "l2norm"), eps=EPS), references.l2_norm, (normal(*HEADS),))


def activation(name: str, reference: Function, inputs: int) -> Case:
    return Case(load("fla.modules.activations", name), reference, tuple(normal(ROWS, WIDTH) for _ in range(inputs)))


def cross_entropy() -> Case:
    loss = load("fla.modules.fused_cross_entropy", "cross_entropy_loss")
    args = normal(ROWS, CLASSES, scale=2), labels(ROWS, CLASSES)
    return Case(lambda logits, target: loss(logits, target)[0], references.token_losses, args)


def rotary() -> Case:
    table = angles(HEADS[1], HEADS[-1] // 2)
    args = normal(*HEADS), table.cos().bfloat16(), table.sin().bfloat16()
    return Case(load("fla.modules.rotary", "rotary_embedding"), references.rotary, args)


def fused_recurrent_hgrn() -> Case:
    scan = load("fla.ops.hgrn", "fused_recurrent_hgrn")
    args = normal(3, 19, 200), _log_gates(3, 19, 200)
    # A forget gate is at most 1, so its logarithm is not positive.
    return Case(lambda x, g: scan(x, g)[0], references.gated_recurrence, args, keep=("log_gate",))


def fused_recurrent_gla() -> Case:
    scan = load("fla.ops.gla", "fused_recurrent_gla")
    args = normal(*HEADS), normal(*HEADS), normal(*HEADS), _log_gates(*HEADS)
    # A forget gate is at most 1, so its logarithm is not positive.
    return Case(lambda q, k, v, g: scan(q, k, v, gk=g)[0], references.gated_linear_attention, args, keep=("log_gate",))


def fused_recurrent_delta_rule() -> Case:
    scan = partial(load("fla.ops.delta_rule", "fused_recurrent_delta_rule"), use_qk_l2norm_in_kernel=True)
    args = normal(*HEADS), normal(*HEADS), normal(*HEADS), leaf(noise(*HEADS[:-1]).sigmoid())
    # Beta is the share of a value that is overwritten. Outside 0 to 2, the state diverges.
    return Case(lambda q, k, v, beta: scan(q, k, v, beta)[0], references.delta_rule, args, keep=("beta",))


def chunk_simple_gla() -> Case:
    # Without a gate: with one, the library refuses the backward pass on Hopper under Triton 3.4 to 3.7.0.
    scan = load("fla.ops.simple_gla", "chunk_simple_gla")
    args = tuple(normal(2, 163, 3, 64) for _ in range(3))
    return Case(lambda q, k, v: scan(q, k, v)[0], references.linear_attention, args)


CASES: Table = {
    "chunk_simple_gla": chunk_simple_gla,
    "fused_recurrent_delta_rule": fused_recurrent_delta_rule,
    "fused_recurrent_gla": fused_recurrent_gla,
    "fused_recurrent_hgrn": fused_recurrent_hgrn,
    "rms_norm": rms_norm,
    "layer_norm": layer_norm,
    "rms_norm_gated": rms_norm_gated,
    "l2norm": l2norm,
    "swish": partial(activation, "swish", references.swish, 1),
    "swiglu": partial(activation, "swiglu", references.swiglu, 2),
    "cross_entropy": cross_entropy,
    "rotary": rotary,
}
