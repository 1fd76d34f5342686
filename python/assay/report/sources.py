"""Which operators' recorded times are outdated by the sources of a checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from assay.report.results import BadResults, Run

CURRENT = "current"
# The build records what this script computes, so nothing else hashes sources.
HASHING_SCRIPT = "cmake/WriteBuildInfo.cmake"


def hash_sources(checkout: Path) -> dict[str, str]:
    """For each operator of the checkout, the hash that a build of it would record."""
    script = checkout.absolute() / HASHING_SCRIPT
    if not os.path.isfile(script):
        raise BadResults(f"{checkout}: not a checkout of Assay, since it has no {HASHING_SCRIPT}")
    # scripts/setup may have installed CMake beside this Python.
    if not (cmake := shutil.which("cmake", path=Path(sys.executable).parent) or shutil.which("cmake")):
        raise BadResults("hashing a checkout's sources needs cmake on the PATH")
    result = subprocess.run([cmake, "-P", script], capture_output=True, text=True, errors="replace", check=False)
    hashes = {words[0]: words[1] for line in result.stdout.splitlines() if len(words := line.split()) > 2}
    if result.returncode != 0 or not hashes:
        cause = " ".join(result.stderr.split()) or "it finds no operator"
        raise BadResults(f"{script} gives no hashes: {cause}")
    return hashes


def _state(run: Run, operator: str, hashes: dict[str, str]) -> str:
    commit = run.context_of(operator).get("commit", "unknown")
    if operator not in hashes:
        return "unknown: the checkout has no such operator"
    if not (measured := run.sources_of(operator)):
        return f"unknown: its times, from commit {commit}, do not record their sources"
    return CURRENT if measured == hashes[operator] else f"outdated: its sources have changed since commit {commit}"


def compare(runs: list[Run], hashes: dict[str, str]) -> list[tuple[str, str]]:
    """Each operator of the results or of the checkout, with CURRENT or else the reason why it is not."""
    states = [(operator, _state(run, operator, hashes)) for run in runs for operator in run.operators]
    measured = {operator for operator, _ in states}
    return states + [(operator, "not measured") for operator in hashes if operator not in measured]
