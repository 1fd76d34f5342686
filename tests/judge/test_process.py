"""Submissions that do not build, crash or hang; extensions; and calls that are at fault."""

import json
import subprocess
import time

import psutil
import pytest
from conftest import BIN, PROGRESS, refusal, run
from judging import IMPORTS, PROBLEMS, judge, written
from submissions import forward, module
from warm_judge import run_judge

POOL = PROBLEMS / "pool.py"
DAEMON = "import subprocess\nsubprocess.Popen(['sh', '-c', 'setsid sleep {seconds} &'])\n"

# Without PyTorch's headers, so that it builds in a second.
EXTENSION = """
from torch.utils.cpp_extension import load_inline
source = '''
#include <Python.h>
static PyObject* pool(PyObject*, PyObject* arguments) {{
  unsigned long long from, to;
  long long count;
  PyArg_ParseTuple(arguments, "KKL", &from, &to, &count);
  for (long long i = 0; i < count; ++i) {{
    const float a = ((float*)from)[2 * i], b = ((float*)from)[2 * i + 1];
    ((float*)to)[i] = {maximum};
  }}
  Py_RETURN_NONE;
}}
static PyMethodDef methods[] = {{{{"pool", pool, METH_VARARGS, ""}}, {{}}}};
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "shared_name", "", -1, methods}};
PyMODINIT_FUNC PyInit_shared_name() {{ return PyModule_Create(&definition); }}
'''
extension = load_inline("shared_name", source, cuda_sources={cuda!r}, no_implicit_headers=True, verbose=True)
""" + forward(
    "x",
    "x = x.contiguous()",
    "y = x.new_empty(len(x), 3, 25)",
    "extension.pool(x.data_ptr(), y.data_ptr(), y.numel())",
    "return y",
)


def extension(maximum="a > b || a != a ? a : b", cuda=None):
    return EXTENSION.format(maximum=maximum, cuda=cuda)


def sleepers(seconds):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", str(seconds)]]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture
def cache(tmp_path):
    return {"ASSAY_CACHE": str(tmp_path / "cache")}


def test_a_long_step_is_named_while_it_lasts(tmp_path):
    slow = written(tmp_path, "import time\ntime.sleep(7)\nModelNew = Model\n")
    finished = run("assay-judge", POOL, slow, "--compile-only", "--json")
    assert f"{PROGRESS}submission.py: importing the submission" in finished.stderr.splitlines()
    assert json.loads(finished.stdout)["verdict"] == "compiles"


def test_builds_are_keyed_by_content_and_cached(tmp_path, cache):
    assert judge(tmp_path, "pool", extension(), "--strict", env=cache, exit_code=0)["precision_met"] == "exact"
    [library] = tmp_path.glob("cache/extensions/*/shared_name.so")
    built_at = library.stat().st_mtime_ns
    assert judge(tmp_path, "pool", extension("a"), env=cache)["verdict"] == "wrong"
    (library.parent / "lock").touch()
    assert judge(tmp_path, "pool", extension(), "--compile-only", env=cache, exit_code=0)["verdict"] == "compiles"
    assert library.stat().st_mtime_ns == built_at


def test_cuda_compiles_without_a_gpu_and_its_first_errors_are_shown(tmp_path, cache):
    kernel = "__global__ void fill(float* y) { *y = FLOOR; }"
    result = judge(tmp_path, "pool", extension(cuda=kernel), "--compile-only", env=cache, exit_code=1)
    assert result["verdict"] == "does not compile"
    assert result["evidence"][0].startswith('cuda.cu(1): error: identifier "FLOOR" is undefined')
    result = judge(tmp_path, "pool", extension(cuda=kernel.replace("FLOOR", "0")), env=cache, exit_code=1)
    assert (result["verdict"], result["summary"]) == (
        "inconclusive",
        "it compiles, and its CUDA kernels need a GPU to be judged",
    )


