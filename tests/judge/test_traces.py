"""assay-judge DIR --solution: the files of FlashInfer-Bench and SOL-ExecBench."""

import json
import os
import resource
import sys

import pytest
import torch
from safetensors.torch import save_file

from assay.checking.errors import Mismatch
from assay.judge.__main__ import main
from assay.judge.formats.problem import Problem, execute
from assay.judge.formats.traces import records
from assay.judge.formats.traces.draws import draw
from assay.judge.formats.traces.folders import read_benchmark
from assay.judge.formats.traces.schema import TensorSpec
from assay.judge.formats.traces.solutions import read_solution, unpack
from assay.judge.formats.traces.sources import problem_source, submission_source
from assay.judge.job import BadCall
from assay.judge.result import Result, error_judgement

REFERENCE = """
import torch
def run(x, gain):
    return torch.cat([x, x], 1) * gain, x.sum(1)
def make(values, device):
    return {"x": torch.full((values["rows"], values["width"]), 7.0, device=device), "gain": values["twice"]}
"""
DEFINITION = {
    "name": "repeat",
    "op_type": "copy",
    "axes": {
        "rows": {"type": "var"},
        "width": {"type": "const", "value": 8},
        "twice": {"type": "expr", "expression": "2 * width"},
    },
    "inputs": {"x": {"shape": ["rows", "width"], "dtype": "float32"}, "gain": {"shape": None, "dtype": "float32"}},
    "outputs": {"y": {"shape": ["rows", "twice"], "dtype": "float32"}, "sums": {"shape": ["rows"], "dtype": "float32"}},
    "reference": REFERENCE,
}
GAIN = {"type": "scalar", "value": 1.5}
WORKLOAD = {"uuid": "first", "axes": {"rows": 4}, "inputs": {"x": {"type": "random"}, "gain": GAIN}}
STORED = {"inputs": {"x": {"type": "safetensors", "path": "blob/x.safetensors", "tensor_key": "x"}, "gain": GAIN}}
PASSED_IN = "def run(x, gain, y, sums):\n    y.copy_(x.repeat(1, 2) * gain)\n    sums.copy_(x.sum(1))\n"
RETURNS = {"destination_passing_style": False}
FLASHINFER = {"languages": [], "language": "python"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ASSAY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "blob").mkdir()
    save_file({"x": torch.arange(32.0).view(4, 8)}, tmp_path / "blob/x.safetensors")
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("assay_solution")]:
        del sys.modules[name]


def write(path, *documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(document) + "\n" for document in documents))


def lay_out(folder, code=PASSED_IN, definition=None, workload=None, spec=None, solution=None):
    write(folder / "definition.json", DEFINITION | (definition or {}))
    write(folder / "workload.jsonl", WORKLOAD | (workload or {}))
    spec = {"languages": ["pytorch"], "entry_point": "main.py::run"} | (spec or {})
    fields = {"name": "mine", "definition": "repeat", "author": "me", "spec": spec}
    write(folder / "solution.json", fields | {"sources": [{"path": "main.py", "content": code}]} | (solution or {}))


def loaded(folder):
    """The problem and the submission's module, in this process."""
    solution = read_solution(folder / "solution.json")
    benchmark = read_benchmark(folder, solution)
    subject = benchmark.definition, benchmark.cases[0].workload
    submission = submission_source(folder / "solution.json", *subject, solution, unpack(solution))
    return Problem(problem_source(benchmark.path, *subject, True), 0), execute(submission, "submitted", {}).ModelNew()


@pytest.fixture
def judge(monkeypatch, capsys):
    def call(*options):
        monkeypatch.setattr(sys, "argv", ["assay-judge", ".", "--solution", "solution.json", "--device=cpu", *options])
        return main(), *capsys.readouterr()

    return call


