"""Compares two runs, candidate by candidate. docs/reports.md states the rule."""

import math
import statistics
from dataclasses import dataclass

from assay.report.results import BadResults, Contest, Run, Timing

DEFAULT_THRESHOLD = 0.03
# Half the resolution of CUDA events. A tiny kernel moves by this much from one machine to the next.
LEAST_DOUBT_MILLISECONDS = 0.25e-3
FAILING = ("slower", "missing", "failed")


@dataclass(frozen=True)
class Change:
    name: str
    verdict: str
    old_milliseconds: float | None = None
    new_milliseconds: float | None = None
    # Of the logarithm of the quotient, at 95%.
    uncertainty: float = 0
    remark: str = ""

    @property
    def fails(self) -> bool:
        return self.verdict in FAILING


def _estimate(repetitions: list[Timing]) -> tuple[float, float]:
    """The median time, and its relative uncertainty at 95%: the larger of that within and that between repetitions."""
    times = [timing.milliseconds for timing in repetitions]
    middle = statistics.median(times)
    spread = statistics.median(timing.counters["q3_ms"] - timing.counters["q1_ms"] for timing in repetitions)
    within = 1.57 * spread / math.sqrt(sum(timing.rounds for timing in repetitions))
    between = 2 * statistics.stdev(times) / math.sqrt(len(times)) if len(times) > 1 else 0
    return middle, max(within, between, LEAST_DOUBT_MILLISECONDS) / middle


def _quartiles(repetitions: list[Timing]) -> list[float]:
    return [statistics.median(timing.counters[name] for timing in repetitions) for name in ("q1_ms", "q3_ms")]


def _quartiles_agree(faster: list[Timing], slower: list[Timing], threshold: float) -> bool:
    """Times can gather around two values, and their median then jumps from one to the other between equal runs."""
    (fast_q1, fast_q3), (slow_q1, slow_q3) = _quartiles(faster), _quartiles(slower)
    return slow_q1 > fast_q3 or (slow_q1 > fast_q1 * (1 + threshold) and slow_q3 > fast_q3 * (1 + threshold))


def _drift(old: Contest, new: Contest) -> float:
    """The logarithm of how much slower every baseline became, which is the machine's doing."""
    changes = [
        math.log(_estimate(new.repetitions[name])[0] / _estimate(runs)[0])
        for name, runs in old.repetitions.items()
        if runs[0].is_baseline and name in new.repetitions
    ]
    return min(changes, key=abs) if changes and min(changes) * max(changes) > 0 else 0


def _judge(implementation: str, old: Contest, new: Contest, threshold: float, same_torch: bool) -> Change:
    olds, news = old.repetitions[implementation], new.repetitions[implementation]
    (before, old_doubt), (after, new_doubt) = _estimate(olds), _estimate(news)
    change, doubt, limit = math.log(after / before), math.hypot(old_doubt, new_doubt), math.log1p(threshold)
    drift = _drift(old, new) if same_torch else 0
    # What is left of the change when the machine's own drift, in the same direction, is taken off.
    own = abs(change) - (abs(drift) if drift * change > 0 else 0)
    remark = ""
    if own > max(limit, 2 * doubt):
        verdict, faster, slower = ("slower", olds, news) if change > 0 else ("faster", news, olds)
        if not _quartiles_agree(faster, slower, threshold):
            verdict, remark = "too noisy", "the quartiles did not move with the median"
    elif abs(change) <= limit and doubt <= limit:
        verdict = "same"
    else:
        verdict = "too noisy"
        remark = f"the baselines changed by {math.expm1(drift):+.1%}" if abs(change) > limit >= own else ""
    if old.is_shared or new.is_shared:
        remark = "other processes had the GPU open"
    elif old.is_throttled != new.is_throttled:
        remark = "only one run was throttled"
    return Change(f"{new.name}/{implementation}", verdict, before, after, doubt, remark)


def _baselines(operator: str, *runs: Run) -> set[str]:
    """Results of release 0.1.0 label no failed row, so any other row of the same name must tell."""
    contests = [contest for run in runs for contest in run.operators.get(operator, [])]
    timed = {name for contest in contests for name, times in contest.repetitions.items() if times[0].is_baseline}
    return timed.union(*(contest.failed_baselines for contest in contests))


def compare(old: Run, new: Run, threshold: float = DEFAULT_THRESHOLD) -> list[Change]:
    """Raises BadResults if the runs cannot be compared, or if the gate would pass without a single comparison."""
    if (old.on_gpu, old.hardware) != (new.on_gpu, new.hardware):
        raise BadResults(f"times on {old.hardware!r} cannot be compared with times on {new.hardware!r}")
    changes = []
    for name, before in old.contests.items():
        after = new.contests.get(name, Contest("", "", ""))
        same_torch = len({run.context_of(before.operator).get("torch_version") for run in (old, new)}) == 1
        redefined = before.parameters and after.parameters and before.parameters != after.parameters
        for timing in before.candidates:
            full_name = f"{name}/{timing.implementation}"
            if timing.implementation in after.failures:
                continue
            if timing.implementation not in after.repetitions or redefined:
                remark = "its parameters have changed" if redefined else ""
                changes.append(Change(full_name, "missing", timing.milliseconds, remark=remark))
            else:
                changes.append(_judge(timing.implementation, before, after, threshold, same_torch))
    for name, after in new.contests.items():
        known = {timing.implementation for timing in old.contests.get(name, Contest("", "", "")).timings}
        changes += [
            Change(f"{name}/{timing.implementation}", "new", None, timing.milliseconds)
            for timing in after.candidates
            if timing.implementation not in known
        ]
        changes += [
            Change(f"{name}/{implementation}", "failed", remark=message.partition("\n")[0])
            for implementation, message in after.failures.items()
            if implementation not in _baselines(after.operator, old, new)
        ]
    if all(change.verdict == "new" for change in changes):
        raise BadResults("there is nothing to compare, since the old results hold no time of a kernel")
    return changes
