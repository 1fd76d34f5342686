"""Which folder may use which."""

import ast
import re

from conftest import ROOT, call

# In the order of harness/CMakeLists.txt, where each may include those above it.
LAYERS = re.findall(r"^assay_add_objects\(\S+ FOLDER ([\w/]+)", (ROOT / "harness/CMakeLists.txt").read_text(), re.M)


def includes(folder, pattern="**/*"):
    for path in (ROOT / folder).glob(pattern):
        if path.suffix in (".cpp", ".hpp", ".cu", ".cuh"):
            yield from ((path, name) for name in re.findall(r'^#include ["<](.+)[">]', path.read_text(), re.M))


def test_every_folder_of_the_harness_is_a_target():
    folders = {str(path.parent.relative_to(ROOT / "harness")) for path in (ROOT / "harness").rglob("*.cpp")}
    assert folders == {*LAYERS, "gtest"}


def test_the_harness_includes_downwards_only():
    for index, layer in enumerate(LAYERS):
        allowed = {f"assay/harness/{name}" for name in LAYERS[: index + 1]}
        # A spec lists its input families, and those read its problem.
        allowed |= {"assay/harness/inputs"} if layer == "spec" else set()
        for path, name in includes(f"harness/{layer}", "*"):
            if name.startswith("assay/") and not name.startswith("assay/kernels/common/"):
                assert name.rpartition("/")[0] in allowed, f"{path} includes {name}"


def test_kernels_know_neither_torch_nor_the_harness():
    foreign = ("ATen/", "c10/", "torch/", "assay/harness/", "assay/operators/")
    assert [(path, name) for path, name in includes("kernels") if name.startswith(foreign)] == []


def test_every_include_resolves_in_a_fresh_checkout():
    assert "-Iinclude" in (ROOT / "compile_flags.txt").read_text().split()
    for folder in ("kernels", "harness", "operators", "reference", "python", "compat"):
        for path, name in includes(folder):
            roots = ("include", "compat") if folder == "compat" else ("include",)
            assert not name.startswith("assay/") or any((ROOT / root / name).is_file() for root in roots), (path, name)


def test_no_forwarding_header_hides_a_real_one():
    forwarding = [path.relative_to(ROOT / "compat") for path in (ROOT / "compat/assay").rglob("*.*")]
    assert forwarding
    assert [path for path in forwarding if (ROOT / "include" / path).exists()] == []


def test_checking_a_callable_needs_no_judge():
    for path in (ROOT / "python/assay/checking").glob("*.py"):
        imported = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        assert not any(module.startswith("assay.judge") for module in imported), path


def test_an_unknown_operator_is_refused_before_any_build():
    message = call("bash", "-c", "scripts/test --operator lstn 2>&1", cwd=ROOT, code=2)
    assert "unknown operator 'lstn'; the choices are max_pool3d, " in message
