"""The Triton example does what the first part of docs/tutorial.md says."""

import re
import shutil

from conftest import ROOT, run

EXAMPLE = ROOT / "examples/triton_rms_norm"
PART = (ROOT / "docs/tutorial.md").read_text().partition("\n## A CUDA kernel")[0]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PART, re.S)


def quoted_lines(block):
    return [line for line in block.splitlines() if line.strip() not in ("", "...")]


def without_measurements(text):
    """Their last digits depend on the processor, and with them the worst element and the narrowest pass."""
    text = re.sub(r"(x  rms_norm: ).*?  ", r"\1", text)
    return re.sub(r"\s+", " ", re.sub(r"(?<![\w=.])[-+]?\d[\d.]*(e[-+]\d+)?", "#", text))


def test_the_quoted_code_is_the_examples():
    source = (EXAMPLE / "test_rms_norm.py").read_text()
    assert [part for block in blocks("python") for part in block.split("\n\n\n") if part not in source] == []


def test_the_bug_is_found_and_the_mended_kernel_passes(tmp_path, device):
    folder = shutil.copytree(EXAMPLE, tmp_path / "example")
    environment = {
        "TRITON_INTERPRET": str(int(device == "cpu")),
        "TRITON_CACHE_DIR": str(tmp_path / "cache"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "assay.pytest_plugin",
    }

    def output_of_pytest(code):
        return run("assay-python", "-B", "-m", "pytest", "--tb=short", cwd=folder, env=environment, code=code).stdout

    def assert_quoted(output, *quotes):
        shown = without_measurements(output)
        lines = [line for quote in quotes for line in quoted_lines(quote)]
        assert [line for line in lines if without_measurements(line.strip()) not in shown] == [], output

    *failures, success = blocks("text")
    output = output_of_pytest(code=1)
    assert re.findall(r"^FAILED \S+::(\w+)", output, re.M) == ["test_with_assay", "test_at_many_widths"]
    if device == "cpu":
        assert_quoted(output, *failures)

    old, new = re.fullmatch(r"-(.*)\n\+(.*)\n", blocks("diff")[0]).groups()
    kernel = folder / "fused_rms_norm.py"
    kernel.write_text(kernel.read_text().replace(old, new))
    output = output_of_pytest(code=0)
    if device == "cpu":
        assert_quoted(output, success)
