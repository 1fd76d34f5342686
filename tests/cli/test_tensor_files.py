"""`assay compare`, on the files of NumPy, safetensors and PyTorch."""

import os

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
from conftest import ROOT, assay, refusal, run

POOLED = ROOT / "golden/max_pool3d/cube2.h5"


class Planted:
    """Makes a folder when it is unpickled."""

    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


def test_a_npy_file_meets_a_golden_in_any_order_of_bytes_and_axes(tmp_path):
    with h5py.File(POOLED) as file:
        y = file["outputs/y/truth"][()]
    with (tmp_path / "Y.NPY").open("wb") as file:
        np.save(file, np.asfortranarray(y.astype(">f4")))
    assert "passed /array" in assay("compare", tmp_path / "Y.NPY", POOLED)
    y[1, 2, 0, 4, 7] += 1
    np.savez_compressed(tmp_path / "two.npz", y=y, other=[1])
    assert "[1, 2, 0, 4, 7]" in assay("compare", tmp_path / "two.npz", POOLED, code=1)


def test_a_checkpoint_meets_safetensors(tmp_path):
    # More than one piece, and not contiguous.
    weight = torch.randn(700, 600).T
    others = {"half": weight[0].bfloat16(), "eighth": weight[1].to(torch.float8_e4m3fn), "mask": weight[2] > 0}
    others |= {"step": torch.tensor(2**60), "empty": torch.zeros(0, 3), "z": torch.tensor([1 + 2j]).conj()}
    torch.save({"layers": [{"weight": torch.nn.Parameter(weight)}], **others}, tmp_path / "expected.pt")
    changed = weight.contiguous()
    changed[599, 698] += 1
    others["z"] = others["z"].resolve_conj()
    safetensors.torch.save_file({"layers/0/weight": changed, **others}, tmp_path / "actual.safetensors")
    output = assay("compare", tmp_path / "actual.safetensors", tmp_path / "expected.pt", code=1)
    assert (output.count("passed"), output.count("FAILED /layers/0/weight")) == (len(others), 1)
    assert "[599, 698]" in output
    assert "a single element" in output


def test_no_code_is_unpickled(tmp_path):
    planted = Planted(tmp_path / "ran")
    torch.save({"y": planted}, tmp_path / "model.pt")
    np.save(tmp_path / "objects.npy", np.array([planted]))
    np.savez(tmp_path / "objects.npz", y=np.array([planted]))
    assert "since that runs code" in refusal("compare", tmp_path / "model.pt", POOLED)
    for name in ("objects.npy", "objects.npz"):
        assert "object" in refusal("compare", tmp_path / name, POOLED).partition(name)[2].lower()
    assert not planted.folder.exists()


def test_no_module_comes_from_the_working_folder(tmp_path):
    np.save(tmp_path / "y.npy", [1, 2])
    (tmp_path / "numpy.py").write_text("raise SystemExit")
    assert "passed" in assay("compare", "y.npy", "y.npy", cwd=tmp_path)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("absent.npy", None, "No such file"),
        ("text.npy", b"1,2,3", "not a NumPy file"),
        ("cut.npy", b"\x93NUMPY\1\0\x76\0{'descr'", "cannot read it"),
        ("cut.npz", b"PK\3\4", "cannot read it"),
        ("cut.safetensors", b"\x40\0\0\0\0\0\0\0{", "cannot read it"),
    ],
)
def test_a_broken_file_gets_one_line(tmp_path, name, contents, cause):
    if contents:
        (tmp_path / name).write_bytes(contents)
    assert f"{tmp_path / name}: {cause}" in refusal("compare", tmp_path / name, POOLED)


def test_entries_are_chosen_and_refused_by_name(tmp_path):
    np.savez(path := tmp_path / "all.npz", y=np.arange(50), words=["a"])
    assert "/words holds neither numbers" in run("assay", "compare", path, path, code=2).stderr
    assert "/x does not exist; the file holds /y, /words" in refusal("compare", f"{path}:x", f"{path}:y")
    assert "over the limit of 100;" in refusal("compare", f"{path}:y", f"{path}:y", "--max-bytes", 100)
