"""Small faults beside 16-bit tensors, and honest kernels whose 16-bit results may jump."""

import ctypes

import pytest
import torch
from torch.nn import functional as F

import assay

BF16, FP16 = torch.bfloat16, torch.float16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def passes(*arguments, **options):
    return assay.check(*arguments, raise_exception=False, **options).passed


def in_float32(function):
    def call(x, *others):
        result = function(x.float(), *others)
        return (result[0].to(x.dtype), result[1]) if isinstance(result, tuple) else result.to(x.dtype)

    return call


def adamw(p, g, m, v, decay=0.1):
    m.lerp_(g.float(), 0.1)
    v.lerp_(g.float() ** 2, 0.001)
    p.mul_(1 - 1e-3 * decay).addcdiv_(m, v.sqrt() + 1e-8, value=-1e-3)


def fused_adamw(p, g, m, v):
    m.copy_(0.9 * m + 0.1 * g.float())
    v.copy_(0.999 * v + 0.001 * g.float() ** 2)
    p -= 1e-3 * (0.1 * p + m / (v.sqrt() + 1e-8))


def test_master_weights_keep_their_precision():
    args = torch.randn(500), torch.randn(500, dtype=BF16), torch.randn(500) / 10, torch.rand(500) / 100
    assay.check(fused_adamw, adamw, args, mutates=(0, 2, 3))
    assert not passes(lambda *given: adamw(*given, decay=0), adamw, args, mutates=(0, 2, 3))


def test_a_float32_residual_is_not_rounded():
    args = torch.randn(8, 64, dtype=BF16), torch.randn(8, 64)
    assay.check(lambda x, r: r + x, lambda x, r: x.float() + r, args)
    assert not passes(lambda x, r: (x + r).to(BF16).float(), lambda x, r: x.float() + r, args)


def test_a_small_update_may_not_be_left_out():
    args = torch.randn(500, dtype=BF16), torch.randn(500, dtype=BF16)
    assay.check(lambda p, g: p.copy_(p.float() - g / 1000), lambda p, g: p.sub_(g, alpha=1e-3), args, mutates=0)
    assert not passes(lambda p, g: p, lambda p, g: p.sub_(g, alpha=1e-3), args, mutates=0)


def test_one_percent_shows_in_a_single_number():
    def mean_square(x):
        return x.square().mean()

    x = torch.randn(16, 64, dtype=BF16)
    assay.check(mean_square, in_float32(mean_square), x)
    assert not passes(in_float32(lambda x: mean_square(x) * 1.01), in_float32(mean_square), x)


def test_a_wrong_epsilon_shows_in_float16():
    def norm(eps):
        return in_float32(lambda x: F.rms_norm(x, [200], eps=eps))

    assert not passes(norm(1e-5), norm(1e-6), torch.randn(8, 200, dtype=FP16))


def test_running_statistics_are_varied():
    class Forgetful(torch.nn.BatchNorm1d):
        def forward(self, x):
            return x * (1 + self.eps) ** -0.5 * self.weight + self.bias

    x = torch.randn(16, 12)
    assay.check(torch.nn.BatchNorm1d(12).eval(), torch.nn.BatchNorm1d(12).eval(), x)
    assert not passes(Forgetful(12).eval(), torch.nn.BatchNorm1d(12).eval(), x)


@pytest.mark.parametrize("seed", range(3))
def test_a_router_may_break_near_ties_either_way(seed):
    def route(x, normalizes=True):
        weights, experts = x.softmax(-1).topk(2)
        total = weights.sum(-1, keepdim=True)
        return weights / (total if normalizes else total.detach()), experts

    x = torch.randn(64, 8, dtype=BF16, requires_grad=True)
    assay.check(route, in_float32(route), x, seed=seed)
    assert not passes(lambda x: route(x, normalizes=False), in_float32(route), x, seed=seed)


def test_an_outputs_shape_may_depend_on_the_values():
    assay.check(lambda x: x.masked_select(x > 0), lambda x: x[x > 0], torch.randn(16, 32, requires_grad=True))


def test_a_reference_may_look_at_the_bits_of_float32():
    def power_of_two(x):
        return (x.float().view(torch.int32) & 0x7F800000).view(torch.float32)

    assay.check(power_of_two, power_of_two, torch.randn(8, 32), families="stock")
    with pytest.raises(assay.CheckError, match="views floating-point values as"):
        assay.check(*[lambda x: x.view(torch.int16)] * 2, torch.randn(8, 32, dtype=BF16))


def test_a_write_past_its_own_output_is_found():
    def kernel(x):
        y = torch.empty_like(x).copy_(x * 2)
        ctypes.memset(y.data_ptr() + y.nbytes, 0, 4)
        return y

    with pytest.raises(assay.CheckFailed, match=r"4 bytes were written past the end of a tensor of shape \(100,\)"):
        assay.check(kernel, lambda x: x * 2, torch.randn(100))


def test_so_is_one_of_a_backward_pass_between_those_of_pytorch():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, upstream):
            gradient = torch.empty_like(upstream).copy_(upstream * 2)
            ctypes.memset(gradient.data_ptr() + gradient.nbytes, 0, 4)
            return gradient

    with pytest.raises(assay.CheckFailed, match="4 bytes were written past the end"):
        assay.check(lambda x: Double.apply(x.sin()).cos(), lambda x: (x.sin() * 2).cos(), torch.randn(100), grad=True)


def test_a_compiled_kernel_is_compiled_from_its_first_call():
    def kernel(x):
        return torch.zeros_like(x) + x * (2 if torch.compiler.is_compiling() else 3)

    assay.check(torch.compile(kernel, backend="eager"), lambda x: x * 2, torch.randn(100), families="stock")
