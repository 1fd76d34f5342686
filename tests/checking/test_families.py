"""Faults that random values of size 1 almost never show, and the honest kernels beside them."""

import pytest
import torch
from torch.nn import functional as F

import assay


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def status_on(family, kernel, reference, arguments, seed):
    return assay.check(kernel, reference, arguments, families=[family], seed=seed, raise_exception=False).families[
        family
    ]


def without_the_last_bias(x, weight, bias):
    return F.linear(x, weight, F.pad(bias[:-1], (0, 1)))


def without_the_last_error(x, y):
    return (x - y)[:-1].square().sum() / len(x)


def with_a_larger_last_row(x):
    y = F.gelu(x.float())
    y[-1] *= 1.04
    return y.to(x.dtype)


def with_only_the_last_tile_carried(x):
    tiles = x.unflatten(1, (-1, 256)).cumprod(2)
    return (tiles * F.pad(tiles[:, :-1, -1:], (0, 0, 1, 0), value=1)).flatten(1)


def recurrence(gates, values):
    states = [values[0]]
    for gate, value in zip(gates[1:], values[1:], strict=True):
        states.append(gate * states[-1] + value)
    return states[-1]


def rms_norm(x, first=0):
    wide = x.float()
    return (wide * (wide[:, first:].square().sum(1, keepdim=True) / x.shape[1] + 1e-6).rsqrt()).to(x.dtype)


def pivoted_variance(x):
    shifted = x.float() - x[:, :1].float()
    return (shifted.square().mean(1) - shifted.mean(1).square()).to(x.dtype)


