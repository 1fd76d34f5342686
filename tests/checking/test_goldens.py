"""assay.golden."""

import h5py
import kernels
import numpy
import pytest
import torch

import assay
from assay.checking import options


@pytest.fixture(autouse=True)
def _as_outside_pytest():
    with options.imposed(options.Options()):
        yield


def examples(device="cpu", width=40, dtype=torch.bfloat16):
    tensors = torch.randn(6, width), torch.ones(width)
    return [tensor.to(device, dtype).requires_grad_() for tensor in tensors]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("goldens") / "new folder" / "rms_norm.h5"
    assay.golden(kernels.rms_norm, kernels.rms_norm, examples(), path=path, update=True)
    return path


def failure_of(*arguments, **choices):
    with pytest.raises(assay.CheckFailed) as caught:
        assay.golden(*arguments, **choices)
    return caught.value.report.failures[0]


def test_the_file_holds_the_truth_of_outputs_and_gradients(tmp_path):
    x = torch.randn(5, 7, requires_grad=True)
    assay.golden(torch.sin, lambda x: x.sin(), x, path=tmp_path / "sin.h5", update=True, family="stock")
    with h5py.File(tmp_path / "sin.h5") as file:
        values, upstream = (file["inputs"][name][()] for name in file["inputs"].attrs["order"].decode().split())
        wide = values.astype("float64")
        assert numpy.array_equal(values, x.detach())
        assert {"commit", "assay_commit"} & file["provenance"].attrs.keys() == {"assay_commit"}
        assert file["outputs/output/truth"][()] == pytest.approx(numpy.sin(wide), rel=1e-14)
        assert file["outputs/gradient_of_x/truth"][()] == pytest.approx(numpy.cos(wide) * upstream, rel=1e-14)


def test_an_honest_kernel_passes_with_other_examples_and_leaves_the_file(saved, device):
    before = saved.stat().st_mtime_ns
    report = assay.golden(kernels.fused_rms_norm(), kernels.rms_norm, examples(device), path=saved)
    assert list(report.errors) == ["output", "gradient of x", "gradient of weight"]
    assert saved.stat().st_mtime_ns == before


@pytest.mark.parametrize(("fault", "tensor"), [("ignores_weight", "output"), ("dw_loses_a_row", "gradient of weight")])
def test_a_wrong_kernel_fails(saved, fault, tensor):
    assert failure_of(kernels.fused_rms_norm(fault), kernels.rms_norm, examples(), path=saved).tensor == tensor


def test_a_missing_golden_says_how_to_make_it(tmp_path):
    failure = failure_of(kernels.rms_norm, kernels.rms_norm, examples(), path=tmp_path / "none.h5")
    assert failure.text == f"the golden {tmp_path}/none.h5 is missing\nTo make it, pass update=True to assay.golden"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("width", "factor", "choices", "cause"),
    [
        (41, 1, {}, "its tensors are"),
        (40, 1, {"grad": False}, "its tensors are"),
        (40, 1, {"precision": "fp16"}, "its precision is bf16, not fp16"),
        (40, 1, {"seed": 1}, "its x is not that of the family 'normal' with seed 1"),
        (40, 1.02, {}, "the reference now gives another output"),
    ],
)
def test_a_stale_golden_says_why(saved, width, factor, choices, cause):
    def reference(x, weight):
        return kernels.rms_norm(x, weight) if factor == 1 else kernels.rms_norm(x, weight) * factor

    failure = failure_of(kernels.rms_norm, reference, examples(width=width), path=saved, **choices)
    assert failure.rule == "golden"
    assert f"is stale: {cause}" in failure.text
    assert "update=True" in failure.text


@pytest.mark.parametrize("damage", ["empty", "cut", "edited"])
def test_a_damaged_golden_is_an_error_until_it_is_updated(saved, tmp_path, damage):
    path, whole = tmp_path / "damaged.h5", saved.read_bytes()
    path.write_bytes({"empty": b"", "cut": whole[: len(whole) // 2], "edited": whole}[damage])
    if damage == "edited":
        with h5py.File(path, "r+") as file:
            file["outputs/output/truth"][0, 0] += 1
    call = kernels.rms_norm, kernels.rms_norm, examples()
    cause = {"empty": "HDF5|empty", "cut": "truncated", "edited": "checksum"}[damage]
    with pytest.raises(assay.CheckError, match=f"cannot be read: .*damaged.h5.*({cause})"):
        assay.golden(*call, path=path)
    assert assay.golden(*call, path=path, update=True).passed


def test_modules_complex_numbers_and_roots(tmp_path):
    def root(x, z):
        return {"root": x.sqrt(), "turned": z * 1j, "place": x.argmax()}

    arguments = torch.rand(30) + 0.1, torch.randn(8, dtype=torch.complex64, requires_grad=True)
    assay.golden(root, root, arguments, path=tmp_path / "root.h5", update=True)
    layer = torch.nn.Linear(6, 5)
    assay.golden(layer, layer, torch.randn(4, 6), path=tmp_path / "linear.h5", update=True)
    other = torch.nn.Linear(6, 5)
    assert "gradient of bias" in assay.golden(other, other, torch.randn(4, 6), path=tmp_path / "linear.h5").errors


def test_calls_that_make_no_sense(tmp_path):
    (tmp_path / "file").touch()
    for choices, cause in [
        ({"path": None}, "path must name a file"),
        ({"path": tmp_path / "a.h5", "family": "usual"}, "unknown family 'usual'"),
        ({"path": tmp_path / "file/a.h5"}, "cannot be written"),
        ({"path": tmp_path / "a.h5", "family": "huge"}, "not finite on the family 'huge'"),
    ]:
        with pytest.raises(assay.CheckError, match=cause):
            assay.golden(torch.cosh, torch.cosh, torch.randn(20), update=True, **choices)
