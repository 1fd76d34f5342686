"""What a submission and a problem can reach, and the limits that they are held to."""

import subprocess
import sys

import pytest
from conftest import BIN
from serving import POOL, PROBLEM, RIGHT, kernel, serving

from assay.judge.serve.sandbox import why_not_confined

confined = pytest.mark.skipif(bool(why_not_confined()), reason=why_not_confined())
EXTENSION = '''
from torch.utils.cpp_extension import load_inline
source = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "empty"};
PyMODINIT_FUNC PyInit_empty() { return PyModule_Create(&definition); }
"""
import time
start = time.time()
built = os.stat(load_inline("empty", source, no_implicit_headers=True).__file__).st_mtime
'''


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    with serving(state, "--max-memory", "2.5", env={"SOME_KEY": "secret"}) as server:
        server.state = state
        yield server


@confined
def test_neither_side_reaches_the_network_the_home_or_the_state(server, tmp_path):
    (private := tmp_path / "private").write_text("secret")
    probe = f"""
import os, socket, sys
assert socket.socket().connect_ex(("127.0.0.1", {server.base_url.port})) != 0
assert not os.path.exists({str(private)!r}) and not os.path.exists({str(server.state)!r})
assert "SOME_KEY" not in os.environ and os.environ["HOME"] == "/tmp"
assert not any(os.access(folder, os.W_OK) for folder in ("/", "/dev", sys.prefix, {str(BIN.parent / "lib")!r}))
"""
    result = server.evaluate(kernel(POOL, before=probe), reference_code=probe + PROBLEM)
    assert (result["correctness"], result["metadata"]["confined"]) == (True, True), result


@confined
def test_nothing_of_one_task_is_left_for_the_next(server):
    places = "['/tmp/left', '/dev/shm/left', '/assay/left']"
    assert server.evaluate(kernel(POOL, before=f"[open(name, 'w') for name in {places}]"))["correctness"]
    assert server.evaluate(kernel(POOL, before=f"assert not any(map(os.path.exists, {places}))"))["correctness"]


@confined
def test_a_submission_that_ends_its_keeper_costs_one_task(server):
    server.evaluate(kernel(POOL, before="os.kill(os.getppid(), 9)"))
    alone = "import psutil; assert len(psutil.pids()) <= 4, psutil.pids()"
    assert server.evaluate(kernel(POOL, before=alone))["correctness"]


def test_memory_has_a_limit(server):
    result = server.evaluate(kernel(POOL, before="import time; held = torch.ones(2**29); time.sleep(60)"))
    assert (result["error_code"], "more than 2.5 GB" in result["error_message"]) == ("RESOURCE_ERROR", True)
    assert server.evaluate(RIGHT)["correctness"]


def test_a_build_reaches_the_judge_from_the_cell_that_compiled(server):
    result = server.evaluate(kernel("assert built < start", POOL, before=EXTENSION))
    assert result["correctness"], result
    broken = server.evaluate(kernel(POOL, before=EXTENSION.replace("static", "oops")))
    assert (broken["error_code"], "oops" in broken["error_message"]) == ("COMPILATION_ERROR", True)


def test_without_bubblewrap_results_say_so_or_nothing_runs(tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    command = [BIN / "assay-judge", "serve", "--port", "0", "--state", tmp_path / "state", "--require-isolation"]
    refused = subprocess.run(command, env=env | {"ASSAY_TOOLS_PYTHON": sys.executable}, capture_output=True, text=True)
    assert (refused.returncode, "no namespaces" in refused.stderr) == (2, True)
    with serving(tmp_path / "state", env=env) as server:
        result = server.evaluate(RIGHT)
        assert (result["correctness"], result["metadata"]["confined"]) == (True, False)
