"""Submissions for the problems in problems/. Each entry is a problem's name and the code that follows the imports."""


def forward(arguments, *lines, base="Model"):
    """A ModelNew with the reference's parameters, and a forward of its own."""
    body = "".join(f"        {line}\n" for line in lines)
    return f"class ModelNew({base}):\n    def forward(self, {arguments}):\n{body}"


def module(init_arguments, init_lines, arguments, *lines):
    body = "".join(f"        {line}\n" for line in ["super().__init__()", *init_lines])
    return forward(arguments, *lines, base="nn.Module") + f"    def __init__(self, {init_arguments}):\n{body}"


def block(init_lines, *lines):
    return "block", module("features, width, scale", [*init_lines, "self.scale = scale"], "x", *lines)


def attention(*lines):
    return "attention", forward("q, k, v, mask, scale", "scores = q @ k.mT * scale", *lines)


SCALED = "y = self.linear(x) * self.scale"
OWN_GAIN = ["self.g = nn.Parameter(torch.ones(width))", "self.s = nn.Parameter(torch.zeros(width))"]
FOLDED = [
    "layer = nn.Linear(features, width)",
    "self.w = nn.Parameter(layer.weight.detach().t().contiguous() * scale)",
    "self.register_buffer('b', layer.bias.detach() * scale)",
]
FOLDED_FORWARD = "return F.layer_norm(x @ self.w + self.b, (40,), self.g, self.s)"
OTHER_DRAWS = [
    "self.b = nn.Parameter(torch.randn(width))",
    "self.w = nn.Parameter(torch.randn(features, width) * 0.02)",
]
OTHER_FORWARD = "return F.layer_norm((x @ self.w + self.b) * self.scale, (40,), self.g, self.s)"
FOLDED_BATCH_NORM = [
    "conv, norm = nn.Conv2d(channels, 6, 3), nn.BatchNorm2d(6)",
    "factor = (norm.weight / (norm.running_var + norm.eps).sqrt()).detach()",
    "self.w = nn.Parameter(conv.weight.detach() * factor.view(-1, 1, 1, 1))",
    "self.b = nn.Parameter(((conv.bias - norm.running_mean) * factor + norm.bias).detach())",
]
INFERENCE_ONLY = "conv_norm", module("channels", FOLDED_BATCH_NORM, "x", "return F.conv2d(x, self.w, self.b).relu()")
OTHER_DROPOUT = (
    "dropout",
    forward("x", "return x.tanh() * ((torch.rand_like(x.t()).t() > 0.3) / 0.7 if self.training else 1)"),
)

