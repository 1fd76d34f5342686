"""Runs clang-tidy on C++ and CUDA sources, and remembers what has passed. scripts/lint calls this.

Most of the time goes to LibTorch's headers. So sources that the build compiles as one unit are checked as one file.
They stand there in reverse order, which shows an include that a source only borrows from the one before it.
"""

import argparse
import hashlib
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

INCLUDE = re.compile(r'^#include ["<](assay/[^">]+)[">]|^#include "([^"]+)"', re.MULTILINE)
INCLUDE_ROOTS = (Path("include"), Path("compat"))
UNITS = Path("build/assay_units")


@cache
def included_by(source: Path) -> frozenset[Path]:
    """The project's files that it includes directly."""
    names = [ours or local for ours, local in INCLUDE.findall(source.read_text())]
    places = (folder / name for name in names for folder in (*INCLUDE_ROOTS, source.parent))
    return frozenset(place.resolve().relative_to(Path.cwd()) for place in places if place.is_file())


def fingerprint(sources: list[Path], settings: str) -> str:
    files = set(sources)
    while more := {header for file in files for header in included_by(file)} - files:
        files |= more
    contents = [(str(file), file.read_bytes()) for file in sorted(files)]
    return hashlib.sha256(repr((settings, contents)).encode()).hexdigest()


def in_units(sources: list[Path]) -> list[list[Path]]:
    """The largest first, so that a parallel run does not end on one core."""
    groups: list[list[Path]] = []
    left = set(sources)
    for unit in sorted(UNITS.glob("*.cpp")):
        if members := sorted(left & included_by(unit), reverse=True):
            groups.append(members)
            left -= set(members)
    return sorted(groups, key=len, reverse=True) + [[source] for source in sorted(left)]


class Tidy:
    def __init__(self, torch: Path, toolkit: Path, deps: Path, passed: Path) -> None:
        folders = (torch / "include", torch / "include/torch/csrc/api/include", toolkit / "include")
        # Flags of its own, because clang does not read nvcc's options.
        self._flags = [
            "-std=c++20",
            "-Iinclude",
            *(f"-isystem{folder}" for folder in (*folders, toolkit / "include/cccl", "/usr/include/hdf5/serial")),
            f"-idirafter{deps}",
            "-DASSAY_BENCHMARK_WANTS_UNIT=1",
            *(f'-DASSAY_{name}=""' for name in ("SHIPPED_OPERATORS", "SUITE_FILTER", "SUITE_PROGRAM", "SUITE_GOLDENS")),
        ]
        # cuRAND's header, which clang includes, comes with Torch.
        self._cuda_flags = [
            *("-xcuda", "--cuda-host-only", f"--cuda-path={toolkit}", "-nocudalib", "-Wno-unknown-cuda-version"),
            f"-idirafter{torch.parent / 'nvidia/cu13/include'}",
        ]
        version = subprocess.check_output(["clang-tidy", "--version"], text=True)
        texts = (file.read_text() for file in (Path(".clang-tidy"), Path(__file__), torch / "version.py"))
        self._settings = repr((version, *texts, self._flags, self._cuda_flags))
        self._passed = passed
        passed.mkdir(parents=True, exist_ok=True)

    def _complaints(self, source: Path) -> str:
        options, flags = ["--quiet"], list(self._flags)
        if source.suffix == ".cu":
            # Device code needs C arrays for registers and shared memory.
            options.append("--checks=-modernize-avoid-c-arrays")
            flags += self._cuda_flags
        # Only the programs that were written against a past release may use its header paths.
        if source.is_relative_to("tests/release"):
            flags.append("-Icompat")
        result = subprocess.run(["clang-tidy", *options, source, "--", *flags], capture_output=True, text=True)
        return f"{source}:\n{result.stdout}{result.stderr}" if result.returncode else ""

    def check(self, sources: list[Path]) -> str:
        """The complaints about them, if any."""
        mark = self._passed / fingerprint(sources, self._settings)
        if mark.exists():
            return ""
        if len(sources) == 1:
            complaints = self._complaints(sources[0])
        else:
            joined = UNITS.with_name("tidy") / "_".join(sources[0].parts)
            joined.parent.mkdir(exist_ok=True)
            joined.write_text("".join(f"// From {source}\n{source.read_text()}" for source in sources))
            complaints = self._complaints(joined)
        if not complaints:
            mark.touch()
        return complaints


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for folder in ("--torch", "--toolkit", "--deps", "--passed"):
        parser.add_argument(folder, type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("sources", type=Path, nargs="+")
    arguments = parser.parse_args()
    if missing := [source for source in arguments.sources if not source.is_file()]:
        parser.error(f"{missing[0]} is not a file")
    tidy = Tidy(arguments.torch, arguments.toolkit, arguments.deps, arguments.passed)
    sources = [source.resolve().relative_to(Path.cwd()) for source in arguments.sources]
    failed = False
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for complaints in filter(None, pool.map(tidy.check, in_units(sources))):
            print(complaints, flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