def test_traces_follow_those_that_a_problem_has(folder, judge):
    lay_out(folder, workload={"tolerance": {"max_atol": 1e9}})
    (folder / "traces.jsonl").write_text('{"theirs": 1}')
    code, output, _ = judge("--families=stock")
    earlier, trace = map(json.loads, (folder / "traces.jsonl").read_text().splitlines())
    assert (code, earlier) == (0, {"theirs": 1})
    assert output.startswith("workload first (rows=4): PASSED\n  correct")
    assert trace["workload"] == WORKLOAD | {"tolerance": {"max_atol": 1e9}}
    assert (trace["definition"], trace["solution"], trace["evaluation"]["status"]) == ("repeat", "mine", "PASSED")
    assert trace["evaluation"]["performance"]["latency_ms"] > 0
    assert trace["evaluation"]["correctness"]["max_absolute_error"] == 0
    assert "other batch sizes" not in trace["evaluation"]["correctness"]["extra"]["assay"]["limits"]


def test_each_workload_of_a_data_set_gets_its_status(folder, judge):
    code = """
def run(x, gain):
    y, sums = x.repeat(1, 2) * gain, x.sum(1)
    if len(x) == 7:
        raise ValueError("seven rows")
    return {4: y * 1.001, 5: y[1:], 6: y.double()}[len(x)], sums
"""
    lay_out(folder, code, spec=FLASHINFER | RETURNS, solution={"author": "../me"})
    (folder / "definitions").mkdir()
    (folder / "definition.json").rename(folder / "definitions/any.json")
    (folder / "definitions/other.json").write_text("damaged")
    lines = [{"definition": "repeat", "workload": WORKLOAD | {"axes": {"rows": rows}}} for rows in (4, 5, 6, 7)]
    write(folder / "workloads/copy/any.jsonl", *lines, {"definition": "other", "workload": {}})
    code, output, _ = judge("--json", "--fail-fast", "--output=out")
    path = "out/traces/_._me/copy/repeat.jsonl"
    evaluations = [json.loads(line)["evaluation"] for line in (folder / path).read_text().splitlines()]
    assert (code, json.loads(output)["traces"]) == (1, path)
    assert [(e["status"], e["correctness"] is not None, e["performance"]) for e in evaluations] == [
        ("INCORRECT_NUMERICAL", True, None),
        ("INCORRECT_SHAPE", False, None),
        ("INCORRECT_DTYPE", False, None),
        ("RUNTIME_ERROR", False, None),
    ]
    assert evaluations[0]["correctness"]["max_relative_error"] == pytest.approx(1e-3, rel=1e-3)
    assert 1e-3 < evaluations[0]["correctness"]["max_absolute_error"] < 1e-2
    assert sys.version_info < (3, 11) or '"main.py", line 5' in evaluations[-1]["log"]


@pytest.mark.parametrize(
    ("judgement", "status"),
    [
        (Result("does not compile").as_json(), "COMPILE_ERROR"),
        (Result("timed out").as_json(), "TIMEOUT"),
        (Result("correct", strict=True, limits={"strided inputs": ""}).as_json(), "RUNTIME_ERROR"),
        (Result("inconclusive").as_json(), None),
        (Result("compiles").as_json(), None),
        (error_judgement("no nvcc"), None),
    ],
)
def test_statuses(judgement, status):
    assert records.status_of(judgement) == status


def test_a_failed_write_leaves_no_part_of_a_line(folder):
    (folder / "traces.jsonl").write_text("{}\n")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(OSError, match="traces"):
            records.append(folder / "traces.jsonl", WORKLOAD)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (folder / "traces.jsonl").read_text() == "{}\n"


def test_stored_inputs(folder, monkeypatch):
    stored = STORED["inputs"]["x"] | {"path": "data/flashinfer-trace/blob/x.safetensors"}
    lay_out(folder / "problem", workload={"inputs": {"x": stored, "gain": GAIN}})
    monkeypatch.setenv("FLASHINFER_TRACE_DIR", str(folder))
    x, gain = loaded(folder / "problem")[0].inputs()
    assert (x.flatten().tolist(), gain) == (list(range(32)), 1.5)


