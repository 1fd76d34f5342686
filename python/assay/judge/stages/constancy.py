"""Tells whether a problem's output depends on its inputs at all."""

from dataclasses import replace

from assay._bridge import Tensors
from assay.checking.families import PRODUCTS, InputFamilies
from assay.checking.structure import Structure, inputs_for_round
from assay.checking.widening import computable, stored_as
from assay.judge.stages.trials import Trial, Trials


def _gives_the_same(trials: Trials, stock: Trial, others: Tensors) -> bool:
    """By the float64 truth: in float32, the mean of a normalized tensor is not 0, but rounding noise."""
    first = trials.truth_of(stock)
    try:
        second = trials.truth_of(replace(stock, inputs=others, key=None))
    except RuntimeError:  # The reference refuses such values.
        return False
    pairs = list(zip(map(computable, first.stock_outputs), map(computable, second.stock_outputs), strict=False))
    # Far beyond float32's rounding, so that most problems need no truth here.
    if not all(a.shape == b.shape and a.allclose(b, rtol=1e-3, atol=1e-4) for a, b in pairs):
        return False
    truths = zip(first.expected("exact")[::3], second.expected("exact")[::3], strict=True)
    for (in_float32, _), (a, b) in zip(pairs, truths, strict=True):
        if a is not None and b is not None and a.numel():
            rounding = (a - in_float32.to(a.dtype)).abs().max()
            if (a - b).abs().max() > 1e-3 * rounding + 1e-12 * a.abs().max():
                return False
    return True


def _moved(structures: list[Structure], inputs: Tensors) -> Tensors:
    return [
        stored_as(computable(tensor) * -3 + 0.5, tensor.dtype) if structure.is_plain else tensor
        for structure, tensor in zip(structures, inputs_for_round(structures, inputs, 7), strict=True)
    ]


def has_constant_output(trials: Trials, stock: Trial) -> bool:
    structures = trials.survey.structures
    if not any(structure.role in ("activation", "gain") for structure in structures):
        return False
    if not _gives_the_same(trials, stock, _moved(structures, stock.inputs)):
        return False
    # A long product is 0 on most values.
    return _gives_the_same(trials, stock, InputFamilies(stock.survey or trials.survey).inputs(PRODUCTS))
