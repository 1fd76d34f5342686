"""A judgement as a trace, and the file that traces are added to."""

import fcntl
import json
import os
import re
from contextlib import suppress
from dataclasses import fields
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from assay.judge.job import BadCall
from assay.judge.result import CORRECT, CRASHED, DOES_NOT_COMPILE, TIMED_OUT, WRONG, Judgement, Result, Speed

STATUSES = {DOES_NOT_COMPILE: "COMPILE_ERROR", CRASHED: "RUNTIME_ERROR", TIMED_OUT: "TIMEOUT"}
# A judgement says only in words how an output is wrong.
FAULTS = {"INCORRECT_SHAPE": "(the shape|their number) is .*, but should be", "INCORRECT_DTYPE": "the type is .*, but"}


def status_of(judgement: Judgement) -> str | None:
    """None for a verdict that says nothing about the solution, as both projects' statuses do."""
    if judgement["verdict"] == CORRECT:
        return "PASSED" if judgement["passed"] else "RUNTIME_ERROR"
    if judgement["verdict"] == WRONG:
        evidence = "\n".join(judgement["evidence"])
        return next((status for status, words in FAULTS.items() if re.search(words, evidence)), "INCORRECT_NUMERICAL")
    return STATUSES.get(judgement["verdict"])


def text_of(judgement: Judgement) -> str:
    values = {field.name: judgement[field.name] for field in fields(Result) if field.name in judgement}
    values["speed"] = Speed(**values["speed"]) if values.get("speed") else None
    return Result(**values).as_text()


def _versions() -> dict[str, str]:
    versions = {}
    for name in ("torch", "triton"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def evaluation_of(judgement: Judgement, status: str) -> dict[str, Any]:
    speed = judgement["speed"] or {}
    # Left out, the errors would read as 0.
    errors = judgement["largest_errors"] or {"absolute": "NaN", "relative": "NaN"}
    correctness = {f"max_{kind}_error": error for kind, error in errors.items()} | {"extra": {"assay": judgement}}
    performance = {
        "latency_ms": speed.get("milliseconds", 0.0),
        "reference_latency_ms": speed.get("reference_milliseconds", 0.0),
        "speedup_factor": speed.get("speedup", 0.0),
    }
    return {
        "status": status,
        "environment": {"hardware": judgement["hardware"].removeprefix("the "), "libs": _versions()},
        "timestamp": datetime.now().astimezone().isoformat(),
        "log": text_of(judgement),
        "correctness": correctness if status in ("PASSED", "INCORRECT_NUMERICAL") else None,
        "performance": performance if status == "PASSED" else None,
    }


def require_writable(path: Path) -> None:
    """Before the judging, which may take long."""
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        raise BadCall(f"cannot write traces to {path}; choose another --output")


def append(path: Path, trace: dict[str, Any]) -> None:
    """A whole line or nothing. What the file holds stays as it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    line = json.dumps(trace).encode() + b"\n"
    with path.open("a+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        size = file.seek(0, os.SEEK_END)
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            line = b"\n" + line
        try:
            while line:
                line = line[file.write(line) :]
            os.fsync(file.fileno())
        except OSError as error:
            file.truncate(size)
            raise OSError(error.errno, error.strerror, str(path)) from error