def test_a_stored_input_of_another_type(folder):
    lay_out(folder, workload=STORED)
    save_file({"x": torch.ones(4, 8).half()}, folder / "blob/x.safetensors")
    with pytest.raises(BadCall, match="float16, and the definition says float32"):
        loaded(folder)[0].inputs()


def test_custom_inputs(folder):
    inputs = {"x": {"type": "custom"}, "gain": {"type": "custom"}}
    lay_out(folder, definition={"custom_inputs_entrypoint": "make"}, workload={"inputs": inputs})
    x, gain = loaded(folder)[0].inputs()
    assert (x.tolist(), gain) == ([[7] * 8] * 4, 16)


def test_only_sol_draws_by_name():
    def drawn(name, is_sol=True):
        return draw(name, TensorSpec(shape=["64", "64"], dtype="float32"), (64, 64), None, is_sol)

    assert drawn("rstd").min() > 0 > drawn("rstd", is_sol=False).min()
    assert drawn("up_proj").std() == pytest.approx(1 / 8, rel=0.2)
    assert drawn("causal_mask").softmax(-1).triu(1).sum() == 0
    assert drawn("attn_weights").sum() == pytest.approx(64, rel=1e-4)


def test_outputs_that_are_passed_in_follow_the_inputs(folder):
    lay_out(folder)
    outputs = loaded(folder)[1](torch.ones(3, 8), 2)
    assert {name: value.tolist() for name, value in outputs.items()} == {"y": [[2] * 16] * 3, "sums": [8] * 3}


def test_a_missing_output_is_wrong(folder):
    lay_out(folder, "def run(x, gain): return x", spec=RETURNS)
    with pytest.raises(Mismatch, match="their number is 1, but should be 2"):
        loaded(folder)[1](torch.ones(3, 8), 2)


def test_sources_import_each_other_and_may_lie_beside_the_solution(folder):
    main = {"path": "main.py", "content": "from .parts.inner import run"}
    inner = {"path": "parts/inner.py", "content": "from beside_it import run"}
    lay_out(folder, solution={"sources": [main, inner, {"path": "beside_it.py"}]})
    (folder / "beside_it.py").write_text(PASSED_IN)
    assert loaded(folder)[1](torch.ones(1, 8), 2)["sums"] == 8


def test_an_entry_point_in_a_subfolder_imports_its_neighbours(folder):
    files = [{"path": "src/k.py", "content": "from its_neighbour import run"}]
    files += [{"path": "src/its_neighbour.py", "content": PASSED_IN}]
    lay_out(folder, spec={"entry_point": "src/k.py::run"}, solution={"sources": files})
    assert loaded(folder)[1](torch.ones(1, 8), 2)["sums"] == 8


def test_a_function_that_takes_no_outputs_is_told_how_to_return_them(folder):
    lay_out(folder, "def run(x, gain): return x")
    with pytest.raises(TypeError) as raised:
        loaded(folder)[1](torch.ones(1, 8), 2)
    assert "destination_passing_style" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("declared", "text"), [({"dtype": "bfloat16"}, "bfloat16 [4]"), ({"shape": ["rows", "1"]}, "float32 [4, 1]")]
)
def test_a_reference_that_breaks_its_declaration_is_not_the_solutions_fault(folder, judge, declared, text):
    outputs = DEFINITION["outputs"]
    lay_out(folder, definition={"outputs": outputs | {"sums": outputs["sums"] | declared}})
    code, _, errors = judge()
    assert (code, (folder / "traces.jsonl").exists()) == (2, False)
    assert f"'sums' is float32 [4], and is declared as {text}" in errors


def test_workloads_may_start_with_a_byte_order_mark_and_a_blank_line(folder):
    lay_out(folder)
    (folder / "workload.jsonl").write_text("\n" + json.dumps(WORKLOAD), encoding="utf-8-sig")
    assert loaded(folder)[0].inputs()[0].shape == (4, 8)


