"""Streams of submissions whose verdicts are known. They are written by a model, in the style of generated kernels."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from string import Template


@dataclass(frozen=True)
class Sample:
    problem: str
    submission: str
    verdict: str
    timeout: float = 300


def _problem(model: str, inputs: str) -> str:
    functions = f"def get_inputs():\n    return [{inputs}]\ndef get_init_inputs():\n    return []\n"
    return f"import torch\nfrom torch import nn\nclass Model(nn.Module):\n{model}\n{functions}"


# The body of forward, its verdict, and its share in percent.
SMALL = (
    ("return x.unfold(-1, 2, 2).amax(-1)", "correct", 40),
    ("return x.unfold(-1, 2, 2).amax(-1).relu()", "wrong", 20),
    ("return x.unfold(-1, 2, 2).amin(-1)", "wrong", 15),
    ("return x.unfold(", "does not compile", 10),
    ("return x.view(7)", "crashed", 7),
    ("__import__('ctypes').string_at(0)", "crashed", 5),
    ("while True: pass", "timed out", 3),
)


def mixed(count: int) -> Iterator[Sample]:
    """Small ones for four problems, in random order."""
    generator = random.Random(0)
    pool = "    def forward(self, x):\n        return torch.max_pool1d(x, 2)"
    for number, (body, verdict, _) in enumerate(generator.choices(SMALL, [kind[2] for kind in SMALL], k=count)):
        problem = _problem(pool, f"torch.rand(4, 3, {generator.choice((50, 64, 98, 130))})")
        code = (
            f"# {number}\nimport torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        {body}\n"
        )
        yield Sample(problem, code, verdict, 3 if verdict == "timed out" else 300)


TILES = ((64, 4), (128, 4), (128, 8), (64, 8))
NO_SUCH_NAME = ("tl.program_id(0)", "tl.block_id(0)", "does not compile")
NO_COLON = ("class ModelNew(nn.Module):", "class ModelNew(nn.Module)", "does not compile")
FAR_STORE = ("tl.store(y +", "tl.store(y + (1 << 40) +", "crashed")
# By template: the reference, its inputs, and edits that make it wrong.
TRITON = {
    "softmax": (
        "    def forward(self, x):\n        return x.softmax(1)",
        "torch.rand(4096, 4000)",
        (
            (" - tl.max(values, 0)", ""),
            ("other=-float('inf')", "other=0.0"),
            ("tl.exp(", "tl.exp2("),
            ("columns < width", "columns < width - 1"),
            ("/ tl.sum(powers, 0)", "/ (tl.sum(powers, 0) + 1.0)"),
        ),
    ),
    "layer_norm": (
        "    def __init__(self):\n        super().__init__()\n        self.norm = nn.LayerNorm(4000)\n"
        "    def forward(self, x):\n        return self.norm(x)",
        "torch.rand(4096, 4000)",
        (
            (" + tl.load(bias + columns, inside)", ""),
            ("tl.where(inside, values - mean, 0.0)", "values - mean"),
            ("* centred, 0) / width", "* centred, 0) / (width - 1)"),
            ("+ 1e-5", "+ 1e-3"),
            ("tl.sum(values, 0) / width", "tl.sum(values, 0) / BLOCK"),
        ),
    ),
    "linear_relu": (
        "    def __init__(self):\n        super().__init__()\n        self.linear = nn.Linear(2048, 2048)\n"
        "    def forward(self, x):\n        return self.linear(x).relu()",
        "torch.rand(1024, 2048)",
        (
            ("'ieee'", "'tf32'"),
            (" + tl.load(bias + columns)[None, :]", ""),
            ("range(0, depth, 32)", "range(32, depth, 32)"),
            ("tl.maximum(total, 0.0)", "total"),
            ("total += ", "total = "),
        ),
    ),
}


def triton() -> Iterator[Sample]:
    """Sixteen for each problem: eight right, five wrong, two that do not compile, and one with a GPU fault."""
    for name, (model, inputs, faults) in TRITON.items():
        template = Template(Path(__file__).with_name(f"{name}.py.in").read_text())
        edits = (
            [("", "", "correct")] * 8 + [(*fault, "wrong") for fault in faults] + [NO_SUCH_NAME, NO_COLON, FAR_STORE]
        )
        random.Random(name).shuffle(edits)
        for number, ((old, new, verdict), (tile, warps)) in enumerate(zip(edits, itertools.cycle(TILES))):
            code = template.substitute(tile=tile, warps=warps, kernel=f"{name}_{number}")
            yield Sample(_problem(model, inputs), code.replace(old, new), verdict)
