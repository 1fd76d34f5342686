"""Prints the device functions whose machine code differs between two builds. It needs no GPU.

Two functions are the same if they have the same instruction encodings and use the same registers and memory. They are
paired by name, and those left over by their code, so renaming one is no difference. cuobjdump, nvdisasm and c++filt
must be on the PATH. Exits with 0 if all are the same, 1 if some differ, and 2 if a build cannot be read.
"""

import argparse
import re
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

TOOLS = ("cuobjdump", "nvdisasm", "c++filt")
WORDS_AN_INSTRUCTION = 2


class Unreadable(Exception):
    pass


@dataclass(frozen=True)
class Code:
    architecture: str
    resources: str
    words: tuple[str, ...]

    def __str__(self) -> str:
        return f"{len(self.words) // WORDS_AN_INSTRUCTION} instructions, {self.resources}"


@dataclass(frozen=True)
class Function:
    name: str
    code: Code

    @property
    def title(self) -> str:
        return f"{self.code.architecture} {self.name}"


def _run(*command: str, text: str = "") -> str:
    done = subprocess.run(command, input=text, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0 and "does not contain device code" not in done.stderr:
        raise Unreadable(f"{' '.join(command)} failed: {done.stderr.strip()}")
    return done.stdout


def _parse(listing: str) -> Iterator[Function]:
    """For each cubin, cuobjdump lists the resources of all functions, and then their code."""
    for cubin in listing.split("Resource usage:")[1:]:
        header, *bodies = re.split(r"^\s*Function : ", cubin, flags=re.MULTILINE)
        resources = dict(re.findall(r"Function (\S+):\n\s*(.*)", header))
        architecture = "".join(re.findall(r"code for (\w+)", header))
        for body in bodies:
            symbol = body.split(maxsplit=1)[0]
            words = tuple(re.findall(r"/\* 0x([0-9a-f]{16}) \*/", body))
            if not words:
                raise Unreadable(f"cuobjdump listed no instructions for {symbol}")
            used = " ".join(item for item in resources.get(symbol, "").split() if not item.endswith(":0"))
            yield Function(symbol, Code(architecture, used, words))


def read_build(path: Path) -> set[Function]:
    if not path.exists():
        raise Unreadable(f"{path} does not exist")
    files = sorted(path.rglob("*.o")) if path.is_dir() else [path]
    functions = [
        each for file in files for each in _parse(_run("cuobjdump", "-res-usage", "-sass", str(file.resolve())))
    ]
    if not functions:
        raise Unreadable(f"{path} holds no SASS")
    # Demangling drops the hash that nvcc gives to each file's anonymous namespace.
    names = _run("c++filt", text="\n".join(each.name for each in functions)).splitlines()
    return {replace(each, name=name) for each, name in zip(functions, names, strict=True)}


def _without(functions: list[Function], codes: Counter[Code]) -> list[Function]:
    """Takes out one function for each of the codes."""
    codes = codes.copy()
    kept = []
    for each in functions:
        codes[each.code] -= 1
        if codes[each.code] < 0:
            kept.append(each)
    return kept


def compare(old: set[Function], new: set[Function]) -> tuple[list[str], int]:
    """A report for each function that differs, and the number of those that only have another name."""
    shared_titles = {each.title for each in old} & {each.title for each in new}

    def unpaired(functions: set[Function]) -> list[Function]:
        return sorted((each for each in functions if each.title not in shared_titles), key=lambda each: each.title)

    gone, added = unpaired(old), unpaired(new)
    renamed = Counter(each.code for each in gone) & Counter(each.code for each in added)
    versions: defaultdict[str, list[str]] = defaultdict(list)
    for side, changed, rest in (("old", old - new, gone), ("new", new - old, added)):
        for each in [*(each for each in changed if each.title in shared_titles), *_without(rest, renamed)]:
            versions[each.title].append(f"  {side}: {each.code}")
    return ["\n".join([title, *lines]) for title, lines in sorted(versions.items())], renamed.total()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for side in ("old", "new"):
        parser.add_argument(side, type=Path, help="a folder of object files, or one archive, library or object file")
    arguments = parser.parse_args()
    try:
        if missing := [tool for tool in TOOLS if shutil.which(tool) is None]:
            raise Unreadable(f"not on the PATH: {', '.join(missing)}")
        old, new = read_build(arguments.old), read_build(arguments.new)
    except (Unreadable, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2
    differences, renamed = compare(old, new)
    for difference in differences:
        print(difference)
    print(f"{len(old)} old and {len(new)} new functions: {renamed} renamed, {len(differences)} differ")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
