"""The wheel, installed into an environment outside the checkout that borrows this Python's PyTorch."""

import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv

import pytest
from conftest import ROOT, cmake_tool

pytestmark = pytest.mark.extra


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    inherited = ("PYTHONPATH", "LD_LIBRARY_PATH", "PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    environment = {name: value for name, value in os.environ.items() if name not in inherited}

    def call(program, *arguments, code=0):
        command = [folder / "venv/bin" / program, *arguments]
        result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        assert result.returncode == code, result.stdout + result.stderr
        return result.stdout

    venv.create(folder / "venv")
    packages = sysconfig.get_path("purelib", "posix_prefix", {"base": folder / "venv"})
    with open(f"{packages}/borrowed.pth", "w") as file:
        print(*(path for path in sys.path if path.endswith("-packages")), sep="\n", file=file)
    environment["PATH"] += os.pathsep + sysconfig.get_path("scripts")
    environment["CMAKE_BUILD_PARALLEL_LEVEL"] = str(min(os.cpu_count(), 8))
    # Beside build/ and with its flags, so that ccache has every object already.
    with tempfile.TemporaryDirectory(prefix="build-", dir=ROOT) as build:
        same = [f"cmake.define.{name}={cmake_tool(name)}" for name in ("ASSAY_WERROR", "CMAKE_CUDA_HOST_COMPILER")]
        settings = [f"--config-settings={setting}" for setting in (f"build-dir={build}", *same)]
        call("python", "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index", *settings, ROOT)
    call("python", "-m", "pip", "install", "--no-index", *folder.glob("assay-*-py3-none-*.whl"))
    return call


def test_the_commands_run_from_any_folder(installed):
    assert " 0 failed" in installed("assay", "check", "--golden", "max_pool3d/odd")
    installed("assay", "golden", "verify", "--files-only")
    installed("python", "-c", "import numpy; numpy.save('y.npy', [1.5])")
    assert "passed /array" in installed("assay", "compare", "y.npy", "y.npy")
    installed("assay", "bench", "lstm/small", "--benchmark_min_time=3x", "--benchmark_out=results.json")
    assert "lstm/small/fp32" in installed("assay-report", "results.json", "-o", "report")
    problem = ROOT / "tests/judge/problems/softmax.py"
    assert installed("assay-judge", problem, problem).startswith("correct")


def test_a_check_loads_no_library_but_the_wheels_pytorchs_and_the_compilers(installed):
    script = """
import torch
def loaded():
    return {line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}
before = loaded()
import assay
assay.check(torch.nn.functional.silu, lambda x: x * x.sigmoid(), torch.randn(8, 9, requires_grad=True))
print(*loaded() - before, sep="\\n")
"""
    libraries = installed("python", "-c", script).splitlines()
    assert all(any(name in path for path in libraries) for name in ("libhdf5", "libbenchmark"))
    assert [path for path in libraries if path.startswith(("/usr/lib/x86", "/lib/")) and "libresolv" not in path] == []


def test_the_wheel_requires_its_pytorch_and_registers_the_plugin(installed):
    requirements = installed("python", "-c", "import importlib.metadata as m; print(m.requires('assay'))")
    assert "torch=={}.{}.*".format(*importlib.metadata.version("torch").split(".")) in requirements
    assert "--assay-seed" in installed("python", "-m", "pytest", "--help")


def test_a_rerun_command_names_the_launcher(installed):
    failure = installed("assay", "check", "lstm/odd", "--family", "normal", "--atol", "0", "--rtol", "0", code=1)
    assert "/venv/bin/assay check lstm/odd" in failure


def test_the_modules_pass_their_tests(installed):
    assert "/venv/lib/" in installed("python", "-c", "import assay.nn; print(assay.__file__)")
    installed("python", "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "tests/nn/test_modules.py")
