"""A KernelBench runs/ folder: its submissions, their problems, and the file of results."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from assay._files import write_atomically
from assay.judge.job import BadCall, Options
from assay.judge.result import COMPILES, CORRECT, DOES_NOT_COMPILE, JUDGEMENT_VERSION

SUBMISSION_NAME = re.compile(r"(?:level_(\d+)_)?problem_(\d+)(?:_sample_(\d+))?_kernel\.(?:py|json)")
THRESHOLDS = (0, 0.5, 0.8, 1, 1.5, 2)
# The verdict of a job whose problem or call is at fault.
ERROR = "error"

Judgement = dict[str, Any]


@dataclass(frozen=True)
class Job:
    submission: Path
    problem: Path
    level: int | None
    problem_id: int
    sample_id: int

    def fingerprint(self) -> str:
        return hashlib.sha256(self.problem.read_bytes() + b"\0" + self.submission.read_bytes()).hexdigest()


def _find_problem(problems: Path, level: int | None, number: int, submission: Path) -> Path:
    own = [] if problems.name != f"level{level}" and re.fullmatch(r"level\d+", problems.name) and level else [problems]
    for folder in (problems / f"level{level}", problems / "KernelBench" / f"level{level}", *own):
        if found := [path for path in sorted(folder.glob("*.py")) if re.match(rf"0*{number}[_.]", path.name)]:
            return found[0]
    raise BadCall(f"{problems} holds no problem {number}{f' of level {level}' if level else ''}, for {submission}")


def find_jobs(runs: Path, problems: Path) -> list[Job]:
    for folder in (runs, problems):
        if not folder.is_dir():
            raise BadCall(f"{folder} is not a folder")
    jobs = []
    for path in runs.rglob("*_kernel.*"):
        if name := SUBMISSION_NAME.fullmatch(path.name):
            in_folder = re.search(r"level_?(\d+)", path.absolute().parent.name)
            level = int(name[1]) if name[1] else int(in_folder[1]) if in_folder else None
            jobs.append(
                Job(path, _find_problem(problems, level, int(name[2]), path), level, int(name[2]), int(name[3] or 0))
            )
    if not jobs:
        raise BadCall(f"{runs} holds no file named like level_1_problem_1_sample_0_kernel.py")
    return sorted(jobs, key=lambda job: (job.submission.parent, job.level or 0, job.problem_id, job.sample_id))


def _kernelbench_fields(job: Job, judgement: Judgement) -> dict[str, Any]:
    speed = judgement.get("speed")
    where = {"hardware": judgement.get("hardware"), "device": judgement.get("device")}
    return {
        "sample_id": job.sample_id,
        "compiled": judgement["verdict"] not in (DOES_NOT_COMPILE, ERROR),
        "correctness": judgement["verdict"] == CORRECT and judgement["passed"],
        "metadata": {**where, "verdict": judgement["verdict"], "summary": judgement["summary"]},
        "runtime": speed["runtime_stats"]["mean"] if speed else -1.0,
        "runtime_stats": speed["runtime_stats"] | where if speed else {},
    }


class Ledger:
    """The results of one run's folder. It is saved after every job, so a batch that was killed can resume."""

    def __init__(self, folder: Path, jobs: list[Job], options: Options) -> None:
        self.path = folder / ("assay_compile_results.json" if options.compile_only else "assay_results.json")
        self._jobs, self._compile_only = jobs, options.compile_only
        self._options = {**asdict(options), "families": list(options.families)}
        del self._options["timeout"]
        self.entries: dict[str, dict[str, Any]] = self._read() if self.path.exists() else {}

    def _read(self) -> dict[str, dict[str, Any]]:
        try:
            document = json.loads(self.path.read_bytes())
            if document["assay_judgement_version"] > JUDGEMENT_VERSION:
                raise BadCall(f"{self.path} was written by a newer Assay")
            entries = {name: dict(entry) for name, entry in document["results"].items() if entry["assay"]["verdict"]}
            if document["options"] != self._options and any(e["assay"]["verdict"] != ERROR for e in entries.values()):
                raise BadCall(f"{self.path} holds results under other options; move it, or choose another --output")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise BadCall(f"{self.path} is damaged, or not the judge's; move it, or choose another --output") from error
        return entries

    def is_done(self, job: Job) -> bool:
        entry = self.entries.get(job.submission.name)
        return entry is not None and entry["assay"]["verdict"] != ERROR and entry.get("sources") == job.fingerprint()

    def judgements(self) -> list[Judgement]:
        return [self.entries[job.submission.name]["assay"] for job in self._jobs if job.submission.name in self.entries]

    def fast_p(self) -> dict[str, float]:
        """The share of all submissions that are correct and more than p times as fast as the reference."""
        correct = [j for j in self.judgements() if j["passed"] and j["verdict"] != COMPILES]
        speedups = [judgement["speed"]["speedup"] if judgement["speed"] else 0 for judgement in correct]
        thresholds = THRESHOLDS[:1] if self._options["no_bench"] else THRESHOLDS
        return {f"{p:g}": sum(p == 0 or speedup > p for speedup in speedups) / len(self._jobs) for p in thresholds}

    def add(self, job: Job, judgement: Judgement) -> None:
        place = {"level": job.level, "problem_id": job.problem_id}
        self.entries[job.submission.name] = {
            **place,
            **_kernelbench_fields(job, judgement),
            "sources": job.fingerprint(),
            "assay": judgement,
        }
        self.save()

    def save(self) -> None:
        document = {
            "assay_judgement_version": JUDGEMENT_VERSION,
            "options": self._options,
            "fast_p": self.fast_p(),
            "results": self.entries,
        }
        write_atomically(self.path, json.dumps(document, indent=1) + "\n")

    def write_eval_results(self) -> None:
        """In KernelBench's own layout, unless that file is there. It has room for one level only."""
        path = self.path.with_name("eval_results.json")
        has_errors = any(judgement["verdict"] == ERROR for judgement in self.judgements())
        if path.exists() or self._compile_only or has_errors or len({job.level for job in self._jobs}) > 1:
            return
        samples: dict[str, list[dict[str, Any]]] = {}
        for job in self._jobs:
            samples.setdefault(str(job.problem_id), []).append(
                _kernelbench_fields(job, self.entries[job.submission.name]["assay"])
            )
        one_each = all(len(listed) == 1 for listed in samples.values())
        write_atomically(
            path,
            json.dumps({key: listed[0] if one_each else listed for key, listed in samples.items()}, indent=1) + "\n",
        )