LAYER = [(normal(*shape) / size).bfloat16() for shape, size in [((67, 1025), 1), ((51, 1025), 55), ((51,), 55)]]
# The family, the wrong kernel, the reference and its arguments.
FAULTS = {
    "row_max_tail": ("edges", lambda x: x[:, :-1].amax(1), lambda x: x.amax(1), [normal(3, 4097)]),
    "column_argmin_tail": ("edges", lambda x: x[:-1].argmin(0), lambda x: x.argmin(0), [normal(4097, 24)]),
    "row_max_start": ("edges", lambda x: x[:, 1:].amax(1), lambda x: x.amax(1), [normal(96, 4097)]),
    "whole_max_tail": ("edges", lambda x: x.flatten()[:-1].max(), lambda x: x.max(), [normal(33, 4097)]),
    "whole_min_tail": ("moderate", lambda x: x.flatten()[:-1].min(), lambda x: x.min(), [normal(33, 4097)]),
    "whole_max_start": ("moderate", lambda x: x.flatten()[1:].max(), lambda x: x.max(), [normal(7, 4097)]),
    "row_min_start": ("moderate", lambda x: x[:, 1:].amin(1), lambda x: x.amin(1), [normal(3, 4097)]),
    "column_min_start": ("moderate", lambda x: x[1:].amin(0), lambda x: x.amin(0), [normal(4097, 3)]),
    "half_max_tail": ("edges", lambda x: x[:-1].max(), lambda x: x.max(), [normal(2**18 + 1, dtype=torch.float16)]),
    "long_sum_tail": ("edges", lambda x: x[:-1].abs().sum(), lambda x: x.abs().sum(), [normal(2**18 + 1)]),
    "squared_error_tail": ("edges", without_the_last_error, F.mse_loss, list(normal(2, 2**18 + 1))),
    "last_row_scale": ("edges", with_a_larger_last_row, F.gelu, [normal(65, 300, dtype=torch.bfloat16)]),
    "early_threshold": ("moderate", lambda x: F.softplus(x, threshold=6), F.softplus, [normal(9, 77)]),
    "whole_min_start": ("products", lambda x: x.flatten()[1:].min(), lambda x: x.min(), [normal(7, 4097)]),
    "whole_scale_start": ("products", lambda x: x[1:].abs().max(), lambda x: x.abs().max(), [normal(9001)]),
    "product_tail": ("products", lambda x: x[:, :-1].prod(1), lambda x: x.prod(1), [normal(3, 4097)]),
    "product_tile": ("products", lambda x: x.flatten()[:-256].prod(), lambda x: x.prod(), [normal(6, 4096)]),
    "scan_carry": ("products", with_only_the_last_tile_carried, lambda x: x.cumprod(1), [normal(2, 2**15)]),
    "short_memory": ("products", lambda a, x: recurrence(a[-128:], x[-128:]), recurrence, list(normal(2, 200, 5))),
    "bfloat16_norm_start": ("edges", lambda x: rms_norm(x, 1), rms_norm, [normal(16, 4096).bfloat16()]),
    "bfloat16_variance_start": ("edges", lambda x: x[:, 1:].var(1), lambda x: x.var(1), [normal(64, 4099).bfloat16()]),
    "half_norm_start": ("edges", lambda x: rms_norm(x, 1), rms_norm, [normal(16, 2**14).half()]),
    "lost_bias": ("moderate", without_the_last_bias, F.linear, LAYER),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", FAULTS)
def test_a_family_finds_its_fault(name, seed):
    family, wrong, reference, arguments = FAULTS[name]
    assert status_on(family, wrong, reference, arguments, seed) == "failed"
    assert status_on(family, reference, reference, arguments, seed) == "passed"


def test_they_are_tried_by_default():
    families = assay.check(torch.sigmoid, torch.sigmoid, [normal(9, 77)]).families
    assert [families[name] for name in ("moderate", "edges", "products")] == ["passed"] * 3


@pytest.mark.parametrize("seed", range(3))
def test_mish_may_add_one_as_softplus_may(seed):
    def kernel(x, bias):
        return (x + bias) * torch.log(1 + torch.exp(x + bias)).tanh()

    arguments = [normal(40, 512), normal(512)]
    assert status_on("moderate", kernel, lambda x, bias: F.mish(x + bias), arguments, seed) == "passed"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", ["moderate", "edges", "products"])
@pytest.mark.parametrize(
    ("dtype", "shape"), [(torch.float32, (200, 4097)), (torch.bfloat16, (16, 2**16)), (torch.float16, (16, 2**16))]
)
def test_a_variance_may_take_the_first_value_as_its_pivot(family, seed, dtype, shape):
    arguments = [normal(*shape, dtype=dtype)]
    assert status_on(family, pivoted_variance, lambda x: x.var(1, correction=0), arguments, seed) == "passed"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_so_may_the_variance_of_a_whole_matrix(dtype, seed):
    def kernel(x):
        return pivoted_variance(x.view(1, -1))[0]

    arguments = [normal(256, 4096, dtype=dtype)]
    assert status_on("edges", kernel, lambda x: x.var(correction=0), arguments, seed) == "passed"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("threads", [2, 32, 1024])
def test_a_long_product_may_be_strided(threads, seed):
    def kernel(x):
        return x.unflatten(1, (-1, threads)).prod(1).prod(1)

    assert status_on("products", kernel, lambda x: x.prod(1), [normal(8, 2**17)], seed) == "passed"


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("reference", [torch.prod, lambda x: x.prod(1).prod(0)], ids=["whole", "by_rows"])
def test_a_product_of_millions_is_decided_in_any_order(reference, seed):
    def without_one_tile(x):
        return x[:500].prod() * x[501:].prod()

    arguments = [normal(2**12, 2**10)]
    assert status_on("products", lambda x: x.view(-1, 4).prod(0).prod(), reference, arguments, seed) == "passed"
    assert status_on("products", without_one_tile, reference, arguments, seed) == "failed"


@pytest.mark.parametrize("length", [1024, 3001])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_coarse_product_of_pytorch_excuses_no_useless_one(dtype, length):
    def broken_rules(kernel):
        arguments = [(1 + 0.01 * normal(16, length)).to(dtype)]
        report = assay.check(kernel, lambda x: x.prod(1), arguments, raise_exception=False)
        return {failure.rule for failure in report.failures}

    assert not broken_rules(lambda x: x.float().prod(1).to(dtype))
    assert broken_rules(lambda x: x.prod(1)) <= {"undecided"}
    assert broken_rules(lambda x: x.new_zeros(len(x))) - {"undecided"}
    assert broken_rules(lambda x: x[:, : length // 2].float().prod(1).to(dtype)) - {"undecided"}
    assert broken_rules(lambda x: x[:, :-100].float().prod(1).to(dtype))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_red_zones_leave_the_gradient_of_a_scan_as_it_is(dtype):
    def scan(x):
        return x.cumprod(1)

    assert status_on("stock", scan, scan, [(1 + 0.05 * normal(12, 300)).to(dtype).requires_grad_()], 0) == "passed"


def test_a_term_that_a_long_variance_lacks_is_not_called_rounding():
    report = assay.check(lambda x: x[:, :-1].var(1), lambda x: x.var(1), [normal(64, 4096)], raise_exception=False)
    assert not report.passed
    assert "would have met" not in str(report)


@pytest.mark.parametrize("seed", range(3))
def test_a_long_product_may_be_scanned_in_tiles(seed):
    def kernel(x):
        tiles = x.unflatten(1, (-1, 256)).cumprod(2)
        return (tiles * F.pad(tiles[:, :-1, -1:].cumprod(1), (0, 0, 1, 0), value=1)).flatten(1)

    assert status_on("products", kernel, lambda x: x.cumprod(1), [normal(2, 2**15)], seed) == "passed"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", ["moderate", "edges"])
def test_a_backward_pass_may_recompute_from_a_log_sum_exp(family, seed):
    def divergence(log_softmax):
        return lambda x, y: F.kl_div(log_softmax(x), log_softmax(y), log_target=True, reduction="sum")

    kernel = divergence(lambda x: x - x.logsumexp(1, keepdim=True))
    arguments = [tensor.clone().requires_grad_() for tensor in normal(2, 7, 77)]
    assert status_on(family, kernel, divergence(lambda x: x.log_softmax(1)), arguments, seed) == "passed"


def attention(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


@pytest.mark.parametrize("seed", range(3))
def test_attention_may_recompute_its_scores(seed):
    arguments = [tensor.clone().requires_grad_() for tensor in normal(3, 2, 3, 128, 128)]
    assert status_on("ties", F.scaled_dot_product_attention, attention, arguments, seed) == "passed"


def test_a_gradient_of_attention_may_not_be_off_by_a_ten_thousandth():
    def kernel(q, k, v):
        return attention(q + 1e-4 * (q - q.detach()), k, v)

    arguments = [tensor.clone().requires_grad_() for tensor in normal(3, 2, 3, 128, 128)]
    assert status_on("normal", kernel, attention, arguments, 0) == "failed"


@pytest.mark.parametrize("seed", range(3))
def test_huge_logits_excuse_a_rounded_log_sum_exp_but_no_overflow(seed):
    def cross_entropy(log_sum_exp):
        return lambda x, labels: (log_sum_exp(x) - x.gather(1, labels[:, None])[:, 0]).mean()

    arguments = [normal(512, 1000).requires_grad_(), torch.arange(512)]
    rounded, unshifted = cross_entropy(lambda x: x.logsumexp(1)), cross_entropy(lambda x: x.exp().sum(1).log())
    for family in ("huge", "huge_negative"):
        assert status_on(family, rounded, F.cross_entropy, arguments, seed) != "failed"
        assert status_on(family, unshifted, F.cross_entropy, arguments, seed) == "failed"
