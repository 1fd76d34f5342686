"""Liger-Kernel, through the autograd functions that its modules call. Written against version 0.8.7."""

from functools import partial

from published import references
from published.case import Case, Function, Table, angles, bias, gain, indices, labels, leaf, load, noise, normal
from published.references import EPS, GROUPS

ROWS, WIDTH, CLASSES = 67, 1000, 1003


def _operator(module: str, name: str) -> Function:
    function: Function = load(f"liger_kernel.ops.{module}", f"Liger{name}Function").apply
    return function


def rms_norm(in_place: bool) -> Case:
    norm = _operator("rms_norm", "RMSNorm")
    args = normal(ROWS, WIDTH), gain(WIDTH)
    return Case(lambda x, w: norm(x, w, EPS, 0.0, "llama", in_place), references.llama_rms_norm, args)


def gemma_rms_norm() -> Case:
    norm = _operator("rms_norm", "RMSNorm")
    args = normal(ROWS, WIDTH), bias(WIDTH)
    return Case(lambda x, w: norm(x, w, EPS, 1.0, "gemma", False), references.gemma_rms_norm, args)


def fused_add_rms_norm() -> Case:
    norm = _operator("fused_add_rms_norm", "FusedAddRMSNorm")
    args = normal(ROWS, WIDTH), normal(ROWS, WIDTH), gain(WIDTH)
    return Case(lambda x, r, w: norm(x, r, w, EPS, 0.0, "llama", False), references.add_rms_norm, args)


def layer_norm() -> Case:
    norm = _operator("layer_norm", "LayerNorm")
    args = normal(ROWS, WIDTH), gain(WIDTH), bias(WIDTH)
    return Case(lambda x, w, b: norm(x, w, b, EPS), references.layer_norm, args)


def group_norm() -> Case:
    norm, channels = _operator("group_norm", "GroupNorm"), 6 * GROUPS
    args = normal(5, channels, 131), gain(channels), bias(channels)
    return Case(lambda x, w, b: norm(x, w, b, channels, GROUPS, EPS), references.group_norm, args)


def dyt() -> Case:
    args = normal(ROWS, WIDTH), leaf(gain(1) / 2), gain(WIDTH), bias(WIDTH)
    return Case(_operator("dyt", "DyT"), references.dynamic_tanh, args)


def activation(module: str, name: str, reference: Function, inputs: int) -> Case:
    return Case(_operator(module, name), reference, tuple(normal(ROWS, WIDTH) for _ in range(inputs)))


def embedding() -> Case:
    args = normal(101, 200), indices(263, 101)
    return Case(_operator("experimental.embedding", "Embedding"), references.embedding, args)


def rope() -> Case:
    # As a model's projections leave them: the heads of a token lie together.
    q, k = (leaf(noise(2, 37, heads, 64).transpose(1, 2)) for heads in (6, 3))
    table = angles(37, 32).repeat(1, 2)[None]
    args = q, k, table.cos().bfloat16(), table.sin().bfloat16()
    # The two halves of each table must be equal.
    return Case(_operator("rope", "Rope"), references.llama_rotary, args, keep=("cos", "sin"))


def cross_entropy(reduction: str, reference: Function) -> Case:
    loss = _operator("cross_entropy", "CrossEntropy")
    args = normal(ROWS, CLASSES, scale=2), labels(ROWS, CLASSES)
    return Case(lambda logits, target: loss(logits, target, None, -100, 0.0, 0.0, reduction)[0], reference, args)


def fused_linear_cross_entropy() -> Case:
    loss = _operator("fused_linear_cross_entropy", "FusedLinearCrossEntropy")
    args = normal(ROWS, 200), normal(CLASSES, 200, scale=0.1), labels(ROWS, CLASSES)
    return Case(lambda x, w, target: loss(x, w, target)[0], references.linear_cross_entropy, args)


def kl_div() -> Case:
    args = leaf(noise(ROWS, CLASSES).log_softmax(-1)), noise(ROWS, CLASSES).softmax(-1).bfloat16()
    return Case(_operator("kl_div", "KLDivLoss"), references.kl_divergence, args)


def jsd() -> Case:
    args = leaf(noise(ROWS, CLASSES).log_softmax(-1)), noise(ROWS, CLASSES).log_softmax(-1).bfloat16()
    # Both are documented as logarithms of probabilities.
    return Case(_operator("jsd", "JSD"), references.js_divergence, args, keep=("log_q", "log_p"))


CASES: Table = {
    "dyt": dyt,
    "fused_linear_cross_entropy": fused_linear_cross_entropy,
    "rms_norm": partial(rms_norm, in_place=True),
    "rms_norm_out_of_place": partial(rms_norm, in_place=False),
    "rms_norm_gemma": gemma_rms_norm,
    "fused_add_rms_norm": fused_add_rms_norm,
    "layer_norm": layer_norm,
    "group_norm": group_norm,
    "swiglu": partial(activation, "swiglu", "SiLUMul", references.swiglu, 2),
    "geglu": partial(activation, "geglu", "GELUMul", references.geglu, 2),
    "relu_squared": partial(activation, "relu_squared", "ReLUSquared", references.relu_squared, 1),
    "softmax": partial(activation, "softmax", "Softmax", references.softmax, 1),
    "embedding": embedding,
    "rope": rope,
    "cross_entropy": partial(cross_entropy, "mean", references.cross_entropy),
    "cross_entropy_unreduced": partial(cross_entropy, "none", references.unreduced_cross_entropy),
    "kl_div": kl_div,
    "jsd": jsd,
}
