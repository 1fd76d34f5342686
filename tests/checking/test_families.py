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
    assert (families["moderate"], families["edges"]) == ("passed", "passed")


@pytest.mark.parametrize("seed", range(3))
def test_mish_may_add_one_as_softplus_may(seed):
    def kernel(x, bias):
        return (x + bias) * torch.log(1 + torch.exp(x + bias)).tanh()

    arguments = [normal(40, 512), normal(512)]
    assert status_on("moderate", kernel, lambda x, bias: F.mish(x + bias), arguments, seed) == "passed"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", ["moderate", "edges"])
def test_a_variance_may_take_the_first_value_as_its_pivot(family, seed):
    def kernel(x):
        shifted = x - x[:, :1]
        return shifted.square().mean(1) - shifted.mean(1).square()

    assert status_on(family, kernel, lambda x: x.var(1, correction=0), [normal(200, 4097)], seed) == "passed"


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
