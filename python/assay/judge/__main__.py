"""assay-judge: the verdict and timing for a KernelBench-style submission, or for a folder of them."""

import argparse
import json
import os
import sys
from pathlib import Path

from assay._command import run_command
from assay.judge.arguments import add_judging_options, options_from
from assay.judge.job import BadCall, Options, read_source
from assay.judge.worker.nursery import Nursery, preload
from assay.judge.worker.process import WorkerProcess


def _parse_arguments() -> tuple[argparse.Namespace, Options]:
    parser = argparse.ArgumentParser(
        prog="assay-judge",
        usage="%(prog)s PROBLEM.py SUBMISSION [options]\n       %(prog)s RUNS --problems DIR [options]\n"
        "       %(prog)s DIR --solution FILE [options]\n       %(prog)s serve|mcp [options]",
        description="Judges a ModelNew against a problem's Model. It runs that code, and is no security sandbox.",
        epilog="Exit codes: 0 correct, 1 not correct, 2 the problem or the call is at fault.",
    )
    add = parser.add_argument
    add("target", type=Path, metavar="PROBLEM.py or RUNS", help="a problem, or a KernelBench runs/ folder")
    add("submission", type=Path, nargs="?", metavar="SUBMISSION", help="a .py file, or JSON with a kernel_code field")
    add_judging_options(parser)
    add("--compile-only", action="store_true", help="build the submission, and run nothing")
    add("--json", action="store_true", help="print JSON")
    add("--solution", type=Path, metavar="FILE", help="of FlashInfer-Bench or SOL-ExecBench, for a definition in DIR")
    batch = parser.add_argument_group("a folder of runs").add_argument
    batch("--problems", type=Path, metavar="DIR", help="the folder that holds level1/, level2/ and so on")
    batch("-o", "--output", type=Path, metavar="DIR", help="where results go (default: beside the submissions)")
    batch("-j", "--jobs", type=int, metavar="N", help="compilations at once (default: as cores and memory allow)")
    batch("--ray", metavar="ADDRESS", help="run the jobs on this Ray cluster")
    arguments = parser.parse_intermixed_args()
    if [arguments.submission, arguments.problems, arguments.solution].count(None) != 2:
        parser.error("give PROBLEM.py and SUBMISSION, or RUNS and --problems DIR, or DIR and --solution FILE")
    if arguments.solution and (arguments.jobs or arguments.ray):
        parser.error("--jobs and --ray need a folder of runs")
    if arguments.submission and (arguments.output or arguments.jobs or arguments.ray):
        parser.error("--output, --jobs and --ray need a folder of runs")
    return arguments, options_from(arguments, parser)


def _judge_one(arguments: argparse.Namespace, options: Options) -> int:
    problem, submission = read_source(arguments.target), read_source(arguments.submission)
    # Not at the top: a usage error and a batch need no PyTorch.
    preload("assay.judge.pipeline")
    from assay.judge.pipeline import Session

    nursery = Nursery(fork=True)
    worker = WorkerProcess(options.timeout, nursery)
    # What the problem prints must not end up in the result.
    output = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    session = None
    try:
        session = Session(problem, submission, options, worker)
        result = session.judge()
    finally:
        (session.worker if session else worker).stop()
        nursery.close()
    with output:
        print(json.dumps(result.as_json(), indent=2) if arguments.json else result.as_text(), file=output)
    return 0 if result.passed else 1


def _run() -> int:
    # Two processes take turns on the same cores, and a thread that spins in one would slow the other.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        if sys.argv[1:2] in (["serve"], ["mcp"]):
            from assay.judge.serve.command import COMMANDS

            return COMMANDS[sys.argv[1]](sys.argv[2:])
        arguments, options = _parse_arguments()
        if arguments.solution:
            from assay.judge.formats.traces.command import judge_solution

            return judge_solution(arguments.target, arguments.solution, arguments.output, options, arguments.json)
        if arguments.problems is None:
            return _judge_one(arguments, options)
        from assay.judge.batch import judge_runs

        return judge_runs(arguments, options)
    except BadCall as error:
        print(f"assay-judge: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def main() -> int:
    return run_command("assay-judge", _run)


if __name__ == "__main__":
    sys.exit(main())
