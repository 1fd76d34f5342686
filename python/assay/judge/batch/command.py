"""Judges every submission in a KernelBench runs/ folder."""

import argparse
import fcntl
import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from assay.judge.batch import pools
from assay.judge.formats.runs import ERROR, Job, Ledger, find_jobs, near_misses
from assay.judge.job import BadCall, Options


def _summary(ledger: Ledger, options: Options) -> str:
    counts = Counter(judgement["verdict"] for judgement in ledger.judgements())
    lines = [f"{ledger.path}: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())]
    if not options.compile_only:
        lines.append("  " + "  ".join(f"fast_{p} {share:.3f}" for p, share in ledger.fast_p().items()))
    for level in ledger.levels():
        scores = level.scores()
        fast_p = "  ".join(f"fast_{p} {share:.3f}" for p, share in scores["fast_p"].items())
        lines.append(f"  as KernelBench counts, sample 0 of the level's {scores['problems']} problems: {fast_p}")
        chances = list(scores["pass_at_k"].items())
        lines.append(
            "  " + "  ".join(f"pass@{k} {chance:.3f}" for k, chance in dict(chances[:1] + chances[-1:]).items())
        )
    return "\n".join(lines)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".assay_results.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadCall(f"another batch is writing to {folder}; wait for it, or choose another --output") from None
        yield


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _judge_pending(
    jobs: list[Job], ledgers: dict[Path, Ledger], arguments: argparse.Namespace, options: Options
) -> None:
    pending = [job for job in jobs if not ledgers[job.submission.parent].is_done(job)]
    done = len(jobs) - len(pending)
    _say(f"{len(pending)} to judge" + (f", {done} judged before" if done else ""))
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
        _say(f"[{count}/{len(jobs)}] {name}: {judgement['verdict']}: {judgement['summary']}{speed}")


def judge_runs(arguments: argparse.Namespace, options: Options) -> int:
    runs: Path = arguments.target
    jobs, ledgers = find_jobs(runs, arguments.problems), {}
    for path in near_misses(runs):
        _say(f"not judged, as it is not named like level_1_problem_1_sample_0_kernel.py: {path.relative_to(runs)}")
    with ExitStack() as locks:
        for folder in dict.fromkeys(job.submission.parent for job in jobs):
            output = (arguments.output or runs) / folder.relative_to(runs)
            locks.enter_context(_locked(output))
            ledgers[folder] = Ledger(output, [job for job in jobs if job.submission.parent == folder], options)
        _judge_pending(jobs, ledgers, arguments, options)
        for ledger in ledgers.values():
            for remark in ledger.write_eval_results():
                _say(remark)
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
