"""Replaces some operators' rows in a results file. docs/reports.md states the rules."""

import fcntl
import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from assay._files import write_atomically
from assay.report.results import BadResults, Run, operator_context, read_document, require_operators, split_contexts


@dataclass(frozen=True)
class _Part:
    """One operator's share of a file: as it is stored, and what it means."""

    path: Path
    context: dict[str, Any]
    entries: list[dict[str, Any]]
    run: Run

    @property
    def commit(self) -> str:
        return str(self.context.get("commit", "unknown"))

    @property
    def timed(self) -> list[str]:
        return [f"{name}/{t.implementation}" for name, contest in self.run.contests.items() for t in contest.timings]

    @property
    def failed(self) -> dict[str, str]:
        contests = self.run.contests
        return {f"{name}/{who}": why for name, contest in contests.items() for who, why in contest.failures.items()}


def _split(path: Path, document: dict[str, Any], run: Run) -> dict[str, _Part]:
    shared = {
        key: v for key, v in document["context"].items() if key not in ("assay_results_version", "assay_operators")
    }
    own = document["context"].get("assay_operators", {})
    entries: dict[str, list[dict[str, Any]]] = {}
    for entry in document["benchmarks"]:
        entries.setdefault(str(entry.get("name")).partition("/")[0], []).append(entry)
    return {
        operator: _Part(path, operator_context(operator, shared, own.get(operator, {})), rows, run.only([operator]))
        for operator, rows in entries.items()
    }


def _join(parts: dict[str, _Part]) -> dict[str, Any]:
    context, own = split_contexts({operator: part.context for operator, part in parts.items()})
    # A reader of version 1 would take the rows of several runs for those of one build.
    context |= {"assay_results_version": "2", "assay_operators": own} if own else {"assay_results_version": "1"}
    return {"context": context, "benchmarks": [entry for part in parts.values() for entry in part.entries]}


def _read_new(files: list[Path], operators: Collection[str], record: Run) -> dict[str, _Part]:
    parts: dict[str, _Part] = {}
    held: dict[str, None] = {}
    for path in files:
        document, run = read_document(path)
        if (run.on_gpu, run.hardware) != (record.on_gpu, record.hardware):
            raise BadResults(f"{path}: times on {run.hardware!r} cannot join times on {record.hardware!r}")
        held |= dict.fromkeys(run.operators)
        for operator, part in _split(path, document, run).items():
            if operator in run.operators and (not operators or operator in operators):
                if operator in parts:
                    raise BadResults(f"{operator} is in both {parts[operator].path} and {path}: give one run of it")
                parts[operator] = part
    require_operators(operators, held, files)
    return parts


def _require_no_new_failure(old: _Part | None, new: _Part) -> None:
    for name, message in new.failed.items():
        if old is None or name not in old.failed:
            cause = message.partition("\n")[0]
            raise BadResults(f"{new.path}: {name} has no time: {cause}")


def _describe_change(operator: str, old: _Part | None, new: _Part, drop_missing: bool) -> list[str]:
    """Raises BadResults if the change would cost a recorded time."""
    _require_no_new_failure(old, new)
    if old is None:
        return [f"{operator}: added {len(new.timed)} rows of commit {new.commit}"]
    kept = set(new.timed)
    missing = [name for name in old.timed if name not in kept]
    if missing and not drop_missing:
        raise BadResults(
            f"{new.path}: lacks {len(missing)} of the {len(old.timed)} recorded rows of {operator}, such as "
            f"{missing[0]}; time all its cases and baselines, or pass --drop-missing"
        )
    change = f"{operator}: {len(new.timed)} rows of commit {new.commit} replace {len(old.timed)} of commit {old.commit}"
    return [change, *(f"  dropped {name}" for name in missing)]


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Makes updates take turns. The file itself gets replaced, so its folder is the lock."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems have no locks.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def update(
    record: Path, files: list[Path], operators: Collection[str] = (), *, drop_missing: bool = False
) -> list[str]:
    """Gives `record` the rows of each operator in `files`, or of `operators` alone. Returns lines on what changed.

    If it raises, `record` is as it was.
    """
    target = Path(os.path.realpath(record))
    with _locked(target.parent):
        document, run = read_document(record)
        olds, news = _split(record, document, run), _read_new(files, operators, run)
        lines = [
            line for name, new in news.items() for line in _describe_change(name, olds.get(name), new, drop_missing)
        ]
        write_atomically(target, json.dumps(document | _join(olds | news), indent=2) + "\n")
    return lines
