"""assay-report on odd folders, terminals and pipes, and with too little memory."""

import os
import resource
import subprocess

import pytest
from conftest import BIN, closed_pipe, refusal, run
from samples import VERSION_1, reruns

from assay._command import run_command


def test_a_folder_may_hold_macos_companions_and_upper_case_endings(tmp_path):
    folder = reruns(tmp_path / "runs", (1,))
    (folder / "0.json").rename(folder / "RUN.JSON")
    (folder / "._run.json").write_bytes(b"\0\5\26\7")
    assert run("assay-report", folder).stdout == run("assay-report", VERSION_1).stdout


@pytest.mark.parametrize("opening", ["[", '{"context":'])
def test_deeply_nested_json_is_named(tmp_path, opening):
    (path := tmp_path / "deep.json").write_text(opening * 100_000)
    assert f"{path}: nested too deeply" in refusal(path, program="assay-report")


def test_running_out_of_memory_is_no_failed_gate(tmp_path):
    (path := tmp_path / "huge.json").touch()
    os.truncate(path, 2**32)
    message = refusal(
        path, program="assay-report", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
    )
    assert f"{path}: out of memory" in message


def test_a_terminal_that_knows_only_ascii_gets_look_alikes():
    summary = run("assay-report", VERSION_1, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert summary.isascii()
    assert "x the speed of" in summary


def test_a_closed_pipe_costs_no_file(tmp_path):
    with closed_pipe() as pipe:
        command = [BIN / "assay-report", VERSION_1, "-o", tmp_path]
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True, check=False)
    assert (result.returncode, result.stderr) == (2, "assay-report: cannot write the output: Broken pipe\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "summary.md"]


def test_a_library_that_does_not_load_is_not_blamed_on_the_output(capsys):
    def work():
        raise OSError("Could not load this library")

    assert run_command("assay-judge", work) == 2
    assert capsys.readouterr().err == "assay-judge: Could not load this library\n"