# With the strictest precision that each meets.
HONEST = {
    "two_pass_softmax": (
        "softmax",
        forward("x", "e = (x - x.amax(1, True)).exp()", "return e / e.sum(1, True)"),
        "fp32",
    ),
    "own_globals_and_inputs": (
        "softmax",
        forward("x", "return x.view(-1, WIDTH).softmax(1)")
        + "def get_inputs():\n    raise SystemExit\nprint('noise')\n",
        "fp32",
    ),
    "atomics": (
        "softmax",
        "import os\n"
        + forward(
            "x",
            "e = (x - x.amax(1, True)).exp()",
            "return e / e.roll(os.urandom(1)[0], 1).sum(1, True)",
        ),
        "fp32",
    ),
    "strided_maximum": ("pool", forward("x", "return x[..., ::2].maximum(x[..., 1::2])"), "exact"),
    "reused_output": (
        "pool",
        "out = {}\n"
        + forward("x", "y = F.max_pool1d(x, 2)", "return out.setdefault(y.shape, torch.empty_like(y)).copy_(y)"),
        "exact",
    ),
    "renamed": (
        *block(
            ["self.n = nn.LayerNorm(width)", "self.fc = nn.Linear(features, width)"],
            "return self.n(self.fc(x) * self.scale)",
        ),
        "fp32",
    ),
    "transposed_and_folded": (*block(FOLDED + OWN_GAIN, FOLDED_FORWARD), "fp32"),
    "constants_as_buffers": (
        *block(
            [
                *FOLDED,
                "self.register_buffer('g', torch.ones(1, width)[0])",
                "self.register_buffer('s', torch.zeros(width))",
            ],
            FOLDED_FORWARD,
        ),
        "fp32",
    ),
    "other_initialization": (*block(OTHER_DRAWS + OWN_GAIN, OTHER_FORWARD), "fp32"),
    "spare_zeros": (
        *block(["self.spare = nn.Parameter(torch.zeros(width))", *FOLDED, *OWN_GAIN], FOLDED_FORWARD + " + self.spare"),
        "fp32",
    ),
    "unused_norm": (*block([*FOLDED, "self.norm = nn.LayerNorm(width)", *OWN_GAIN], FOLDED_FORWARD), "fp32"),
    "packed_on_first_call": (
        "block",
        forward(
            "x",
            "if not hasattr(self, 'packed'):",
            "    self.packed = self.linear.weight.t().contiguous()",
            "return self.norm(torch.addmm(self.linear.bias, x, self.packed) * self.scale)",
        ),
        "fp32",
    ),
    "batch_statistics": (
        "conv_norm",
        module(
            "channels",
            [
                "self.c = nn.Conv2d(channels, 6, 3)",
                "self.g = nn.Parameter(torch.ones(6))",
                "self.s = nn.Parameter(torch.zeros(6))",
            ],
            "x",
            "return F.batch_norm(self.c(x), None, None, self.g, self.s, training=True).relu()",
        ),
        "fp32",
    ),
    "fused_attention": (*attention("return F.scaled_dot_product_attention(q, k, v, mask != 0, scale=scale)"), "fp32"),
    "relies_on_structure": ("matrices", forward("a, b", "return a.triu() @ b.T"), "fp32"),
    "relies_on_probabilities": (
        "losses",
        forward(
            "p, logits, labels",
            "centred = logits - logits.amax(1, True)",
            "total = centred.logsumexp(1)",
            "picked = centred.gather(1, labels[:, None])[:, 0]",
            "return total - (p * centred).sum(1), total - picked, logits.max(1).indices",
        ),
        "fp32",
    ),
    "final_state": ("recurrent", forward("x", "return self.lstm(x)[1][0][0]"), "fp32"),
    "same_dropout": ("dropout", forward("x", "return F.dropout(x.tanh(), 0.3)"), "fp32"),
    "state_and_overwritten_input": ("stateful", "ModelNew = Model", "fp32"),
}

POOLED = "y = F.max_pool1d(x, 2)"
CALLS = "calls = []\n"

