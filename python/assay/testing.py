"""Checks a kernel from Python. See docs/checking.md and docs/pytest.md."""

import importlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from assay.checking import goldens, options, reruns
from assay.checking.errors import CheckError
from assay.checking.notebook import show_heat_map
from assay.checking.report import CheckFailed, Report
from assay.checking.session import Function, chosen_families, opened
from assay.checking.sizes import axes_of
from assay.checking.slots import Keys
from assay.checking.subject import Choices
from assay.checking.sweeps import Sweep

if TYPE_CHECKING:
    from assay.timing import bench

__all__ = ["CheckError", "CheckFailed", "Report", "bench", "check", "golden", "sweep"]


def __getattr__(name: str) -> Any:
    # On demand, since timing builds on this module, and a check needs none of it.
    if name == "bench":
        return importlib.import_module("assay.timing").bench
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def _concluded(report: Report, rerun: str, raise_exception: bool) -> Report:
    __tracebackhide__ = True
    report.rerun = "" if report.passed else rerun
    if listener := options.current().listener:
        listener(report)
    if raise_exception and not report.passed:
        show_heat_map(report)
        raise CheckFailed(report) from report.cause
    return report


def check(
    fn: Function,
    reference: Function,
    args: Sequence[Any] | Tensor,
    kwargs: Mapping[str, Any] | None = None,
    *,
    precision: str | None = None,
    grad: bool | Keys | None = None,
    families: str | Iterable[str] | None = None,
    keep: Keys = (),
    mutates: Keys = (),
    skip: str | Iterable[str] = (),
    seed: int = 0,
    raise_exception: bool = True,
) -> Report:
    """Tells whether `fn` computes what `reference` does, with a tolerance that is derived from the inputs.

    Args:
        fn: The kernel: a function or a module.
        reference: Plain PyTorch code that defines the right result. It must also run in float64.
        args, kwargs: Example arguments. They are the family `stock`, and give the others their shapes and types.
        precision: "exact", "fp32", "tf32", "fp16" or "bf16". By default it follows the types and the TF32 switches.
        grad: By default, the gradient of everything that requires one is checked. False checks none, True also those
            of the other floating-point arguments, and positions or names choose them.
        families: The input families to try. By default, all that apply but those with NaN and infinity.
        keep: Inputs that must keep their example values and layout, by position or name.
        mutates: Inputs that the kernel may write. They are then checked as outputs.
        skip: What the kernel says it does not offer: "transposed", "sliced", "strided" or "misaligned" views, a
            "second_backward" pass, or inputs that stay unchanged ("writes"). The report notes it.
        seed: Of the generated inputs.
        raise_exception: If False, a failure is only reported.

    Raises:
        CheckFailed: The kernel is wrong, or nothing could be decided. This is an AssertionError.
        CheckError: The reference raises, or the call makes no sense.
    """
    __tracebackhide__ = True
    imposed = options.current()
    chosen = chosen_families(imposed.families_or(families))
    choices = Choices(precision, grad, keep, mutates, imposed.seed_or(seed), skip)
    with opened(fn, reference, args, kwargs, choices) as rounds:
        rounds.run(chosen)
    return _concluded(rounds.report, reruns.of_check(rounds.report, chosen), raise_exception)


def golden(
    fn: Function,
    reference: Function,
    args: Sequence[Any] | Tensor,
    kwargs: Mapping[str, Any] | None = None,
    *,
    path: str | os.PathLike[str],
    update: bool = False,
    family: str = "normal",
    precision: str | None = None,
    grad: bool | Keys | None = None,
    keep: Keys = (),
    mutates: Keys = (),
    skip: str | Iterable[str] = (),
    seed: int = 0,
    raise_exception: bool = True,
) -> Report:
    """Holds `fn` and `reference` to the inputs, outputs and gradients that the reference once gave.

    Args:
        path: The HDF5 file.
        update: Write the file first, from the reference, as pytest's `--assay-update` does.
        family, seed: Of the file's inputs. "stock" saves the example arguments. pytest's options don't change them.

    The other arguments are those of `check`.

    Raises:
        CheckFailed: The kernel is wrong, nothing could be decided, or the golden is missing or stale.
        CheckError: The file is damaged or cannot be written, the reference raises, or the call makes no sense.
    """
    __tracebackhide__ = True
    if not isinstance(path, (str, os.PathLike)):
        raise CheckError(f"path must name a file, but is {type(path).__name__}")
    chosen_families([family])
    with opened(fn, reference, args, kwargs, Choices(precision, grad, keep, mutates, seed, skip)) as rounds:
        if update or options.current().update:
            goldens.save(rounds, Path(path), family)
        goldens.hold(rounds, Path(path), family)
    return _concluded(rounds.report, reruns.of_golden(), raise_exception)


def sweep(
    fn: Function,
    reference: Function,
    make_args: Callable[..., Sequence[Any] | Tensor | Mapping[str, Any]],
    sizes: Mapping[str, int | Iterable[int]],
    *,
    blocks: int | Iterable[int] = (32, 128),
    precision: str | None = None,
    grad: bool | Keys | None = None,
    families: str | Iterable[str] | None = ("stock", "normal"),
    keep: Keys = (),
    mutates: Keys = (),
    skip: str | Iterable[str] = (),
    seed: int = 0,
    raise_exception: bool = True,
) -> Report:
    """Checks `fn` at many sizes. A failure is shrunk, and the report's `sizes` are the smallest that fail.

    Args:
        make_args: Takes the sizes by name. Returns example arguments: a tuple, or a dict of keyword arguments.
        sizes: For each name its usual size, which is varied over 1, 3, 7, the blocks and one either side of each.
            A list gives the only valid sizes instead, the usual one first.
        blocks: The kernel's block sizes.

    The other arguments and the exceptions are those of `check`.
    """
    __tracebackhide__ = True
    if not callable(make_args):
        raise CheckError(f"make_args must be a function of the sizes, but is {type(make_args).__name__}")
    imposed = options.current()
    chosen = chosen_families(imposed.families_or(families))
    choices = Choices(precision, grad, keep, mutates, imposed.seed_or(seed), skip)
    options.require_seed(choices.seed)
    report = Sweep(fn, reference, make_args, choices, chosen).run(axes_of(sizes, blocks))
    return _concluded(report, reruns.of_sweep(report, chosen), raise_exception)
