"""What a kernel is timed against."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from assay.checking.errors import CheckError
from assay.checking.session import Function
from assay.timing.naming import COMPILED, EAGER, KERNEL, word_for

Baseline = str | Function
Baselines = Baseline | Iterable[Baseline] | Mapping[str, Baseline]
# The report knows torch.compile by the name that `python -m assay.bench` gives it.
BUILT_IN = {"eager": EAGER, "compile": COMPILED, "compiled": COMPILED}


def _resolved(baseline: object) -> Baseline:
    if callable(baseline):
        return baseline
    if isinstance(baseline, str) and baseline in BUILT_IN:
        return BUILT_IN[baseline]
    shown = repr(baseline) if isinstance(baseline, str) else f"of type {type(baseline).__name__}"
    raise CheckError(f"unknown baseline {shown}; the choices are 'eager', 'compile', a function or a module")


def named_baselines(baselines: Baselines) -> dict[str, Baseline]:
    """Each is EAGER, COMPILED or the caller's own."""
    if isinstance(baselines, Mapping):
        pairs = [(name, _resolved(baseline)) for name, baseline in baselines.items()]
    else:
        is_one = callable(baselines) or isinstance(baselines, str)
        listed = map(_resolved, baselines if isinstance(baselines, Iterable) and not is_one else [baselines])
        pairs = [(one if isinstance(one, str) else word_for(one) or "baseline", one) for one in listed]
    named: dict[str, Baseline] = {}
    for name, baseline in pairs:
        if not isinstance(name, str) or not name or "/" in name or not name.isprintable():
            raise CheckError(f"a baseline's name must be one line of text without '/', but is {name!r}")
        if name == KERNEL or name in named:
            raise CheckError(f"two implementations are called '{name}'; name the baselines in a dict")
        named[name] = baseline
    return named


def compiled(reference: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        return reference(*args, **kwargs)

    # Compiled code is kept with a code object. With a new one, no earlier benchmark adds guards to this one's calls.
    call.__code__ = call.__code__.replace()
    return torch.compile(call, dynamic=False)


@contextmanager
def compiling_strictly() -> Iterator[None]:
    """Otherwise torch.compile may fall back to eager code, which would be timed under its name."""
    with torch._dynamo.config.patch(suppress_errors=False, recompile_limit=1000, accumulated_recompile_limit=10000):
        yield
