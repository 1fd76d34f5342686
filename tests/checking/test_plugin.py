"""The pytest plugin. Most runs of pytest are nested in this process, which has imported PyTorch already."""

import re
import shlex
import sys

import pytest
import torch
from conftest import ROOT, run

import assay

PLUGIN = ("-p", "assay.pytest_plugin")
TESTS = """
import pytest, torch, assay

X = torch.linspace(-2, 3, 200).reshape(8, 25)
QUICK = {"families": "stock", "seed": 3}

def rounded(x):
    return x.double().exp().float()

def rough(x):
    return (x / 4).exp().square().square()

def clamped(x):
    return x.clamp(-100, 100) * 3

def test_honest():
    assay.check(rounded, torch.exp, X, **QUICK)
    assay.check(rough, torch.exp, X, **QUICK)

def test_expected_failure():
    assert not assay.check(torch.cos, torch.sin, X, raise_exception=False, **QUICK)

@pytest.mark.parametrize("label", ["it's $HOME"])
def test_wrong(label):
    assay.check(clamped, lambda x: x * 3, X, families="stock,huge", seed=7)

def test_choices():
    for report in (
        assay.check(rounded, torch.exp, X, **QUICK),
        assay.sweep(rounded, torch.exp, lambda n: X[:n], {"n": [2]}, **QUICK),
    ):
        assert (report.seed, list(report.families)) == (11, ["negative", "ties"])

def test_golden():
    assay.golden(rounded, torch.exp, X, path="golden/exp.h5")
"""


@pytest.fixture
def nested(tmp_path, monkeypatch, capsys):
    """Runs pytest on `sub/test_inner.py`, from a folder that is not pytest's root."""
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = -q --tb=short -p no:cacheprovider\n")
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/test_inner.py").write_text(TESTS)
    monkeypatch.chdir(tmp_path / "sub")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(sys, "path", list(sys.path))

    def main(*arguments, code):
        result = pytest.main(list(arguments))
        sys.modules.pop("test_inner", None)
        output = "".join(capsys.readouterr())
        assert result == code, output
        return output

    return main


def test_the_summary_counts_checks_and_ranks_the_passes(nested):
    summary = nested(*PLUGIN, "-k", "honest or expected", code=0).partition("= assay =")[2]
    assert "checks: 2 passed, 1 failed" in summary
    ranked = re.findall(r"([\d.]+)x  (\w+): output  test_inner.py::test_honest", summary)
    assert [name for _, name in ranked] == ["rough", "rounded"]
    assert float(ranked[0][0]) > float(ranked[1][0]) > 0
    assert "rerun" not in summary


def test_a_failure_prints_a_line_that_repeats_it(nested):
    output = nested(*PLUGIN, "-k", "wrong", code=1)
    [line] = re.findall(r"^rerun: (.*)", output.partition("= assay =")[2].partition("short test summary")[0], re.M)
    words = shlex.split(line)
    test = "test_inner.py::test_wrong[it's $HOME]"
    assert words == ["pytest", *PLUGIN, test, "--assay-seed=7", "--assay-families=huge"]
    assert re.search(rf"^E +rerun: {re.escape(line)}$", output, re.M)
    worst = re.search(r"worst element.*", output)[0]
    assert worst in nested(*words[1:], code=1)


def test_the_options_override_the_call_until_pytest_ends(nested):
    nested(*PLUGIN, "-k", "choices", "--assay-seed=11", "--assay-families=negative,ties", code=0)
    assert assay.check(torch.neg, torch.neg, torch.randn(9), families="stock").seed == 0


def test_a_missing_golden_names_the_command_that_makes_it(nested):
    command = re.search(r"To make it, run `pytest (.*)`", nested(*PLUGIN, "-k", "golden", code=1))[1]
    nested(*shlex.split(command), code=0)
    nested(*PLUGIN, "-k", "golden", "--assay-seed=5", "--assay-families=huge", code=0)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--assay-seed=soon", "--assay-seed: seed must be a whole number from 0 to 2^63 - 1, but is 'soon'"),
        ("--assay-seed=-1", "but is -1"),
        (f"--assay-seed={2**63}", f"but is {2**63}"),
        ("--assay-families=normal,hug", "--assay-families: unknown family 'hug'; the choices are stock, normal"),
        ("--assay-families=", "families is empty"),
    ],
)
def test_a_bad_value_is_a_usage_error(nested, option, cause):
    assert cause in nested(*PLUGIN, option, code=pytest.ExitCode.USAGE_ERROR)


def test_the_entry_point_loads_once_and_without_pytorch(tmp_path):
    entry = re.search(r'pytest11]\n(?:#.*\n)*"(.*)" = "(.*)"', (ROOT / "pyproject.toml").read_text())
    installed = tmp_path / "assay-0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: assay\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(f"[pytest11]\n{entry[1]} = {entry[2]}\n")
    (tmp_path / "test_light.py").write_text("import sys\ndef test_light():\n    assert 'torch' not in sys.modules\n")
    for loading in ((), PLUGIN):
        arguments = ("-B", "-m", "pytest", *loading, "--assay-seed=1")
        output = run("assay-python", *arguments, cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""}).stdout
        assert "1 passed" in output
        assert "= assay =" not in output
