"""The volume modules and the LSTM in training, in 16 bits and in converted models, beside torch.nn's."""

import copy
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from test_modules import Deconv, Head
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint

import assay.nn

LAST = torch.channels_last_3d


def volume(channels=4):
    return [torch.randn(2, channels, 4, 5, 6)]


def packed(*state):
    return [pack_padded_sequence(torch.randn(6, 4, 5), [3, 6, 1, 4], enforce_sorted=False), *state]


def state(cells, h, c):
    return torch.randn(cells, 4, h), torch.randn(cells, 4, c)


BOTH_WAYS = {"bidirectional": True}
PROJECTED = {"bidirectional": True, "proj_size": 3}
# PyTorch's class, its arguments, and the inputs.
CASES = {
    "pool": (nn.MaxPool3d, (3, (1, 2, 2), 1), {}, volume),
    "pool_indices": (nn.MaxPool3d, (2,), {"return_indices": True, "ceil_mode": True}, lambda: [volume()[0][0]]),
    "conv": (nn.ConvTranspose3d, (4, 6, (2, 3, 3), 2, 1, 1, 2), {}, volume),
    "conv_unbatched": (nn.ConvTranspose3d, (4, 3, 2), {"bias": False, "dilation": 2}, lambda: [volume()[0][0]]),
    "conv_last": (nn.ConvTranspose3d, (8, 8, 2, 2), {}, lambda: [volume(8)[0].contiguous(memory_format=LAST)]),
    "deconv": (Deconv, (4, 3, 3, 2, 1, 1, 1.0, 12, 2), {}, volume),
    "lstm": (nn.LSTM, (5, 6, 2), BOTH_WAYS, lambda: [torch.randn(7, 4, 5), state(4, 6, 6)]),
    "lstm_batch_first": (nn.LSTM, (5, 6, 1, False, True), {}, lambda: [torch.randn(3, 7, 5)]),
    "lstm_projected": (nn.LSTM, (5, 6, 2), PROJECTED, lambda: [torch.randn(7, 4, 5), state(4, 3, 6)]),
    "lstm_projected_unbatched": (nn.LSTM, (5, 6), {"proj_size": 2}, lambda: [torch.randn(7, 5)]),
    "lstm_packed": (nn.LSTM, (5, 6, 2), BOTH_WAYS, lambda: packed(state(4, 6, 6))),
    "lstm_packed_projected": (nn.LSTM, (5, 6), PROJECTED, lambda: packed(state(2, 3, 6))),
    "head": (Head, (5, 6, 2, 4), {}, lambda: [torch.randn(4, 7, 5), *state(4, 6, 6)]),
}
DENSE = [name for name in CASES if "packed" not in name]


def floats_to(values, device, dtype):
    def move(tensor):
        return tensor.detach().to(device, dtype).requires_grad_()

    return [
        PackedSequence(move(value.data), value.batch_sizes, *(order.to(device) for order in value[2:]))
        if isinstance(value, PackedSequence)
        else tree_map_only(torch.Tensor, move, value)
        for value in values
    ]


def floats_in(values):
    return [leaf for leaf in tree_leaves(values) if leaf is not None and leaf.is_floating_point()]


def step(module, inputs, call=None, **options):
    """The results and all gradients, under upstream gradients that every type holds exactly."""
    results = floats_in((module if call is None else call)(*inputs))
    generator = torch.Generator().manual_seed(1)
    upstream = [torch.randint(-4, 5, y.shape, generator=generator).to(y) / 4 for y in results]
    return [*results, *torch.autograd.grad(results, [*floats_in(inputs), *module.parameters()], upstream, **options)]


class Pair:
    """Our module on the device and PyTorch's in float64, with the same values."""

    def __init__(self, name, device, dtype=torch.float32):
        kind, arguments, options, make_inputs = CASES[name]
        torch.manual_seed(0)
        self.theirs = kind(*arguments, **options).to(dtype).double()
        if own := {Deconv: assay.nn.DeconvNormPoolGelu, Head: assay.nn.BiLSTMHead}.get(kind):
            self.ours = own(*arguments, precision="fp32")
            self.ours.load_state_dict(self.theirs.state_dict())
        else:
            self.ours = assay.nn.convert(copy.deepcopy(self.theirs), precision="fp32")
        self.ours.to(device, dtype)
        self.inputs = floats_to(make_inputs(), device, dtype)
        self.wide_inputs = floats_to(self.inputs, "cpu", torch.float64)

    def expect(self, actual, error=1e-5, expected=None):
        expected = expected or step(self.theirs, self.wide_inputs)
        sizes = [float(truth.detach().abs().max()) for truth in expected]
        for value, truth, size in zip(actual, expected, sizes, strict=True):
            # The norm cancels two parameters, so their gradients give no scale.
            allowed = error * (size if size > 1e-9 else max(sizes))
            torch.testing.assert_close(value.cpu().double(), truth, atol=allowed, rtol=0)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.float16, 4e-3), (torch.bfloat16, 3e-2)])