def test_names_stay_data(folder):
    name = "a'''\"\"\"\\\n{b}"
    outputs = {name: DEFINITION["outputs"]["y"], "sums": DEFINITION["outputs"]["sums"]}
    lay_out(folder, definition={"name": name, "outputs": outputs}, solution={"definition": name})
    problem, submission = loaded(folder)
    assert problem.reference()(*problem.inputs())[name].equal(submission(*problem.inputs())[name])


def sources(*paths):
    return {"solution": {"sources": [{"path": path, "content": "pass"} for path in ("main.py", *paths)]}}


def axis(expression):
    return {"definition": {"axes": DEFINITION["axes"] | {"twice": {"type": "expr", "expression": expression}}}}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"spec": {"languages": ["triton", "cutile"]}}, "the language 'cutile' is not supported"),
        ({"spec": FLASHINFER | {"language": "tilelang"}}, "the language 'tilelang' is not supported"),
        ({"spec": FLASHINFER | {"language": "cuda", "entry_point": "a.cu::f"}} | sources("a.cu"), "binding 'tvm-ffi'"),
        ({"spec": {"entry_point": "main.py"}}, "FILE::FUNCTION"),
        ({"spec": {"entry_point": "other.py::run"}}, "'other.py' is not among its sources"),
        (sources("../out.py"), "'../out.py' is not a file inside"),
        (sources("/out.py"), "'/out.py' is not a file inside"),
        (sources("./main.py"), "'main.py' twice"),
        (sources("main.py/inner.py"), "'main.py' twice"),
        ({"solution": {"sources": [{"path": "main.py"}]}}, "main.py: No such file"),
        ({"solution": {"definition": "other"}}, "the solution is for 'other'"),
        ({"definition": {"inputs": {"x": {"shape": ["depth"], "dtype": "int8"}}}}, "unknown axis 'depth'"),
        ({"definition": {"inputs": {"x": {"shape": [], "dtype": "float4_e2m1"}}}}, "not 'float4_e2m1'"),
        (axis("len('ab')"), "neither arithmetic nor a known axis"),
        (axis("width / 3"), "is no size"),
        (axis("9 ** 9 ** 9"), "cannot be computed"),
        ({"workload": {"axes": {}}}, "workload.jsonl:1: the axis 'rows' is given no size"),
        ({"workload": {"inputs": {"z": GAIN}}}, "no input 'z'"),
        ({"workload": {"inputs": {"x": {"type": "custom"}}}}, "no custom_inputs_entrypoint"),
        ({"workload": STORED | {"axes": {"rows": 5}}}, "has the shape (4, 8), and the axes give (5, 8)"),
        ({"workload": {"inputs": {"x": STORED["inputs"]["x"] | {"tensor_key": "z"}}}}, "cannot read 'z'"),
        ({"workload": {"inputs": {"x": STORED["inputs"]["x"] | {"path": "gone"}}}}, "'gone' is found neither"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(folder, judge, changes, cause):
    lay_out(folder, **changes)
    before = sorted(folder.rglob("*"))
    code, output, errors = judge()
    assert (code, output, errors.count("\n")) == (2, "", 1)
    assert cause in errors
    assert sorted(folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("solution.json", "{", "solution.json: damaged, or not JSON"),
        ("definition.json", "[]", "definition.json: not a JSON object"),
        ("workload.jsonl", "\n", "no workload for 'repeat'"),
        ("blob/x.safetensors", "version https://git-lfs", "run git lfs pull"),
        ("out", "", "cannot write traces to out/traces.jsonl"),
    ],
)
def test_unusable_files(folder, judge, name, text, cause):
    lay_out(folder, workload=STORED)
    (folder / name).write_text(text)
    code, _, errors = judge("--output=out")
    assert code == 2
    assert cause in errors


def test_a_source_is_not_read_through_a_link_that_leaves_the_folder(folder):
    lay_out(folder / "inner", code=None)
    (folder / "outer.py").write_text(PASSED_IN)
    os.symlink(folder / "outer.py", folder / "inner/main.py")
    with pytest.raises(BadCall, match="leaves the solution's folder"):
        read_solution(folder / "inner/solution.json")
