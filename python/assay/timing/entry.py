"""`assay.bench`: from its arguments to a verified contest."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from assay.checking import options, reruns
from assay.checking.errors import CheckError
from assay.checking.notebook import show_heat_map
from assay.checking.report import CheckFailed, Report
from assay.checking.session import Function, chosen_families, opened
from assay.checking.slots import Keys
from assay.checking.state import callers_state
from assay.checking.subject import Choices
from assay.checking.switches import resettable_switches
from assay.timing.baselines import Baselines, named_baselines
from assay.timing.benchmark import Benchmark
from assay.timing.contest import Contest
from assay.timing.naming import case_of, require_valid_name
from assay.timing.provenance import provenance


@contextmanager
def _announcing(report: Report, chosen: list[str] | None) -> Iterator[None]:
    """Tells pytest's summary and a notebook of the outcome, as `assay.check` does."""
    __tracebackhide__ = True
    listener = options.current().listener or (lambda report: None)
    try:
        yield
    except CheckFailed:
        report.rerun = reruns.of_check(report, chosen).replace("to assay.check", "to assay.bench")
        listener(report)
        show_heat_map(report)
        raise
    if report.rounds:
        listener(report)


def bench(
    fn: Function,
    reference: Function,
    args: Sequence[Any] | Tensor,
    kwargs: Mapping[str, Any] | None = None,
    *,
    backward: bool = False,
    baselines: Baselines = ("eager", "compile"),
    check: bool = True,
    name: str | None = None,
    precision: str | None = None,
    grad: bool | Keys | None = None,
    families: str | Iterable[str] | None = None,
    keep: Keys = (),
    mutates: Keys = (),
    skip: str | Iterable[str] = (),
    seed: int = 0,
) -> Benchmark:
    """Times `fn` and its baselines in the same rounds. Print the result, or `save` it for `assay-report`.

    Args:
        fn, reference, args, kwargs: As for `assay.check`.
        backward: Times the forward and the backward pass together, for everything that requires a gradient.
        baselines: "eager" is the reference, and "compile" the reference under torch.compile. A function or module is
            called as `fn` is. A dict gives each a name. One that cannot run is reported with its cause.
        check: The kernel must first pass `assay.check`, and the outputs of its timed calls are verified too.
        name: "<op>" or "<op>/<case>". By default, the name of `fn` and the shape of its first input.
        precision, grad, families, keep, mutates, skip, seed: As for `assay.check`. `grad` needs `backward`.

    Raises:
        CheckFailed: The kernel is wrong, or nothing could be decided. It gets no time.
        CheckError: The reference raises, or the call makes no sense.
    """
    __tracebackhide__ = True
    require_valid_name(name)
    imposed = options.current()
    others, chosen = named_baselines(baselines), chosen_families(imposed.families_or(families))
    if not backward and grad is not None and grad is not False:
        raise CheckError("grad chooses the gradients of a backward pass, so it needs backward=True")
    choices = Choices(precision, grad if backward else False, keep, mutates, imposed.seed_or(seed), skip)
    with (
        callers_state(*filter(callable, others.values())),
        resettable_switches() as reset_switches,
        opened(fn, reference, args, kwargs, choices) as rounds,
        _announcing(rounds.report, chosen),
    ):
        subject = rounds.subject
        if backward and not subject.differentiable:
            raise CheckError(
                "backward=True, but no output of the reference has a gradient; call requires_grad_() on an input, "
                "or choose the inputs with grad"
            )
        if check:
            rounds.run(chosen)
            if not rounds.report.passed:
                raise CheckFailed(rounds.report) from rounds.report.cause
        call = ((args,) if isinstance(args, Tensor) else tuple(args)), dict(kwargs or {})
        contest = Contest(rounds, fn, reset_switches, verifies=check)
        for label, baseline in others.items():
            contest.add_baseline(label, baseline, reference, call, follows_precision=precision is not None)
        timings = contest.run()
        return Benchmark(
            case_of(name, fn, reference, subject, call),
            timings,
            contest.failures,
            rounds.report if check else None,
            contest.notes,
            contest.other_processes,
            provenance(subject.device),
        )
