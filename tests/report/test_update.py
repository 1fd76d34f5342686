"""assay-report --update, and files whose operators come from several runs."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import refusal, run
from samples import CONV, POOL, VERSION_1, entry, measured, renamed, sample, saved, scaled, table_row

from assay.report.results import read_run

LATER = {"date": "2027-02-03T04:05:06+00:00", "ceiling_gb_per_s": "2000"}


@pytest.fixture
def record(tmp_path):
    return saved(sample(), tmp_path / "record.json")


def pooling(**context):
    return scaled(measured("bbb", {"max_pool3d": "1" * 64}, **LATER, **context), f"{POOL}/assay", 2)


def update(record, results, *options):
    return run("assay-report", "--update", record, saved(results, record.with_name("new.json")), *options).stdout


def refused(record, results, *options):
    before = record.read_bytes()
    message = refusal(
        "--update", record, saved(results, record.with_name("new.json")), *options, program="assay-report"
    )
    assert record.read_bytes() == before
    return message


def test_one_operator_is_replaced_and_the_other_keeps_all_it_had(record):
    new = pooling(torch_version="2.12.0")
    assert update(record, new) == "max_pool3d: 3 rows of commit bbb replace 3 of commit 18586b551842\n"
    stored = json.loads(record.read_text())
    assert stored["benchmarks"] == [row for row in sample()["benchmarks"] if "conv" in row["name"]] + new["benchmarks"]
    shared, own = stored["context"], stored["context"].pop("assay_operators")
    assert shared["assay_results_version"] == "2"
    assert {"commit", "date", "kernels_hash", "torch_version"}.isdisjoint(shared)
    version = {"assay_results_version": "1"}
    assert shared | own["max_pool3d"] | version == new["context"]
    assert shared | own["conv_transpose3d"] | version == sample()["context"] | {"sources:max_pool3d": "1" * 64}
    assert sorted(path.name for path in record.parent.iterdir()) == ["new.json", "record.json"]


def test_the_report_labels_each_operator(record):
    update(record, pooling(torch_version="2.12.0"))
    summary = run("assay-report", record, "-o", record.parent).stdout
    assert table_row(summary, "Operator") == ["Operator", "Sources", "Commit", "Date", "PyTorch"]
    assert table_row(summary, "conv_transpose3d")[1:] == ["not recorded", "18586b551842", "2026-12-25", "2.11.0"]
    assert table_row(summary, "max_pool3d")[1:] == ["111111111111", "bbb", "2027-02-03", "2.12.0"]
    assert "Driver 580.178.04 · CUDA 13.0 · cuDNN 9.19.0 · Assay 0.1.0\n" in summary
    assert (table_row(summary, CONV)[2], table_row(summary, POOL)[2]) == ("0.958 ms", "3.05 ms")
    head, convolution, pool = (record.parent / "report.html").read_text().split("<section")
    facts = ("18586b551842", "<dd>bbb</dd>", "<dd>2000 GB/s</dd>")
    assert [[fact in part for fact in facts] for part in (head, convolution, pool)] == [
        [False, False, False],
        [True, False, False],
        [False, True, True],
    ]


def test_a_file_of_one_run_is_of_version_1_again(record):
    update(record, pooling())
    whole = measured("ccc", {"conv_transpose3d": "2" * 64, "max_pool3d": "3" * 64})
    update(record, whole)
    assert json.loads(record.read_text()) == whole


def test_rows_without_sources_inherit_none(record):
    update(record, pooling(**{"case:max_pool3d/headline": "kernel=9"}))
    update(record, sample(), "--operator", "max_pool3d")
    assert json.loads(record.read_text()) == sample()


def test_an_operator_is_added_with_its_aggregates_and_no_other_operators_facts(record):
    new = renamed(
        pooling(**{"sources:lstm": "4" * 64, "case:conv_transpose3d/headline": "other"}), "max_pool3d", "lstm"
    )
    new["benchmarks"].append({"name": "lstm/headline/exact/assay/manual_time_mean", "run_type": "aggregate"})
    assert update(record, new) == "lstm: added 3 rows of commit bbb\n"
    assert json.loads(record.read_text())["benchmarks"] == sample()["benchmarks"] + new["benchmarks"]
    updated = read_run(record)
    assert [updated.sources_of(operator) for operator in updated.operators] == [None, None, "4" * 64]
    assert updated.contests[CONV].parameters == ""


def test_a_partial_run_is_refused_unless_rows_may_go(record):
    partial = pooling()
    partial["benchmarks"].remove(entry(partial, f"{POOL}/eager"))
    assert f"lacks 1 of the 3 recorded rows of max_pool3d, such as {POOL}/eager;" in refused(record, partial)
    assert update(record, partial, "--drop-missing").endswith(f"\n  dropped {POOL}/eager\n")
    assert list(read_run(record).contests[POOL].repetitions) == ["assay", "channels_last"]


def test_a_failure_replaces_no_time(record):
    wrong = measured("bbb", {"conv_transpose3d": "2" * 64, "max_pool3d": "1" * 64})
    entry(wrong, f"{POOL}/eager").update(error_occurred=True, error_message="cannot run: no memory\nmore")
    assert refused(record, wrong, "--drop-missing").endswith(f"{POOL}/eager has no time: cannot run: no memory")
    assert update(record, wrong, "--operator", "conv_transpose3d").startswith("conv_transpose3d: ")
    assert update(saved(wrong, record), wrong).endswith("max_pool3d: 2 rows of commit bbb replace 2 of commit bbb\n")


def test_other_hardware_is_refused(record):
    assert "'NVIDIA H200' cannot join times on 'NVIDIA H100 80GB HBM3'" in refused(record, pooling(card="NVIDIA H200"))
    assert "'Xeon' cannot join" in refused(record, pooling(device="cpu", processor="Xeon"))


def test_mistakes_are_named(record, tmp_path):
    assert "max_pool3d is in both" in refused(record, pooling(), VERSION_1)
    lacking = refused(record, pooling(), "--operator", "conv_transpose3d")
    assert lacking.endswith(f"in {tmp_path}/new.json hold no operator 'conv_transpose3d', only max_pool3d")
    assert "not the results of `assay bench`" in refused(record, [])
    assert "No such file" in refusal("--update", tmp_path / "absent.json", VERSION_1, program="assay-report")
    record.write_text("{")
    assert "record.json: damaged" in refused(record, pooling())
    for options in (
        ("--drop-missing",),
        ("--update", record, "-o", tmp_path),
        ("--update", record, "--against", record),
    ):
        assert "error: " in run("assay-report", VERSION_1, *options, code=2).stderr


@pytest.mark.parametrize(
    ("operators", "cause"),
    [
        ([], "one object for each operator"),
        ({"max_pool3d": {"card": "NVIDIA H200"}}, "names a card or device of its own"),
        ({"max_pool3d": {"ceiling_gb_per_s": "fast"}}, "'fast'"),
    ],
)
def test_a_damaged_version_2_is_named(tmp_path, operators, cause):
    results = pooling(assay_results_version="2", assay_operators=operators)
    assert cause in refusal(saved(results, tmp_path / "bad.json"), program="assay-report")


def test_updates_at_once_and_through_a_link_all_arrive(record, tmp_path):
    (link := tmp_path / "link.json").symlink_to(record)
    files = [saved(renamed(pooling(), "max_pool3d", f"op{i}"), tmp_path / f"{i}.json") for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda file: run("assay-report", "--update", link, file), files))
    assert sorted(read_run(record).operators) == ["conv_transpose3d", "max_pool3d", "op0", "op1", "op2", "op3"]