@pytest.mark.parametrize(
    ("code", "verdict", "evidence"),
    [
        ("class ModelNew(nn.Module):\ndef forward(self): pass", "does not compile", "IndentationError"),
        ("import no_such_module", "does not compile", "No module named 'no_such_module'"),
        ("Other = Model", "does not compile", "defines no ModelNew"),
        (forward("x", "return x[9]"), "crashed", "return x[9]"),
        (forward("x", "raise SystemExit(0)"), "crashed", "SystemExit"),
        ("import os\n" + forward("x", "os._exit(0)"), "crashed", "exit code 0"),
        (
            "import ctypes\n" + forward("x", "ctypes.string_at(0)"),
            "crashed",
            "(Segmentation fault) during a call of forward",
        ),
        ("while True: pass", "timed out", "importing the submission took more than 3 s"),
        (forward("x", "while True: pass"), "timed out", 'submission.py", line 6 in forward'),
        (forward("x", "return x.numpy()"), "wrong", "no tensor, but a value of type ndarray"),
    ],
)
def test_a_failure_is_named(tmp_path, code, verdict, evidence):
    result = judge(tmp_path, "pool", code, "--timeout", "3", exit_code=1)
    assert result["verdict"] == verdict
    assert evidence in "\n".join([result["summary"], *result["evidence"]])


POOL_IN_CPP = """
from torch.utils.cpp_extension import load_inline
source = "torch::Tensor pool(torch::Tensor x) {{ return {}; }}"
extension = load_inline("pool", [source], functions="pool")
""" + forward("x", "return extension.pool(x)")


@pytest.mark.parametrize(
    ("call", "build"),
    [("torch::max_pool1d(x.to(torch::kFloat32) * 1, 2)", "slim/pool.so"), ("max_pool1d(x, 2)", "pool.so")],
)
def test_slim_headers_are_tried_before_the_plain_build(tmp_path, cache, call, build):
    judge(tmp_path, "pool", POOL_IN_CPP.format(call), "--families", "stock", "--no-bench", env=cache, exit_code=0)
    [folder] = tmp_path.glob("cache/extensions/*")
    assert [str(path.relative_to(folder)) for path in folder.rglob("*.so")] == [build]


def test_a_submission_chooses_the_variant_of_the_cards_architecture(tmp_path, cache):
    kernel = '__global__ void fence() { asm volatile("wgmma.fence.sync.aligned;"); }'
    code = "import os\nos.environ['TORCH_CUDA_ARCH_LIST'] = '8.0;9.0a'\n" + extension(cuda=kernel)
    hidden = cache | {"CUDA_VISIBLE_DEVICES": ""}
    assert judge(tmp_path, "pool", code, "--compile-only", env=hidden, exit_code=0)["verdict"] == "compiles"


SLOW_TRITON = """
import time, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
@triton.jit
def fill(y):
    tl.store(y, 1.0)
class Slow(triton.compiler.ASTSource):
    def hash(self):
        time.sleep(4)
        return super().hash()
todo = [Slow(fill, {"y": "*fp32"})]
"""


def test_compiling_inside_forward_has_the_compilers_time_limit(tmp_path):
    compiles = "if todo: triton.compile(todo.pop(), GPUTarget('cuda', 90, 32))"
    options = ("--timeout", "3", "--families", "stock", "--no-bench")
    env = {"TRITON_CACHE_DIR": str(tmp_path)}
    judge(
        tmp_path,
        "pool",
        SLOW_TRITON + forward("x", compiles, "return super().forward(x)"),
        *options,
        env=env,
        exit_code=0,
    )


def test_an_error_of_tritons_compiler_is_no_crash(tmp_path):
    source = SLOW_TRITON.replace("tl.store", "tl.stash").replace("sleep(4)", "sleep(0)")
    code = source + forward("x", "triton.compile(todo[0], GPUTarget('cuda', 90, 32))")
    result = judge(tmp_path, "pool", code, env={"TRITON_CACHE_DIR": str(tmp_path)})
    assert result["verdict"] == "does not compile"
    assert "has no attribute 'stash'" in result["evidence"][0]


