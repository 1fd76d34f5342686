"""The files and figures of KernelBench's own evaluator, which its analysis script reads."""

import json
import math
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from assay._files import write_atomically
from assay.judge.result import CORRECT, DOES_NOT_COMPILE, ERROR, Judgement

THRESHOLDS = (0, 0.5, 0.8, 1, 1.5, 2)
WRITER = {"written_by": "assay-judge"}


def _is_correct(judgement: Judgement) -> bool:
    return bool(judgement["verdict"] == CORRECT and judgement["passed"])


def fields(sample_id: int, judgement: Judgement) -> dict[str, Any]:
    speed = judgement.get("speed")
    where = {"hardware": judgement.get("hardware"), "device": judgement.get("device")}
    cast = {"dtype": judgement["dtype"]} if judgement.get("dtype") else {}
    return {
        "sample_id": sample_id,
        "compiled": judgement["verdict"] not in (DOES_NOT_COMPILE, ERROR),
        "correctness": _is_correct(judgement),
        "metadata": {**where, **cast, "verdict": judgement["verdict"], "summary": judgement["summary"]},
        "runtime": speed["runtime_stats"]["mean"] if speed else -1.0,
        "runtime_stats": speed["runtime_stats"] | where if speed else {},
    }


def _is_ours(path: Path) -> bool:
    """Only the judge puts a verdict and a summary in a sample's metadata."""
    try:
        document = json.loads(path.read_bytes())
        if "averages" in document:
            return bool(WRITER.items() <= document["metadata"].items())
        samples = [sample for value in document.values() for sample in (value if isinstance(value, list) else [value])]
        return bool(samples) and all({"verdict", "summary"} <= sample["metadata"].keys() for sample in samples)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return False


@cache
def _problem_count(folder: Path) -> int:
    return len({int(number[0]) for path in folder.glob("*.py") if (number := re.match(r"\d+(?=[_.])", path.name))})


@dataclass
class Level:
    number: int | None
    problems: Path
    is_timed: bool
    # By problem and sample.
    samples: dict[int, dict[int, Judgement]] = field(default_factory=dict)

    def _fast_p(self, problem_count: int) -> dict[str, float]:
        firsts = [samples[0] for samples in self.samples.values() if 0 in samples and _is_correct(samples[0])]
        speedups = [judgement["speed"]["speedup"] if judgement["speed"] else 0 for judgement in firsts]
        thresholds = THRESHOLDS if self.is_timed else THRESHOLDS[:1]
        return {f"{p:g}": sum(p == 0 or speedup > p for speedup in speedups) / problem_count for p in thresholds}

    def _pass_at_k(self) -> dict[int, dict[int, float]]:
        """For each problem, the chance that k of its samples, drawn without replacement, include a correct one."""
        fewest = min(map(len, self.samples.values()), default=0)
        chances = {}
        for problem, samples in self.samples.items():
            wrong = sum(not _is_correct(judgement) for judgement in samples.values())
            chances[problem] = {k: 1 - math.comb(wrong, k) / math.comb(len(samples), k) for k in range(1, fewest + 1)}
        return chances

    def scores(self) -> dict[str, Any]:
        count, chances = max(_problem_count(self.problems), len(self.samples), 1), list(self._pass_at_k().values())
        means = {str(k): sum(chance[k] for chance in chances) / len(chances) for k in (chances[0] if chances else ())}
        return {"problems": count, "fast_p": self._fast_p(count), "pass_at_k": means}

    def _pass_at_k_document(self) -> dict[str, Any]:
        problems = {
            str(problem): {
                "total_samples": len(self.samples[problem]),
                "correct_samples": sum(map(_is_correct, self.samples[problem].values())),
                **{f"pass@{k}": chance for k, chance in chances.items()},
            }
            for problem, chances in self._pass_at_k().items()
        }
        metadata = {
            "total_problems": len(problems),
            "total_evaluated_samples": sum(problem["total_samples"] for problem in problems.values()),
            "total_correct_samples": sum(problem["correct_samples"] for problem in problems.values()),
        }
        averages = {f"avg_pass@{k}": mean for k, mean in self.scores()["pass_at_k"].items()}
        return {"averages": averages, "metadata": metadata | WRITER, "problems": problems}

    def write(self, folder: Path) -> list[str]:
        """Returns why a file was not written."""
        results = {
            str(problem): [fields(*sample) for sample in samples.items()] for problem, samples in self.samples.items()
        }
        for name, document in (("eval_results.json", results), ("pass_at_k_results.json", self._pass_at_k_document())):
            if (path := folder / name).exists() and not _is_ours(path):
                return [f"{path} is another program's, and was left as it is; choose another --output to get the judge's"]
            write_atomically(path, json.dumps(document, indent=1) + "\n")
        return []
