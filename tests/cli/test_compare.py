"""`assay compare`, on files as people save them."""

import os
import re
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from conftest import BIN, ROOT, assay, call, cmake_tool, refusal, run, variants

VALUES = np.arange(105).reshape(7, 5, 3)
POOLED = ROOT / "golden/max_pool3d/cube2_indices.h5"


def save(path, options=None, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values, **(options or {}))
    return path


@pytest.fixture(scope="module")
def matmul(tmp_path_factory):
    """A golden with tolerances, and its inputs."""
    path = tmp_path_factory.mktemp("golden") / "matmul.h5"
    variants("golden", "export", "matmul/odd", "-o", path, "--device", "cpu")
    with h5py.File(path) as file:
        return path, *(file[f"inputs/{name}"][()] for name in "xwb")


@pytest.fixture
def golden(tmp_path):
    return shutil.copy(POOLED, tmp_path / "golden.h5")


def test_numpy_meets_a_goldens_derived_tolerances(matmul, tmp_path):
    golden, x, w, b = matmul
    assay("compare", save(tmp_path / "single.h5", anything=x @ w.T + b), golden)
    assay("compare", save(tmp_path / "double.h5", y=x.astype(">f8") @ w.T + b, other=[1]), golden)
    halves = save(tmp_path / "half.h5", y=(x.astype("f2").astype("f4") @ w.astype("f2").T + b).astype("f2"))
    assert "times the largest noise" in assay("compare", halves, golden, code=1)
    assert "at fp16" in assay("compare", halves, golden, "--precision", "fp16")
    assay("compare", halves, golden, "--atol", "0.01")
    assert "only for: fp32 tf32" in refusal("compare", halves, golden, "--precision", "exact")
    assert "axes are reversed" in assay("compare", save(tmp_path / "matlab.h5", y=w @ x.T), golden, code=1)
    assay("compare", save(tmp_path / "input.h5", x=x), f"{golden}:/inputs/x")


def test_several_outputs_are_matched_by_name(tmp_path):
    with h5py.File(POOLED) as file:
        y, indices = file["outputs/y/truth"][()], file["outputs/indices/truth"][()]
    actual = save(tmp_path / "a:b.h5", y=y, indices=indices.astype("i4"), as_doubles=indices * 1.0, off=indices + 0.5)
    assert assay("compare", actual, POOLED).count("passed") == 2
    assert assay("compare", f"{actual}:y", POOLED).count("passed") == 1
    assay("compare", f"{actual}:/as_doubles", f"{POOLED}:/outputs/indices")
    assay("compare", f"{actual}:/off", f"{POOLED}:/indices", code=1)
    assert "choose one" in refusal("compare", f"{actual}:/off", POOLED)
    assert "/indices does not exist; the file holds /y" in refusal("compare", save(tmp_path / "y.h5", y=y), POOLED)


def test_a_whole_output_meets_a_sampled_golden(tmp_path):
    assay("golden", "export", "max_pool3d/small", "-o", tmp_path / "full.h5", "--device", "cpu")
    with h5py.File(tmp_path / "full.h5") as file:
        y = file["outputs/y/truth"][()].astype("f4")
    sampled = ROOT / "golden/max_pool3d/small.h5"
    assert "on 4096 samples" in assay("compare", save(tmp_path / "y.h5", y=y), sampled)
    y[1, 3, 13, 0, 13] += 1
    assert "[1, 3, 13, 0, 13]" in assay("compare", save(tmp_path / "y.h5", y=y), sampled, code=1)


def test_every_type_byte_order_and_storage(tmp_path):
    types = [
        order + kind for order in "<>" for kind in ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
    ]
    stored = {f"as_{i}": VALUES.astype(dtype) for i, dtype in enumerate([*types, np.longdouble])}
    packed = {"chunks": (2, 2, 2), "compression": "gzip", "shuffle": True, "fletcher32": True}
    actual = save(tmp_path / "actual.h5", packed, flags=VALUES % 2 == 0, **stored)
    for offset, word in enumerate(["passed", "FAILED"]):
        expected = save(
            tmp_path / "expected.h5", flags=(VALUES + 1 + offset) % 2, **dict.fromkeys(stored, VALUES + offset)
        )
        assert assay("compare", actual, expected, code=offset).count(word) == len(stored) + 1


def test_special_values_scalars_and_empty_datasets(tmp_path):
    special = np.array([np.inf, -np.inf, np.nan, 0, -0.0])
    common = {"empty": np.zeros((0, 3)), "null": h5py.Empty("f4")}
    actual = save(tmp_path / "actual.h5", special=special.astype(">f2"), scalar=np.float32(123.45), **common)
    assert (
        assay("compare", actual, save(tmp_path / "same.h5", special=special, scalar=123.45, **common)).count("passed")
        == 4
    )
    assert (
        assay("compare", actual, save(tmp_path / "other.h5", special=-special, scalar=123.46), code=1).count("FAILED")
        == 2
    )