@pytest.mark.parametrize("name", CASES)
def test_gradients_are_pytorchs_and_repeat(name, dtype, error, device):
    pair = Pair(name, device, dtype)
    first = step(pair.ours, pair.inputs)
    pair.expect(first, error)
    assert all(value.dtype == dtype for value in first)
    assert all(map(torch.equal, first, step(pair.ours, pair.inputs)))


@pytest.mark.parametrize("name", CASES)
def test_autocast_gives_float32_gradients(name, device):
    pair = Pair(name, device)
    found = step(pair.ours, pair.inputs, torch.autocast(device, torch.bfloat16)(pair.ours))
    assert found[0].dtype == (torch.float32 if "pool" in name else torch.bfloat16)
    assert found[-1].dtype == torch.float32
    pair.expect(found, 4e-2)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", DENSE)
def test_a_step_compiles_to_one_graph(name, dynamic, device):
    pair = Pair(name, device)
    torch.compiler.reset()
    pair.expect(
        step(pair.ours, pair.inputs, torch.compile(pair.ours, fullgraph=True, dynamic=dynamic, backend="aot_eager"))
    )


def test_inductor_compiles_an_lstm_that_has_gradients(device):
    lstm, x = assay.nn.LSTM(4, 8).to(device).eval(), torch.randn(5, 3, 4, device=device)
    torch.testing.assert_close(torch.compile(lstm)(x), lstm(x), atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", ["pool", "conv_last", "deconv", "lstm", "lstm_packed", "head"])
def test_every_operator_of_a_step_passes_opcheck(name, device):
    pair, calls = Pair(name, device), []

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func.namespace == "assay":
                calls.append((func, tree_map_only(torch.Tensor, torch.Tensor.detach, args)))
            return func(*args, **(kwargs or {}))

    with Recording():
        step(pair.ours, pair.inputs)
    assert len(calls) == 2
    for operator, arguments in calls:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_the_kept_means_are_what_the_gelu_takes(device):
    shapes = (2, 4, 3, 3, 6), (4, 3, 2, 2, 2), (3,), (), (12,), (12,)
    x, weight, bias, offset, gain, shift = tensors = [torch.randn(shape, device=device) for shape in shapes]
    operator = torch.ops.assay._deconv_norm_pool_gelu_with_means
    arguments = *tensors, [2] * 3, [2] * 3, [0] * 3, [0] * 3, 1, [1] * 3, 1e-5, "fp32"
    convolved = nn.functional.conv_transpose3d(x.double(), weight.double(), bias.double(), 2) + offset
    means = nn.functional.avg_pool3d(nn.functional.layer_norm(convolved, [12], gain.double(), shift.double()), 2)
    torch.testing.assert_close(operator(*arguments), (nn.functional.gelu(means).float(), means.float()))
    assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_a_nan_that_only_the_dropped_planes_see_reaches_the_gradients(device):
    sizes = 2, 3, 1, 1, 0, 0, 1.0, 6, 2
    ours, theirs = assay.nn.DeconvNormPoolGelu(*sizes).to(device), Deconv(*sizes).to(device)
    x = torch.randn(1, 2, 3, 3, 6, device=device)
    x[0, 0, 2, 0, 1] = torch.nan
    found, expected = (
        torch.autograd.grad(module(x.requires_grad_()).sum(), [x, module.norm.weight, module.norm.bias])
        for module in (ours, theirs)
    )
    assert expected[0].isnan().any()
    for one, other in zip(found, expected, strict=True):
        assert torch.equal(one.isnan(), other.isnan())


@pytest.mark.parametrize("name", ["pool", "conv", "deconv", "lstm"])
def test_checkpointing_changes_nothing(name, device):
    pair = Pair(name, device)
    found = step(pair.ours, pair.inputs, lambda *inputs: checkpoint(pair.ours, *inputs, use_reentrant=False))
    assert all(map(torch.equal, found, step(pair.ours, pair.inputs)))


@pytest.mark.parametrize("name", ["conv", "deconv", "lstm", "head"])
def test_frozen_tensors_get_no_gradient_and_change_no_other(name, device):
    pair = Pair(name, device)
    parameters = list(pair.ours.parameters())
    whole = torch.autograd.grad(floats_in(pair.ours(*pair.inputs))[0].sum(), parameters)
    for i, parameter in enumerate(parameters):
        pair.ours.requires_grad_(False)
        inputs = tree_map_only(torch.Tensor, torch.Tensor.detach, pair.inputs)
        parameter.requires_grad_()
        floats_in(pair.ours(*inputs))[0].sum().backward()
        assert torch.equal(parameter.grad, whole[i])


@pytest.mark.parametrize("name", ["pool", "conv", "deconv", "lstm", "lstm_packed", "head"])
def test_pytorch_serves_a_second_derivative_and_says_so(name, device):
    def penalized(module, inputs):
        leaves = [*floats_in(inputs), *module.parameters()]
        loss = sum(y.sin().sum() for y in floats_in(module(*inputs)))
        [slope] = torch.autograd.grad(loss, leaves[0], create_graph=True)
        return torch.autograd.grad(slope.square().sum(), leaves, materialize_grads=True)

    pair = Pair(name, device)
    assay.nn.warn_of_fallbacks()
    try:
        with (
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
            pytest.warns(UserWarning, match="create_graph"),
        ):
            found = penalized(pair.ours, pair.inputs)
    finally:
        assay.nn.warn_of_fallbacks(False)
    pair.expect(found, 1e-4, penalized(pair.theirs, pair.wide_inputs))


@pytest.mark.parametrize("name", ["conv", "deconv", "lstm"])
def test_create_graph_counts_no_path_twice(name, device):
    """One argument depends on another here."""
    x = torch.randn(2, 2, 2, 2, 4, device=device, requires_grad=True)
    if name == "lstm":
        module = assay.nn.LSTM(4, 4, precision="fp32").to(device)
        h = x[0, 0, :1]
        y = module(x[1, 0], module(x[1, 1], (h, h))[1])[0]
    else:
        conv = assay.nn.ConvTranspose3d(2, 2, 1, precision="fp32")
        module = conv if name == "conv" else assay.nn.DeconvNormPoolGelu(2, 2, 1, 1, 0, 0, 1.0, 4, 1, precision="fp32")
        y = module.to(device)(module(x))
    leaves = [x, *module.parameters()]
    expected = torch.autograd.grad(y.square().sum(), leaves, retain_graph=True)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = torch.autograd.grad(y.square().sum(), leaves, create_graph=True)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["pool", "conv", "deconv", "lstm"])
