"""The options that every command of the judge takes."""

import argparse
import re
from dataclasses import fields

from assay.judge.job import DTYPES, PRECISIONS, Options

SECONDS_IN = {"ms": 1e-3, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def seconds(text: str) -> float:
    """As people type a time: 90, 10s, 2min."""
    parts = re.fullmatch(r"(.*?) *(ms|s|min|m|h|)", text.strip())
    try:
        return float(parts[1]) * SECONDS_IN[parts[2]] if parts else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is no time, such as 90, 10s or 2min") from None


def _dtype(text: str) -> str:
    return {long: short for short, long in DTYPES.items()}.get(text.removeprefix("torch."), text)


def add_judging_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--precision", choices=PRECISIONS, help="required accuracy (default: what PyTorch's defaults give the problem)")
    add("--dtype", type=_dtype, choices=DTYPES, help="cast the floating-point inputs and both modules to this type")
    add("--device", choices=("cpu", "cuda"), help="default: the GPU if there is one")
    add(
        "--families",
        type=lambda text: tuple(filter(None, map(str.strip, text.split(",")))),
        default=(),
        metavar="A,B",
        help="the input families that count (default, or if empty: all that are finite)",
    )
    add("--seed", type=int, default=0, help="of inputs and parameters (default: 0)")
    add(
        "--timeout",
        type=seconds,
        default=Options.timeout,
        metavar="SECONDS",
        help="for each call of the submission (default: 120)",
    )
    add("--eval", action="store_true", help="call eval() on both modules, which KernelBench does not")
    add("--backward", action="store_true", help="check the gradients of the parameters too")
    add("--fail-fast", action="store_true", help="stop at the first family that fails")
    add("--strict", action="store_true", help="fail on limits too")
    add("--no-bench", action="store_true", help="do not time it")


def options_from(arguments: argparse.Namespace, parser: argparse.ArgumentParser) -> Options:
    given = vars(arguments)
    is_positive = 0 < arguments.timeout <= 1e6 and (given.get("jobs") is None or arguments.jobs > 0)
    if not is_positive or not 0 <= arguments.seed < 2**63:
        parser.error("--timeout and --jobs must be positive, and --seed from 0 to 2^63 - 1")
    return Options(**{field.name: given[field.name] for field in fields(Options) if field.name in given})
