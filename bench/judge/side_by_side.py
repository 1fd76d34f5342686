"""Times KernelBench's evaluator and the judge on one submission, and prints a row of JSON.

    assay-python bench/judge/side_by_side.py KERNELBENCH PROBLEM.py SUBMISSION.py [--build]

KERNELBENCH is a checkout whose `src/` can be imported. Each side runs in a new process with an empty Triton cache, and
its time counts from that process's start. `--build` times a build of the submission's extensions on each side instead,
and leaves them cached for a later run.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def _kernelbench(arguments: argparse.Namespace) -> dict[str, Any]:
    code = arguments.submission.read_text()
    if arguments.build:
        exec(code, {})
        return {"kernelbench_build_s": time.time() - arguments.start}
    sys.path.insert(0, str(arguments.kernelbench / "src"))
    from kernelbench.eval import eval_kernel_against_ref  # type: ignore[import-not-found]

    result = eval_kernel_against_ref(
        arguments.problem.read_text(),
        code,
        num_correct_trials=5,
        num_perf_trials=100,
        measure_performance=True,
        backend="triton" if "triton.jit" in code else "cuda",
    )
    return {"kernelbench_s": time.time() - arguments.start, "kernelbench_accepts": bool(result and result.correctness)}


def _assay(arguments: argparse.Namespace) -> dict[str, Any]:
    from assay.judge.batch.station import Station
    from assay.judge.job import Options, read_source

    station, sources = Station(), (read_source(arguments.problem), read_source(arguments.submission))
    try:
        if arguments.build:
            station.judge(*sources, Options(compile_only=True, device="cpu"))
            return {"assay_build_s": time.time() - arguments.start}
        judgement = station.judge(*sources, Options())
        first = time.time()
        station.judge(*sources, Options())
        further = time.time()
        # With another seed, the station keeps as little as it does for another problem.
        station.judge(*sources, Options(seed=Options.seed + 1))
        times = {"first_s": first - arguments.start, "further_s": further - first, "next_s": time.time() - further}
        return times | {field: judgement.get(field) for field in ("verdict", "summary", "evidence")}
    finally:
        station.close()


_SIDES = {"kernelbench": _kernelbench, "assay": _assay}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("kernelbench", "problem", "submission"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--build", action="store_true")
    parser.add_argument("--side", choices=_SIDES, help=argparse.SUPPRESS)
    parser.add_argument("--start", type=float, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        print("\n" + json.dumps(_SIDES[arguments.side](arguments)))
        return
    row: dict[str, Any] = {}
    for side in _SIDES:
        with tempfile.TemporaryDirectory() as cache:
            # Submissions give their extensions the same few names.
            builds = Path(tempfile.gettempdir(), "side_by_side", *arguments.submission.resolve().parts[-2:])
            environment = {**os.environ, "TRITON_CACHE_DIR": cache, "TORCH_EXTENSIONS_DIR": str(builds)}
            command = [sys.executable, *sys.argv, "--side", side, "--start", str(time.time())]
            ended = subprocess.run(command, env=environment, check=False, stdout=subprocess.PIPE, text=True)
        row |= {f"{side}_exit": ended.returncode} if ended.returncode else json.loads(ended.stdout.splitlines()[-1])
    print(json.dumps(row))


if __name__ == "__main__":
    main()