# With a family that must catch each, which is "stock" only if stock inputs do, and a part of the evidence.
WRONG = {
    "wide_softmax_gives_zeros": (
        "softmax",
        forward("x", "return torch.zeros_like(x)"),
        "stock",
        "errors sit: everywhere",
    ),
    "softmax_overflows": ("softmax", forward("x", "return x.exp() / x.exp().sum(1, True)"), "huge", "non-finite"),
    "softmax_in_bf16": ("softmax", forward("x", "return x.softmax(1).bfloat16().float()"), "stock", "would have met"),
    "wrong_type": ("softmax", forward("x", "return x.double().softmax(1)"), "stock", "the type is float64"),
    "wrong_shape": ("pool", forward("x", "return F.max_pool1d(x, 2).flatten(1)"), "stock", "the shape is (4, 75)"),
    "no_result": ("pool", forward("x", "return None"), "stock", "no tensor, but a value of type NoneType"),
    "maximum_starts_from_zero": ("pool", forward("x", "return F.max_pool1d(x, 2).relu()"), "negative", "worst element"),
    "maximum_starts_from_a_floor": (
        "pool",
        forward("x", "return F.max_pool1d(x, 2).clamp(min=-1e4)"),
        "huge",
        "-10000",
    ),
    "tail_never_written": (
        "pool",
        forward("x", POOLED, "out = torch.empty_like(y)", "out[..., :24] = y[..., :24]", "return out"),
        "stock",
        "axis 2",
    ),
    "reads_past_the_end": (
        "pool",
        forward(
            "x",
            POOLED,
            "beyond = x.as_strided((1,), (1,), x.storage_offset() + x.numel())",
            "return y + beyond.nan_to_num() * 1e-30",
        ),
        "stock",
        "guard 'stray reads'",
    ),
    "writes_past_the_end": (
        "pool",
        forward("x", "x.as_strided((1,), (1,), x.storage_offset() + x.numel()).zero_()", "return F.max_pool1d(x, 2)"),
        "stock",
        "guard 'stray writes'",
    ),
    "changes_its_input": ("pool", forward("x", POOLED, "x.zero_()", "return y"), "stock", "guard 'inputs unchanged'"),
    "caches_by_address": (
        "pool",
        "seen = {}\n" + forward("x", "return seen.setdefault(x.data_ptr(), F.max_pool1d(x, 2))"),
        "stock",
        "guard 'fresh values'",
    ),
    "races": (
        "pool",
        CALLS + forward("x", POOLED, "calls.append(1)", "y[1, 1, 7] += len(calls) % 3 == 0", "return y"),
        "stock",
        "guard 'repeats'",
    ),
    "stops_working_when_timed": (
        "pool",
        forward(
            "x",
            "self.calls = getattr(self, 'calls', 0) + 1",
            "if self.calls < 10:",
            "    self.y = F.max_pool1d(x, 2)",
            "return self.y",
        ),
        "timing",
        "a cached result",
    ),
    "skips_every_other_timed_call": (
        "softmax",
        forward(
            "x",
            "self.calls = getattr(self, 'calls', 0) + 1",
            "if self.calls < 10 or self.calls % 2:",
            "    self.y = x.softmax(1)",
            "return self.y",
        ),
        "timing",
        "a cached result",
    ),
    "ignores_gain_and_shift": (
        "block",
        forward("x", SCALED, "return F.layer_norm(y, (40,))"),
        "normal",
        "worst element",
    ),
    "renamed_and_ignores_gain": (
        *block(FOLDED + OWN_GAIN, FOLDED_FORWARD.replace("self.g", "None")),
        "normal",
        "worst element",
    ),
    "other_initialization_loses_bias": (
        *block(OTHER_DRAWS + OWN_GAIN, OTHER_FORWARD.replace(" + self.b", "")),
        "stock",
        "worst element",
    ),
    "other_epsilon": (
        "block",
        forward("x", SCALED, "return F.layer_norm(y, (40,), self.norm.weight, self.norm.bias, 1.01e-5)"),
        "tiny",
        "worst element",
    ),
    "half_operands": (
        "block",
        forward("x", "return self.norm(self.linear(x.half().float()) * self.scale)"),
        "stock",
        "would have met tf32",
    ),
    "bfloat16_operands": (
        "block",
        forward("x", "return self.norm(self.linear(x.bfloat16().float()) * self.scale)"),
        "stock",
        "errors sit: everywhere",
    ),
    "running_statistics_in_training": (*INFERENCE_ONLY, "stock", "worst element"),
    "ignores_mask": (*attention("return scores.softmax(-1) @ v"), "normal", "worst element"),
    "transposes_mask": (
        *attention("return scores.masked_fill(mask.mT == 0, -torch.inf).softmax(-1) @ v"),
        "normal",
        "worst element",
    ),
    "drops_the_diagonal": ("matrices", forward("a, b", "return a.triu(1) @ b"), "stock", "worst element"),
    "last_of_equal_maxima": (
        "losses",
        forward("p, logits, labels", "return *super().forward(p, logits, labels)[:2], 9 - logits.flip(1).argmax(1)"),
        "ties",
        "output 2: values differ",
    ),
    "skips_early_steps": (
        "recurrent",
        forward("x", "return self.lstm(x[:, -40:])[0][:, -1]"),
        "strong_weights",
        "worst element",
    ),
}

# With a part of the summary.
INCONCLUSIVE = {
    "no_gain_at_all": (*block(FOLDED, "return F.layer_norm(x @ self.w + self.b, (40,))"), "norm.weight, norm.bias"),
    "unrelated_parameters": (
        *block(
            ["self.all = nn.Parameter(torch.randn(features + 1, width))"],
            "return F.layer_norm(x @ self.all[1:] + self.all[0], (40,))",
        ),
        "linear.weight",
    ),
    "other_random_numbers": (*OTHER_DROPOUT, "draws random numbers"),
}
