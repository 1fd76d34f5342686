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
