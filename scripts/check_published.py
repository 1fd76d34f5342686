"""Runs `assay.check` over published kernels: Liger-Kernel's, flash-linear-attention's and PyTorch's own.

    pip install liger-kernel==0.8.7 fla-core==0.6.2
    assay-python scripts/check_published.py --jobs 16 [liger/rms_norm fla/ attention_flash ...]

It needs a GPU. Each case runs in a process of its own. After a failure, the case is checked again with the failing
aspect set aside, so that one run shows all its findings. The exit status is 1 unless every case passed at once.
"""

import argparse
import importlib
import inspect
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass
from typing import Any

import torch
from published import liger, linear_attention, pytorch
from published.aside import INPUT_VIEWS, Aside
from published.case import Case, Table

import assay

# Those that compile longest start first.
LIBRARIES = {"fla": linear_attention.CASES, "liger": liger.CASES, "torch": pytorch.CASES}
CASES: Table = {f"{library}/{name}": build for library, table in LIBRARIES.items() for name, build in table.items()}
MOST_CHECKS = 10
TRACEBACK_LINES = 14
# The lines of a case's process that are meant for its parent.
VERDICT, RESUME = "@verdict ", "@resume "


def limit_autotuning(most: int) -> None:
    """Triton then picks among so many of a kernel's configurations, evenly spread. Some have 48 to compile."""
    tuner = importlib.import_module("triton.runtime.autotuner").Autotuner
    prune = tuner.prune_configs

    def fewer(self: Any, kwargs: Any) -> Any:
        configs = prune(self, kwargs)
        count = min(most, len(configs))
        return [configs[i * len(configs) // count] for i in range(count)]

    tuner.prune_configs = fewer


def check(case: Case, aside: Aside) -> assay.Report:
    names = list(inspect.signature(case.reference).parameters)
    learned = [name for name, arg in zip(names, case.args, strict=True) if getattr(arg, "requires_grad", False)]
    return assay.check(
        aside.shielded(case.kernel, [names.index(name) for name in case.mutates]),
        case.reference,
        case.args,
        grad=[name for name in learned if name not in aside.gradients] or False,
        families=aside.families(),
        keep=case.keep,
        mutates=case.mutates,
        raise_exception=False,
    )


def verdict_of(report: assay.Report) -> str:
    if report.passed:
        return f"passed at {max(report.errors.values(), default=0):.2g}x"
    first = report.failures[0]
    faults = ", ".join(f"{failure.tensor or 'call'} ({failure.rule})" for failure in report.failures)
    return " ".join(filter(None, ["FAILED", faults, first.family and f"on '{first.family}'", first.variation]))


def is_gpu_usable() -> bool:
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def check_here(name: str, aside: Aside) -> None:
    torch.manual_seed(0)
    case = CASES[name]()
    for _ in range(MOST_CHECKS):
        if str(aside):
            print(f"-- again, without {aside}")
        start = time.monotonic()
        try:
            report = check(case, aside)
        except Exception as error:
            print("\n".join(traceback.format_exc().splitlines()[-TRACEBACK_LINES:]))
            print(f"{VERDICT}ERROR {type(error).__name__}")
            # A misaligned view is the likeliest cause of a fault on the device.
            following = None if is_gpu_usable() else aside.without(INPUT_VIEWS)
        else:
            print(f"{report}\n({time.monotonic() - start:.1f} s)\n{VERDICT}{verdict_of(report)}")
            following = None if report.passed else aside.after(report)
        if following is None:
            return
        aside = following
        if not is_gpu_usable():
            print(RESUME + json.dumps(asdict(aside)))
            return
    print(f"{VERDICT}stopped after {MOST_CHECKS} checks")


@dataclass(frozen=True)
class Result:
    name: str
    seconds: float
    lines: list[str]
    verdicts: list[str]


def run_process(arguments: list[str], deadline: float) -> list[str]:
    """Its output, even if it is cut short."""
    if (seconds := deadline - time.monotonic()) <= 0:
        return [f"{VERDICT}NO TIME LEFT"]
    command = [sys.executable, "-u", "-W", "ignore", __file__, *arguments]
    environment = {"OMP_NUM_THREADS": "1", **os.environ}
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            status = subprocess.run(command, stdout=output, stderr=output, env=environment, timeout=seconds).returncode
            ending = [f"{VERDICT}ERROR exit status {status}"] if status else []
        except subprocess.TimeoutExpired:
            ending = [f"{VERDICT}TIMED OUT"]
        output.seek(0)
        return output.read().splitlines() + ending


def run_case(name: str, options: argparse.Namespace, end: float) -> Result:
    start = time.monotonic()
    deadline = min(start + options.limit, end)
    lines: list[str] = []
    aside: str | None = "{}"
    while aside:
        latest = run_process([name, "--configs", str(options.configs), "--here", aside], deadline)
        aside = next((line.removeprefix(RESUME) for line in latest if line.startswith(RESUME)), None)
        lines += latest
    verdicts = [line.removeprefix(VERDICT) for line in lines if line.startswith(VERDICT)]
    shown = [line for line in lines if not line.startswith((VERDICT, RESUME))]
    return Result(name, time.monotonic() - start, shown, verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("filters", nargs="*", help="run the cases whose name contains one of these")
    parser.add_argument("--jobs", type=int, default=1, help="cases at a time")
    parser.add_argument("--limit", type=float, default=100, help="seconds for one case (default: 100)")
    parser.add_argument("--total-limit", type=float, default=math.inf, help="seconds for all cases")
    parser.add_argument("--configs", type=int, default=2, help="that Triton's autotuner tries (default: 2; 0 for all)")
    parser.add_argument("--list", action="store_true", help="only print the names")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        if options.configs > 0:
            limit_autotuning(options.configs)
        check_here(options.filters[0], Aside(**json.loads(options.here)))
        return 0

    names = [name for name in CASES if any(part in name for part in options.filters or [""])]
    if not names:
        parser.error("no case matches; --list prints the names")
    if options.list:
        print("\n".join(names))
        return 0
    end = time.monotonic() + options.total_limit
    with ThreadPoolExecutor(options.jobs) as pool:
        futures = [pool.submit(run_case, name, options, end) for name in names]
        for future in as_completed(futures):
            result = future.result()
            print(f"== {result.name} ({result.seconds:.0f} s)", *result.lines, "", sep="\n", flush=True)
    results = [future.result() for future in futures]
    for result in results:
        print(f"{result.name:{max(map(len, names))}} {result.seconds:3.0f} s  {'; then '.join(result.verdicts)}")
    return int(not all(len(r.verdicts) == 1 and r.verdicts[0].startswith("passed") for r in results))


if __name__ == "__main__":
    sys.exit(main())