def test_a_jacobian_can_be_vectorized(name):
    pair = Pair(name, "cpu")

    def some(x):
        return floats_in(pair.ours(x))[0].flatten()[:3]

    found, expected = (torch.autograd.functional.jacobian(some, pair.inputs[0], vectorize=v) for v in (True, False))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(("name", "layer"), [("deconv", "conv_transpose"), ("head", "fc"), ("head", "lstm")])
def test_a_hook_on_a_submodule_runs(name, layer, device):
    pair, calls = Pair(name, device), []
    getattr(pair.ours, layer).register_forward_pre_hook(lambda *_: calls.append(1))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        pair.expect(step(pair.ours, pair.inputs), 1e-4)
    assert calls == [1]


@pytest.mark.parametrize("name", ["conv", "deconv", "lstm", "head"])
def test_weights_on_the_meta_device_are_refused(name):
    pair = Pair(name, "cpu")
    with pytest.raises(RuntimeError, match="meta device"):
        pair.ours.to("meta")(*pair.inputs)


@pytest.mark.parametrize("name", CASES)
def test_pytorch_serves_float64_and_says_so_if_asked(name):
    pair = Pair(name, "cpu", torch.float64)
    pair.ours.load_state_dict(pair.theirs.state_dict())
    with warnings.catch_warnings(record=True) as caught:
        pair.expect(step(pair.ours, pair.inputs), 1e-12)
    assert not [warning for warning in caught if "PyTorch serves" in str(warning.message)]
    assay.nn.warn_of_fallbacks()
    try:
        with pytest.warns(UserWarning, match="PyTorch serves torch.float64"):
            pair.ours(*pair.inputs)
    finally:
        assay.nn.warn_of_fallbacks(False)


