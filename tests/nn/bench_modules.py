"""`assay bench` with one more baseline, `module`: a plain call of the assay.nn module, on the case's own tensors."""

import sys
from functools import partial

import torch

import assay.nn
from assay._bridge import harness, lend


def numbers(params, *names):
    values = [tuple(map(int, params[name].split(","))) for name in names]
    return [value[0] if len(value) == 1 else value for value in values]


def max_pool3d(params, inputs):
    return assay.nn.MaxPool3d(*numbers(params, "kernel", "stride", "padding", "dilation")), []


def conv_transpose3d(params, inputs):
    sizes = numbers(params, "out_channels", "kernel", "stride", "padding", "output_padding", "groups")
    module = assay.nn.ConvTranspose3d(inputs[0].shape[1], *sizes, bias=len(inputs) == 3)
    return module, list(module.parameters())


def deconv_norm_pool_gelu(params, inputs):
    *sizes, pool = numbers(params, "out_channels", "kernel", "stride", "padding", "output_padding", "pool")
    module = assay.nn.DeconvNormPoolGelu(inputs[0].shape[1], *sizes, 0, inputs[-1].shape, pool)
    return module, [*module.conv_transpose.parameters(), module.sum_weight, *module.norm.parameters()]


def triangle_attention(params, inputs):
    options = {"masking": params["masking"], "ending": params["ending"] == "true"}
    module = assay.nn.TriangleAttention(inputs[0].shape[-1], *numbers(params, "heads"), **options)
    parts = (module.layer_norm, module.query, module.key, module.value, module.bias_proj, module.gate, module.out_proj)
    return module, [parameter for part in parts for parameter in part.parameters()]


def lstm(params, inputs):
    module = assay.nn.BiLSTMHead(inputs[0].shape[-1], *numbers(params, "hidden", "layers", "head"))
    return module, list(module.parameters())


def prepare(make, params, inputs):
    """`make` gives the module, and its parameters in the order in which they end the inputs."""
    module, parameters = make(params, inputs)
    module.to(inputs[0].device).requires_grad_(False)
    given = len(inputs) - len(parameters)
    with torch.no_grad():
        for parameter, values in zip(parameters, inputs[given:], strict=True):
            parameter.copy_(values)
    return lambda: [module(*inputs[:given])]


if __name__ == "__main__":
    for make in (max_pool3d, conv_transpose3d, deconv_norm_pool_gelu, triangle_attention, lstm):
        harness.add_baseline(make.__name__, "module", lend(partial(prepare, make)), in_graph=False)
    sys.exit(harness.bench(sys.argv[1:]))
