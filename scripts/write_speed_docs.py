"""Writes the README's speed table, its picture and docs/speed.md from bench/results/h100.json.

Run it with build/bin/assay-python. With --check it only names the stale files, and exits with 1 if there are any.
"""

import re
import sys
from pathlib import Path

from assay.report import plots, wording
from assay.report.render import render
from assay.report.results import read_run

ROOT = Path(__file__).resolve().parents[1]
TABLE = re.compile(r"(?<=<!-- speed table -->\n).*(?=<!-- end of speed table -->)", re.DOTALL)
INTRODUCTION = """# Speed

<!-- Written by scripts/write_speed_docs.py. -->

These are the results in `bench/results/h100.json`, measured by the [benchmark method](benchmarks.md#method).
Each operator's section names the [sources](benchmarks.md#the-sources-of-an-operator) that it was measured on.

"""


def _labels(svg: str) -> list[str]:
    """All that two versions of matplotlib agree on."""
    return sorted(re.findall(r">([^<]*[/\N{MULTIPLICATION SIGN}][^<]*)</text>", svg))


def main() -> int:
    run = read_run(ROOT / "bench/results/h100.json")
    legend = render("legend.md")
    table = [render("table.md", contests=run.headlines), legend, render("facts.md", run=run, shown=run.headlines)]
    sections = [render("operator.md", run=run, operator=operator) for operator in run.operators]
    top = [wording.markdown(wording.losses(run)) + "\n", legend, render("facts.md", run=run, shown=[])]
    contents = {
        ROOT / "README.md": TABLE.sub(lambda _: "\n".join(table), (ROOT / "README.md").read_text()),
        ROOT / "docs/speed.md": INTRODUCTION + "\n".join([*top, *sections]),
        ROOT / "docs/speedups.svg": plots.speedups(run) or "",
    }
    stale = []
    for path, text in contents.items():
        old = path.read_text() if path.exists() else ""
        if _labels(old) != _labels(text) if path.suffix == ".svg" else old != text:
            stale.append(path)
            print(path.relative_to(ROOT))
    if "--check" in sys.argv:
        return int(bool(stale))
    for path in stale:
        path.write_text(contents[path])
    return 0


if __name__ == "__main__":
    sys.exit(main())