def test_endless_printing_is_not_stored(tmp_path):
    code = "import os, stat\n" + forward(
        "x", "assert stat.S_ISFIFO(os.fstat(1).st_mode)", "while True: print('x' * 99)"
    )
    result = judge(tmp_path, "pool", code, "--timeout", "2s")
    assert result["verdict"] == "timed out"
    assert 1000 < len(result["evidence"][0]) <= 2000


def test_json_in_any_case_and_its_syntax_errors(tmp_path):
    (tmp_path / "S.JSON").write_text(json.dumps({"kernel_code": "y = (1 +* 2)"}), encoding="utf-8-sig")
    text = run_judge(POOL, tmp_path / "S.JSON").stdout
    assert "y = (1 +* 2)" in text
    assert "kernel_code" not in text
    (tmp_path / "deep.json").write_text("[" * 100_000)
    assert "damaged, or not JSON" in refusal(POOL, tmp_path / "deep.json", program="assay-judge")


def test_a_constructor_that_wants_a_gpu_still_compiles(tmp_path):
    code = module("", ["self.scratch = torch.zeros(1, device='cuda')"], "x", "return x")
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert judge(tmp_path, "pool", code, "--compile-only", env=hidden, exit_code=0)["verdict"] == "compiles"
    assert judge(tmp_path, "pool", code, env=hidden, exit_code=1)["summary"] == "it needs a GPU to be judged"


def test_a_hang_times_out_and_leaves_no_process_or_file(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    code = DAEMON.format(seconds=601) + forward("x", "while True: pass")
    assert judge(tmp_path, "pool", code, "--timeout", "3", env={"TMPDIR": str(scratch)})["verdict"] == "timed out"
    assert sleepers(601) == list(scratch.glob("assay*")) == []


def test_a_killed_judge_leaves_no_process(tmp_path):
    submission = written(tmp_path, DAEMON.format(seconds=602) + "while True: pass")
    with subprocess.Popen([BIN / "assay-judge", POOL, submission]) as process:
        wait_for(lambda: sleepers(602))
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    wait_for(
        lambda: not sleepers(602) and not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in family)
    )


def test_json_submissions_and_the_text_report(tmp_path):
    (tmp_path / "kernel.json").write_text(
        json.dumps({"kernel_code": IMPORTS + forward("x", "return F.max_pool1d(x, 2)")})
    )
    text = run("assay-judge", POOL, tmp_path / "kernel.json", "--device", "cpu").stdout
    assert text.startswith("correct: it meets exact, where fp32 is required\npassed: stock, normal, negative")
    assert "\nspeed: " in text


def test_a_bad_call_or_problem_exits_with_2(tmp_path):
    def complaint(*arguments):
        return refusal(*arguments, program="assay-judge")

    (tmp_path / "other.json").write_text('{"code": ""}')
    assert "no text field 'kernel_code'" in complaint(POOL, tmp_path / "other.json")
    assert "No such file" in complaint(POOL, tmp_path / "absent.py")
    assert "unknown family 'hug'" in complaint(POOL, POOL, "--families", "hug")
    assert "defines no Model" in complaint(written(tmp_path, "", "empty.py"), POOL)
    broken = written(tmp_path, POOL.read_text().replace("(x, 2)", "(x, 200)"), "broken.py")
    assert "broken.py:10: the problem cannot be run: RuntimeError" in complaint(broken, broken)


def test_no_file_in_the_working_folder_replaces_a_module_of_pythons(tmp_path):
    for name in ("json", "grp", "random"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(3)")
    (tmp_path / "level1").mkdir()
    (tmp_path / "level1/1_pool.py").write_text(POOL.read_text())
    submission = written(tmp_path, "ModelNew = Model", "level_1_problem_1_sample_0_kernel.py")
    options = "--families", "stock", "--no-bench"
    assert run("assay-judge", POOL, submission, *options, cwd=tmp_path).stdout.startswith("correct")
    run("assay-judge", ".", "--problems", ".", *options, cwd=tmp_path)
    [entry] = json.loads((tmp_path / "assay_results.json").read_text())["results"].values()
    assert entry["assay"]["verdict"] == "correct"
