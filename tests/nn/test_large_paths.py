"""Kernels that only a large problem reaches, on the values and layouts that make them change course."""

import copy

import pytest
import torch

import assay.nn
from assay.nn.functional import triangle_attention

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]


def assert_near(found, expected, share):
    for one, other in zip(found, expected, strict=True):
        assert (one.double() - other).abs().max() <= share * other.abs().max()


def step(module, x):
    x = x.detach().requires_grad_()
    y = module(x)
    y = y[0] if isinstance(y, tuple) else y
    upstream = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(y)
    return [y, *torch.autograd.grad(y, [x, *module.parameters()], upstream)]


def spoil_one_query(q, v, bias, mask):
    q[0, 77, 1, 100] *= 200


def lower_some_queries(q, v, bias, mask):
    bias[0, 0, 2, 60:70] -= 96


def raise_a_late_key(q, v, bias, mask):
    bias[..., -1] += 96


def pad_the_crop(q, v, bias, mask):
    mask[:, 200:] = False
    mask[..., 70:] = False


def hide_the_first_keys(q, v, bias, mask):
    mask[:, ::9, ..., :40] = False


def overflow_the_output(q, v, bias, mask):
    bias += 48
    v *= 2.0**80


@pytest.mark.parametrize(
    "change",
    [
        None,
        spoil_one_query,
        lower_some_queries,
        raise_a_late_key,
        pad_the_crop,
        hide_the_first_keys,
        overflow_the_output,
    ],
)
def test_the_persistent_core_on_scores_of_any_size(change):
    torch.manual_seed(0)
    rows = 2 * torch.cuda.get_device_properties("cuda").multi_processor_count
    shapes = (1, rows, 4, 190, 32), (1, rows, 4, 90, 32), (1, rows, 4, 90, 32), (1, 1, 4, 190, 90)
    q, k, v, bias = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes)
    mask = torch.rand(1, rows, 1, 1, 90, device="cuda") < 0.9
    if change:
        change(q, v, bias, mask)
    scores = q.double() @ k.double().mT * 32**-0.5 + bias
    weights = scores.masked_fill(~mask, -1e9).softmax(-1)
    upstream = torch.randn_like(q)
    y = triangle_attention(q, k, v.requires_grad_(), bias, mask)
    assert_near([y, *torch.autograd.grad(y, v, upstream)], [weights @ v.double(), weights.mT @ upstream.double()], 0.01)
    assert torch.equal(y, triangle_attention(q, k, v, bias, mask))


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
@pytest.mark.parametrize("sizes", [(192, 136, 4, 2, 1), (24, 20, 2, 2, 0)])
def test_a_convolutions_step_wherever_its_input_starts(sizes, layout, offset):
    torch.manual_seed(0)
    module = assay.nn.ConvTranspose3d(*sizes, keep_layout=True).to("cuda", torch.bfloat16)
    like = torch.empty(2, sizes[0], 8, 16, 32, memory_format=layout)
    values = torch.randn(like.numel() + 1, device="cuda", dtype=torch.bfloat16)
    x = values.as_strided(like.shape, like.stride(), offset)
    assert_near(step(module, x), step(copy.deepcopy(module).double(), x.double()), 0.01)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("batch", "hidden"), [(700, 280), (700, 281), (500, 250)])
def test_an_lstm_on_a_large_batch(dtype, batch, hidden):
    torch.manual_seed(0)
    module = assay.nn.LSTM(12, hidden, bidirectional=True, precision="tf32").to("cuda", dtype)
    x = torch.randn(6, batch, 12, device="cuda", dtype=dtype)
    share = 0.02 if dtype == torch.bfloat16 else 0.003
    assert_near(step(module, x), step(copy.deepcopy(module).double(), x.double()), share)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("width", "padding"), [(32, 1), (27, 0), (35, 1), (38, 1)])
def test_the_fused_block_differentiates_many_tiles_from_the_kept_means(dtype, width, padding):
    torch.manual_seed(0)
    columns = 2 * width + 1 - padding
    module = assay.nn.DeconvNormPoolGelu(24, 120, 3, 2, padding, padding, 1.0, columns, 2, precision="tf32")
    torch.nn.init.normal_(module.norm.weight)
    module.to("cuda", dtype)
    module.conv_transpose.bias = None
    module.sum_weight = torch.nn.Buffer(module._parameters.pop("sum_weight").detach())
    x = torch.randn(3, 24, 7, 18, width, device="cuda", dtype=dtype)
    found = step(module, x)
    assert_near(found, step(copy.deepcopy(module).double(), x.double()), 0.02 if dtype == torch.bfloat16 else 0.003)
    assert all(map(torch.equal, found, step(module, x)))


def test_a_compiled_fused_block_keeps_the_means_and_nothing_larger():
    module = assay.nn.DeconvNormPoolGelu(8, 64, 3, 2, 1, 1, 1.0, 64, 2).cuda()
    x, sizes = torch.randn(2, 8, 3, 5, 32, device="cuda"), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()), lambda _: None):
        y = module(x)
    assert sum(sizes) == sum(tensor.numel() for tensor in (x, y, *module.parameters()))
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    assert all(map(torch.equal, step(compiled, x), step(module, x)))