def test_torch_func_goes_to_pytorch():
    pair = Pair("conv", "cpu")
    [x] = pair.inputs
    [expected] = torch.autograd.grad(pair.ours(x).square().sum(), x)
    torch.testing.assert_close(torch.func.grad(lambda x: pair.ours(x).square().sum())(x), expected)


@pytest.mark.parametrize("make", [lambda: nn.MaxPool3d(2), lambda: nn.ConvTranspose3d(4, 3, 2)])
def test_the_layout_is_kept_only_on_request(make, device):
    x = volume()[0].to(device, memory_format=LAST).requires_grad_()
    kept = assay.nn.convert(make().to(device))
    plain = assay.nn.convert(make().to(device), keep_layout=False)
    assert plain(x).is_contiguous()
    assert kept(x.contiguous()).is_contiguous()
    assert kept(x).is_contiguous(memory_format=LAST)
    assert torch.autograd.grad(kept(x).sum(), x)[0].is_contiguous(memory_format=LAST)


def test_convert_keeps_parameters_and_hooks_and_leaves_subclasses():
    class Doubled(nn.MaxPool3d):
        def forward(self, input):
            return 2 * super().forward(input)

    model = nn.Sequential(nn.ConvTranspose3d(4, 3, 2), nn.Sequential(nn.MaxPool3d(2)), Doubled(1))
    [x], calls = volume(), []
    model[0].register_forward_hook(lambda *_: calls.append(1))
    expected, before = model(x), dict(model.named_parameters())
    assert assay.nn.convert(model, precision="fp32") is model
    assert [type(layer) for layer in (model[0], model[1][0], model[2])] == [
        assay.nn.ConvTranspose3d,
        assay.nn.MaxPool3d,
        Doubled,
    ]
    assert all(parameter is before[name] for name, parameter in model.named_parameters())
    torch.testing.assert_close(model(x), expected)
    assert len(calls) == 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_fused_operator_has_a_differentiable_gradient_in_16_bits(dtype, device):
    module = assay.nn.DeconvNormPoolGelu(2, 3, 3, 2, 1, 0, 0.5, 7, 2).to(device, dtype)
    x = torch.randn(2, 2, 3, 3, 4, device=device, dtype=dtype, requires_grad=True)
    (expected,) = torch.autograd.grad(module(x).sum(), x)
    for found in (
        torch.autograd.grad(module(x).sum(), x, create_graph=True)[0],
        torch.func.grad(lambda x: module(x).sum())(x),
    ):
        assert (found - expected).abs().max() < 0.1 * expected.abs().max()


@pytest.mark.parametrize("options", [{"bias": False}, {"elementwise_affine": False}])
def test_the_fused_operator_takes_a_norm_without_parameters(options, device):
    module = assay.nn.DeconvNormPoolGelu(2, 3, 3, 2, 1, 0, 0.5, 7, 2).to(device)
    x = torch.randn(2, 2, 3, 3, 4, device=device)
    expected = module(x)
    module.norm = nn.LayerNorm(7, device=device, **options)
    torch.testing.assert_close(module(x), expected, atol=1e-2, rtol=0)


@pytest.mark.parametrize("records", [False, True])
def test_a_bad_pool_is_a_runtime_error_with_and_without_gradients(records):
    module = assay.nn.DeconvNormPoolGelu(2, 3, 3, 2, 1, 0, 0.5, 7, (2, 2))
    with torch.set_grad_enabled(records), pytest.raises(RuntimeError, match="pool must be one number or three"):
        module(torch.randn(2, 2, 3, 3, 4))


def test_a_float_for_a_size_is_named():
    with pytest.raises(RuntimeError, match=r"must be integers, but one is 2\.0"):
        assay.nn.DeconvNormPoolGelu(2, 3, 3, 2, 1, 0, 0.5, 7, 2.0)


def test_a_small_fused_operator_saves_only_its_arguments(device):
    pair, sizes = Pair("deconv", device), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()), lambda _: None):
        pair.ours(*pair.inputs)
    assert sum(sizes) == sum(tensor.numel() for tensor in (*pair.inputs, *pair.ours.parameters()))


