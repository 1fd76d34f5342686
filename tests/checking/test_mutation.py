"""The mutation score of assay.check. ASSAY_MUTATION_SEEDS sets the number of seeds."""

import os

import pytest
import torch
from variants import HONEST, WRONG, arguments_of

import assay

SEEDS = range(int(os.environ.get("ASSAY_MUTATION_SEEDS", "1")))


def cases(variants):
    return [
        pytest.param(variant, dtype, id=f"{name}-{str(dtype).removeprefix('torch.')}")
        for name, variant in variants.items()
        for dtype in variant.dtypes
    ]


@pytest.mark.parametrize(("variant", "dtype"), cases(HONEST))
def test_an_honest_kernel_passes(variant, dtype, device):
    for seed in SEEDS:
        report = assay.check(*arguments_of(variant, dtype, device, seed), seed=seed, skip=variant.skip)
        assert list(report.families.values()).count("passed") >= 2


def test_the_winner_among_many_equal_maxima_may_be_one_that_no_probe_chose():
    for name in ("first_of_equal_maxima", "last_of_equal_maxima"):
        assay.check(*arguments_of(HONEST[name], torch.float16, "cpu", 3), seed=3, families="stock,integers")


@pytest.mark.parametrize(("variant", "dtype"), cases(WRONG))
def test_a_wrong_kernel_fails_for_its_fault(variant, dtype, device):
    for seed in SEEDS:
        report = assay.check(*arguments_of(variant, dtype, device, seed), seed=seed, raise_exception=False)
        assert not report.passed, report
        [failure] = [failure for failure in report.failures if variant.caught in (failure.tensor, failure.rule)] or [
            None
        ]
        assert failure is not None, report
        assert failure.rule not in ("undecided", "exception"), report
        assert variant.where in f"{failure.family} {failure.variation}", report