def test_complex_datasets_are_compared(tmp_path):
    values = np.array([1 + 2j, complex(np.inf, np.nan), 3 - 4j])
    expected = save(tmp_path / "expected.h5", real=VALUES, z=values)
    matlab = values.astype(">c8").view([("real", ">f4"), ("imag", ">f4")])
    assert assay("compare", save(tmp_path / "same.h5", real=VALUES, z=matlab), expected).count("passed") == 2
    values[2] = 3 + 4j
    output = assay("compare", save(tmp_path / "other.h5", real=VALUES, z=values), expected, code=1)
    assert "[2] expected 3-4j, actual 3+4j" in output
    assay("compare", save(tmp_path / "part.h5", y=[1.0]), save(tmp_path / "whole.h5", y=[1 + 1j]), code=1)


def test_what_cannot_be_compared_is_named_and_no_pass(tmp_path):
    others = {"notes/text": "words", "notes/table": np.zeros(2, "i4,f4")}
    expected = save(tmp_path / "expected.h5", y=VALUES, **others)
    actual = save(tmp_path / "actual.h5", y=VALUES, extra=[1], **others)
    result = run("assay", "compare", actual, expected, code=2)
    assert re.findall(r"not compared: .*: (\S+) holds neither numbers", result.stderr) == [
        "/notes/table",
        "/notes/text",
    ]
    assert "passed /y" in result.stdout
    output = assay("compare", actual, expected, "--ignore", "notes")
    assert "ignored /notes/text" in output
    assert f"only in {actual}: /extra" in output
    assert "nothing was compared" in refusal("compare", actual, expected, "--ignore", "*")


def test_large_whole_numbers_are_shown_in_full(tmp_path):
    expected = save(tmp_path / "expected.h5", signed=[0, 2**53], unsigned=np.uint64(2**64 - 1))
    output = assay(
        "compare", save(tmp_path / "actual.h5", signed=[0, 2**53 + 1], unsigned=np.uint64(2**64 - 2)), expected, code=1
    )
    assert f"[1] expected {2**53}, actual {2**53 + 1}," in output
    assert f"expected {2**64 - 1}, actual {2**64 - 2}," in output


@pytest.mark.parametrize("shape", [(2**24,), (3, 2**23 - 1)])
def test_a_large_dataset_is_compared_in_pieces(tmp_path, shape):
    def compare(*files):
        with subprocess.Popen([BIN / "assay", "compare", *files], stdout=subprocess.PIPE, text=True) as process:
            return process.stdout.read(), os.wait4(process.pid, 0)[2].ru_maxrss * 1024

    last = [size - 1 for size in shape]
    for name, value in (("actual", 1), ("expected", 2)):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("y", shape, "f8", chunks=(*shape[:-1], 2**12))[tuple(last)] = value
    output, peak = compare(tmp_path / "actual", tmp_path / "expected")
    assert f"{last} expected 2, actual 1," in output
    assert f"a single element (1 of {np.prod(shape)} elements)" in output
    assert peak - compare(POOLED, POOLED)[1] < 8 * np.prod(shape)


def test_default_tolerances_follow_the_coarser_type(tmp_path):
    expected = save(tmp_path / "expected.h5", y=np.full(4, 1000.0))
    assert "rtol 0.001" in assay("compare", save(tmp_path / "half.h5", y=np.full(4, 1000.5, "f2")), expected)
    single = save(tmp_path / "single.h5", y=np.full(4, 1000.5, "f4"))
    assert "rtol 1.3e-06" in assay("compare", single, expected, code=1)
    assay("compare", single, expected, "--rtol", "1e-3")
    large, next_large = (save(tmp_path / f"{n}.h5", y=np.array([2**64 - n], "u8")) for n in (1, 2))
    assay("compare", large, next_large, code=1)
    assay("compare", large, save(tmp_path / "negative.h5", y=[-1]), code=1)


def test_links_and_user_blocks(tmp_path):
    expected = save(tmp_path / "expected.h5", y=VALUES)
    links = tmp_path / "links.h5"
    with h5py.File(links, "w", userblock_size=512, libver="latest") as file:
        file["data/values"] = VALUES
        file["hard"] = file["data/values"]
        file["data/loop"] = file["data"]
        file["soft"] = h5py.SoftLink("/data/values")
        file["external"] = h5py.ExternalLink("expected.h5", "/y")
        file["dangling"] = h5py.SoftLink("/nowhere")
        file["lost"] = h5py.ExternalLink("gone.h5", "/y")
    result = run("assay", "compare", links, links, code=2)
    assert (result.stdout.count("passed"), result.stderr.count("a link that leads nowhere")) == (4, 2)
    assay("compare", f"{links}:/external", expected)
    assert "a link that leads nowhere" in refusal("compare", f"{links}:/dangling", expected)
    assert "is a group" in refusal("compare", f"{links}:/data", expected)


def test_a_golden_survives_variable_length_strings_and_another_byte_order(golden):
    with h5py.File(golden, "r+") as file:
        for owner in (file, file["inputs"], file["outputs/y"], file["provenance"]):
            for name, value in list(owner.attrs.items()):
                if isinstance(value, bytes):
                    owner.attrs[name] = value.decode()
        truth = file["outputs/y/truth"]
        values, attributes = truth[()], dict(truth.attrs)
        del file["outputs/y/truth"]
        file.create_dataset("outputs/y/truth", data=values.astype(">f8")).attrs.update(attributes)
    assay("compare", POOLED, golden)


