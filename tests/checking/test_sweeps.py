"""assay.sweep."""

import pytest
import torch

import assay
from assay.checking import options
from assay.checking.sizes import axes_of, cases, shrunk

QUICK = {"families": "stock"}


def matrix(rows, width):
    return torch.randn(rows, width)


def row_sums(x):
    return x.sum(1)


def test_sizes_vary_one_at_a_time_and_then_together():
    tried = [tuple(sizes.values()) for sizes in cases(axes_of({"n": 10, "heads": [4, 2]}, 16))]
    assert tried == [(10, 4), (1, 4), (3, 4), (7, 4), (15, 4), (16, 4), (17, 4), (10, 2), (1, 2)]
    assert cases(axes_of({"m": 2, "n": 2}, (64, 16)))[-2:] == [{"m": 1, "n": 1}, {"m": 17, "n": 17}]


@pytest.mark.parametrize(
    ("fails", "smallest"),
    [
        (lambda m, n: n > 40, (1, 41)),
        (lambda m, n: m > 1 and n % 32 and n > 32, (2, 33)),
        (lambda m, n: m >= n >= 5, (5, 5)),
        (lambda m, n: True, (1, 1)),
    ],
)
def test_shrinking(fails, smallest):
    axes = axes_of({"m": 4, "n": 4}, (32, 128))
    assert tuple(shrunk(axes, {"m": 129, "n": 129}, lambda sizes: fails(**sizes)).values()) == smallest


def test_listed_sizes_shrink_only_to_each_other():
    assert shrunk(axes_of({"n": [256, 16, 64]}, 32), {"n": 256}, lambda sizes: sizes["n"] > 20) == {"n": 64}


def test_a_failure_is_shrunk_and_can_be_repeated():
    call = lambda x: x[:, :20].sum(1), row_sums, matrix
    with options.imposed(options.Options()), pytest.raises(assay.CheckFailed) as caught:
        assay.sweep(*call, {"rows": 4, "width": 10}, **QUICK)
    report = caught.value.report
    assert report.sizes == {"rows": 1, "width": 21}
    assert str(report).startswith("the kernel failed at fp32 with rows=1, width=21\n")
    assert "Shrunk from rows=4, width=31." in report.notes
    assert report.rerun == "pass sizes={'rows': [1], 'width': [21]}, seed=0, families='stock' to assay.sweep"
    again = assay.sweep(*call, {"rows": [1], "width": [21]}, raise_exception=False, **QUICK)
    assert again.failures == report.failures


def test_an_honest_kernel_passes_and_the_random_state_stays(device):
    def make_args(width):
        return {"x": torch.randn(3, width, device=device, requires_grad=True)}

    state = torch.get_rng_state()
    report = assay.sweep(lambda x: x.flip(1).sum(1), row_sums, make_args, {"width": 5}, blocks=8)
    assert (report.notes, report.sizes) == (["Passed at 6 of 6 sizes."], {})
    assert list(report.errors) == ["output", "gradient of x"]
    assert torch.equal(state, torch.get_rng_state())


def test_a_size_that_the_reference_refuses_is_skipped_unless_it_is_the_usual_one():
    def third(x):
        return x[:, 2] * 3

    report = assay.sweep(third, third, matrix, {"rows": [2], "width": [4, 1]}, **QUICK)
    assert report.notes[0] == "Passed at 1 of 2 sizes."
    assert report.notes[1].startswith("Skipped rows=2, width=1: the reference raises IndexError")
    with pytest.raises(assay.CheckError, match="at rows=2, width=1: the reference raises IndexError"):
        assay.sweep(third, third, matrix, {"rows": [2], "width": [1, 4]})


def test_a_sweep_that_decides_nothing_fails():
    report = assay.sweep(row_sums, row_sums, matrix, {"rows": [0], "width": [2, 3]}, raise_exception=False, **QUICK)
    assert [failure.rule for failure in report.failures][:1] == ["undecided"]


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"sizes": {}}, "sizes must be a dict"),
        ({"sizes": {"rows": 0, "width": 2}}, "the size 'rows' must be"),
        ({"sizes": {"rows": 2.5, "width": 2}}, "but is 2.5"),
        ({"sizes": {"rows": [], "width": 2}}, "the size 'rows' has no values"),
        ({"sizes": {"rows": 2}}, "make_args raises TypeError.*'width'"),
        ({"blocks": [1]}, "blocks must be"),
        ({"seed": "0"}, "seed must be"),
        ({"make_args": (torch.ones(2),)}, "make_args must be a function"),
        ({"make_args": lambda rows, width: None}, "but returns NoneType"),
    ],
)
def test_calls_that_make_no_sense(choices, cause):
    with pytest.raises(assay.CheckError, match=cause):
        assay.sweep(row_sums, row_sums, **{"make_args": matrix, "sizes": {"rows": 2, "width": 2}, **choices})
