"""Judges every submission in a KernelBench runs/ folder."""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

from assay.judge.batch import pools
from assay.judge.formats.runs import ERROR, Job, Ledger, find_jobs
from assay.judge.job import BadCall, Options


def _summary(ledger: Ledger, options: Options) -> str:
    counts = Counter(judgement["verdict"] for judgement in ledger.judgements())
    lines = [f"{ledger.path}: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())]
    if not options.compile_only:
        lines.append("  " + "  ".join(f"fast_{p} {share:.3f}" for p, share in ledger.fast_p().items()))
    return "\n".join(lines)


def _judge_pending(
    jobs: list[Job], ledgers: dict[Path, Ledger], arguments: argparse.Namespace, options: Options
) -> None:
    pending = [job for job in jobs if not ledgers[job.submission.parent].is_done(job)]
    done = len(jobs) - len(pending)
    print(f"{len(pending)} to judge" + (f", {done} judged before" if done else ""), file=sys.stderr, flush=True)
    for ledger in ledgers.values():
        ledger.save()
    if not pending:
        return
    finished = (
        pools.run_on_ray(pending, options, arguments.ray)
        if arguments.ray
        else pools.run_here(pending, options, arguments.jobs)
    )
    for count, (job, judgement) in enumerate(finished, done + 1):
        ledgers[job.submission.parent].add(job, judgement)
        speed = f", {judgement['speed']['speedup']:.2f}x" if judgement.get("speed") else ""
        name = job.submission.relative_to(arguments.target)
        print(
            f"[{count}/{len(jobs)}] {name}: {judgement['verdict']}: {judgement['summary']}{speed}",
            file=sys.stderr,
            flush=True,
        )


def judge_runs(arguments: argparse.Namespace, options: Options) -> int:
    runs: Path = arguments.target
    try:
        jobs = find_jobs(runs, arguments.problems)
        ledgers = {
            folder: Ledger(
                (arguments.output or runs) / folder.relative_to(runs),
                [j for j in jobs if j.submission.parent == folder],
                options,
            )
            for folder in dict.fromkeys(job.submission.parent for job in jobs)
        }
        _judge_pending(jobs, ledgers, arguments, options)
        for ledger in ledgers.values():
            ledger.write_eval_results()
    except OSError as error:
        raise BadCall(f"{error.filename or runs}: {error.strerror}") from error
    if arguments.json:
        print(
            json.dumps(
                {str(ledger.path): json.loads(ledger.path.read_bytes()) for ledger in ledgers.values()}, indent=1
            )
        )
    else:
        print("\n".join(_summary(ledger, options) for ledger in ledgers.values()))
    judgements = [judgement for ledger in ledgers.values() for judgement in ledger.judgements()]
    return max(2 if judgement["verdict"] == ERROR else int(not judgement["passed"]) for judgement in judgements)