def change_value(file):
    file["outputs/y/truth"][0, 0, 0, 0, 0] += 1


@pytest.mark.parametrize(
    ("tamper", "cause"),
    [
        (change_value, "/outputs/y/truth does not match its checksum"),
        (lambda file: file.attrs.modify("seed", 1), "do not match its checksum"),
        (lambda file: file["outputs"].attrs.create("order", "y"), "do not match its checksum"),
        (lambda file: file["outputs/y/noise/exact"].attrs.modify("exact", 0), "do not match its checksum"),
        (lambda file: file.pop("inputs/x"), "/inputs/x"),
        (lambda file: file.attrs.pop("family"), "lacks the attribute 'family'"),
        (lambda file: file.attrs.create("precisions", "fp4"), "unknown precision 'fp4'"),
        (lambda file: file.attrs.modify("format_version", 3), "version 3 is newer"),
    ],
)
def test_a_tampered_golden_is_refused(golden, tamper, cause):
    with h5py.File(golden, "r+") as file:
        tamper(file)
    message = refusal("compare", POOLED, golden)
    assert cause in message
    assert str(golden) in message


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (lambda whole: b"", "the file is empty"),
        (lambda whole: whole[:20], "truncated"),
        (lambda whole: whole[:-1], "truncated"),
        (lambda whole: whole[:60] + b"\xff" * 8 + whole[68:], "damaged"),
        (lambda whole: b"y,1,2,3\n" * 100, "not an HDF5 file"),
        (lambda whole: b"\x93NUMPY" + whole[8:], "NumPy"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_a_broken_file_gets_one_line(golden, contents, cause):
    golden.write_bytes(contents(golden.read_bytes()))
    assert cause in refusal("compare", golden, POOLED)


def test_a_flipped_bit_is_refused_or_harmless(golden):
    whole = golden.read_bytes()
    for position in range(0, 3000, 211):
        golden.write_bytes(whole[:position] + bytes([whole[position] ^ 16]) + whole[position + 1 :])
        result = run("assay", "compare", POOLED, golden, code=None)
        assert (result.returncode, len(result.stderr.splitlines())) in [(0, 0), (2, 1)], position


def test_other_files_that_cannot_be_used(tmp_path):
    plain = save(tmp_path / "plain.h5", y=VALUES)
    assert "No such file" in refusal("compare", tmp_path / "absent.h5:/y", plain)
    assert "a folder" in refusal("compare", plain, tmp_path)
    assert "not an Assay golden" in refusal("golden", "show", plain)
    assert "holds no dataset" in refusal("compare", plain, save(tmp_path / "bare.h5"))
    lzf = save(tmp_path / "lzf.h5", {"compression": "lzf"}, y=VALUES)
    assert "the filter 'lzf'" in refusal("compare", lzf, plain, env={"HDF5_PLUGIN_PATH": str(tmp_path)})
    with h5py.File(tmp_path / "open.h5", "w", libver="latest") as file:
        file.flush()
        shutil.copy(tmp_path / "open.h5", tmp_path / "left_open.h5")
    assert "h5clear" in refusal("compare", tmp_path / "left_open.h5", plain)


def test_a_format_newer_than_our_hdf5_is_read_or_named(tmp_path):
    with h5py.File(latest := tmp_path / "latest.h5", "w", libver="latest") as file:
        file.create_dataset("y", data=VALUES, compression="gzip")
    result = run("assay", "compare", latest, save(tmp_path / "plain.h5", y=VALUES), code=None)
    # Which it is depends on the releases of HDF5 in h5py and in Assay.
    assert {0: "passed /y", 2: "/y is in a newer format than this HDF5"}[
        result.returncode
    ] in result.stdout + result.stderr


def test_only_a_lock_that_is_held_is_blamed(tmp_path):
    plain = save(tmp_path / "plain.h5", y=VALUES)
    with h5py.File(plain, "r+"):
        assert "another program has it open" in refusal("compare", plain, plain)
    # As on NFS without its lock daemon, and on Lustre without the option flock.
    for error in ("ENOLCK", "ENOSYS"):
        source = f'#include <errno.h>\nextern "C" int flock(int, int) {{ errno = {error}; return -1; }}'
        call(
            cmake_tool("CMAKE_CXX_COMPILER"),
            "-shared",
            "-fPIC",
            "-xc++",
            "-",
            "-o",
            tmp_path / "lockless.so",
            input=source,
        )
        assert "passed /y" in assay("compare", plain, plain, env={"LD_PRELOAD": str(tmp_path / "lockless.so")})


def test_a_huge_declaration_is_refused_at_once(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("y", shape=(2**30, 2**30), dtype="f4", chunks=(8, 8))
    plain = save(tmp_path / "plain.h5", y=VALUES)
    assert "over the limit of 8589934592" in refusal("compare", tmp_path / "huge.h5", plain)
    assert "over the limit of 100;" in refusal("compare", plain, plain, "--max-bytes", "100")