def test_dropout_acts_between_layers_in_training_alone(device):
    lstm = assay.nn.LSTM(5, 6, 2, dropout=1.0, precision="fp32").to(device)
    theirs = nn.LSTM(5, 6, 2, dropout=1.0)
    theirs.load_state_dict(lstm.state_dict())
    x = torch.randn(7, 3, 5)
    for training in (True, False):
        torch.testing.assert_close(lstm.train(training)(x.to(device)), theirs.train(training)(x), check_device=False)


@pytest.mark.parametrize("hidden", [6, 300])
@pytest.mark.parametrize("precision", ["fp32", "tf32"])
def test_an_infinite_input_saturates_the_gates(precision, hidden, device):
    theirs, x = nn.LSTM(5, hidden, batch_first=True), torch.randn(3, 4, 5)
    x[0, 1, 2], x[2, 0, 0] = torch.inf, -torch.inf
    ours = assay.nn.convert(copy.deepcopy(theirs), precision=precision).to(device)
    with torch.no_grad():
        torch.testing.assert_close(ours(x.to(device)), theirs(x), atol=2e-3, rtol=0, check_device=False)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["pool", "conv", "deconv", "lstm", "lstm_packed"])
def test_a_step_replays_from_a_cuda_graph(name, gpu):
    pair = Pair(name, "cuda")
    leaves = [*floats_in(pair.inputs), *pair.ours.parameters()]

    def gradients():
        return torch.autograd.grad(floats_in(pair.ours(*pair.inputs))[0].square().sum(), leaves)

    with torch.cuda.stream(torch.cuda.Stream()):
        gradients()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = gradients()
    leaves[0].detach().mul_(0.5)
    graph.replay()
    assert all(map(torch.equal, found, gradients()))


@pytest.mark.gpu
def test_wide_lstms_on_two_streams_do_not_deadlock(gpu):
    lstm, x = assay.nn.LSTM(16, 1024).cuda().requires_grad_(False), torch.randn(50, 16, 16, device="cuda")
    expected, results = lstm(x)[0], []
    torch.cuda.synchronize()
    for stream in [torch.cuda.Stream(), torch.cuda.Stream()] * 8:
        with torch.cuda.stream(stream):
            results.append(lstm(x)[0])
    torch.cuda.synchronize()
    assert all(torch.equal(result, expected) for result in results)


def test_a_tagger_on_packed_sequences_trains_as_pytorchs_does(device):
    """Each word's tag is the sum of its neighbours, so it takes both directions."""

    def losses(layers):
        embedding, lstm, head = layers
        optimizer, generator, found = torch.optim.Adam(layers.parameters(), 2e-2), torch.Generator().manual_seed(0), []
        for _ in range(120):
            words = torch.randint(1, 4, (9, 16), generator=generator)
            lengths = torch.randint(2, 10, (16,), generator=generator)
            words = (words * (torch.arange(9)[:, None] < lengths)).to(device)
            around = nn.functional.pad(words, (0, 0, 1, 1))
            tags = (around[2:] + around[:-2]).masked_fill(words == 0, -100)
            sequences = lstm(pack_padded_sequence(embedding(words), lengths, enforce_sorted=False))[0]
            loss = nn.functional.cross_entropy(head(pad_packed_sequence(sequences, total_length=9)[0]).mT, tags)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            found.append(loss.item())
        return torch.tensor(found)

    torch.manual_seed(0)
    layers = nn.ModuleList([nn.Embedding(4, 8), nn.LSTM(8, 16, 2, bidirectional=True), nn.Linear(32, 7)]).to(device)
    ours = losses(assay.nn.convert(copy.deepcopy(layers), precision="fp32"))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        torch.testing.assert_close(ours, losses(layers), atol=2e-3, rtol=0)
    assert ours[-1] < ours[0] / 4


def test_the_unet_example_trains_alike_with_both(device):
    script = Path(__file__).parents[2] / "examples/unet3d/train.py"
    # With AVX-512, PyTorch's own bfloat16 Conv3d can give garbage as its weight's gradient on a volume of 2x2x2.
    size = 16 if device == "cpu" else 8
    command = [sys.executable, script, "--steps=20", f"--size={size}", "--width=8", f"--device={device}"]
    rows = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[1:-1]
    theirs, ours = torch.tensor([[float(word) for word in row.split()[1:]] for row in rows]).T
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)
    assert ours[-1] < ours[0]
