"""The modules cost what the C++ costs."""

import json
import statistics

import pytest
import torch
from conftest import assay as command

import assay.nn

HEADLINES = {
    "max_pool3d/headline/exact": (lambda: assay.nn.MaxPool3d(3, 2, 1, 3), (16, 32, 128, 128, 128)),
    "conv_transpose3d/headline/tf32": (lambda: assay.nn.ConvTranspose3d(48, 48, 3, bias=False), (8, 48, 64, 64, 64)),
    "deconv_norm_pool_gelu/headline/tf32": (
        lambda: assay.nn.DeconvNormPoolGelu(32, 64, 3, 2, 1, 1, 1.0, 64, 2),
        (32, 32, 16, 32, 32),
    ),
    "lstm/headline/tf32": (lambda: assay.nn.BiLSTMHead(128, 256, 6, 10), (10, 512, 128)),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", HEADLINES)
def test_a_module_is_within_5_percent_of_the_cpp_time(gpu, name):
    from assay._bridge import harness, lent

    case, _, precision = name.rpartition("/")
    entries = json.loads(command("bench", case, "--precision", precision, "--benchmark_format=json"))["benchmarks"]
    make, shape = HEADLINES[name]
    module, x = make().cuda().requires_grad_(False), torch.rand(shape, device="cuda")
    with lent(lambda *_: None, lambda: [module(x)]) as (nothing, work):
        [seconds] = harness.race([[nothing, work, nothing, nothing, nothing]], x.device)
    in_python, in_cpp = 1e3 * statistics.median(seconds), entries[0]["real_time"]
    print(f"{name}: {in_python:.4f} ms from Python, {in_cpp:.4f} ms from C++")
    assert in_python <= 1.05 * in_cpp
