"""Results files for the tests: a frozen excerpt of a version 1 file, changed as each test needs."""

import json
from pathlib import Path

VERSION_1 = Path(__file__).parent / "formats" / "results-1.json"
POOL = "max_pool3d/headline/exact"
CONV = "conv_transpose3d/headline/tf32"


def sample():
    return json.loads(VERSION_1.read_text())


def entry(results, name):
    return next(found for found in results["benchmarks"] if found["name"] == f"{name}/manual_time")


def scaled(results, name, factor):
    for key in ("real_time", "q1_ms", "q3_ms"):
        entry(results, name)[key] *= factor
    return results


def saved(results, path):
    path.write_text(json.dumps(results))
    return path


def reruns(folder, factors):
    """A folder with a file for each factor, by which our pooling time is scaled."""
    folder.mkdir()
    for i, factor in enumerate(factors):
        saved(scaled(sample(), f"{POOL}/assay", factor), folder / f"{i}.json")
    return folder


def renamed(results, old, new):
    for found in results["benchmarks"]:
        found["name"] = found["name"].replace(old, new)
    return results


def measured(commit, sources, **context):
    """A run of the operators in `sources` alone, as `assay bench` writes it at that commit."""
    results = sample()
    results["benchmarks"] = [found for found in results["benchmarks"] if found["name"].partition("/")[0] in sources]
    hashes = {f"sources:{operator}": value for operator, value in sources.items()}
    results["context"] |= {"commit": commit, "kernels_hash": f"kernels of {commit}", **hashes, **context}
    return results


def table_row(markdown, first_cell):
    """The cells of the row that starts with that one."""
    line = next(line for line in markdown.splitlines() if line.startswith(f"| {first_cell} |"))
    return [cell.strip() for cell in line.split("|")[1:-1]]
