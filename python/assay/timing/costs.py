"""What a call costs beside its time on the device: memory, and the host's time."""

import itertools
import statistics
import time
from typing import Any

import torch

from assay.checking.launches import Launches
from assay.timing.runner import Runner, synchronize

LEAST_HOST_CALLS = 15
MOST_HOST_CALLS = 200
HOST_SAMPLING_SECONDS = 0.1


def _peak_on_gpu(runner: Runner) -> int:
    torch.cuda.reset_peak_memory_stats(runner.device)
    # What was asked for. The blocks that serve it depend on what the allocator has cached.
    before = torch.cuda.memory_stats(runner.device)["requested_bytes.all.current"]
    runner.work()
    return int(torch.cuda.memory_stats(runner.device)["requested_bytes.all.peak"] - before)


def _peak_on_cpu(runner: Runner) -> int:
    """The CPU's allocator keeps no statistics, but reports to a profiler. The legacy one leaves the GPU alone."""
    autograd: Any = torch.autograd
    profiler: Any = torch._C._profiler
    # Of the flags for shapes, memory, stacks, operations and modules, only that for memory.
    flags = False, True, False, False, False
    autograd._enable_profiler_legacy(
        profiler.ProfilerConfig(profiler.ProfilerState.CPU, *flags, profiler._ExperimentalConfig())
    )
    try:
        runner.work()
        # The allocator forgets a block only if it is freed while the profiler runs.
        runner.release_results()
    finally:
        threads = autograd._disable_profiler_legacy()
    events = sorted((event for thread in threads for event in thread), key=lambda event: event.start_us())
    changes = (event.cpu_memory_usage() for event in events if event.kind() == "memory_alloc")
    return int(max(itertools.accumulate(changes, initial=0)))


def peak_bytes(runner: Runner, values: Launches) -> int | None:
    """The most that one call holds of PyTorch's memory beyond its inputs. None if that cannot be measured."""
    on_gpu = runner.device.type == "cuda"
    if torch.cuda.get_allocator_backend() != "native" if on_gpu else torch._C._autograd._profiler_enabled():
        return None
    try:
        runner.prepare(values)
        return _peak_on_gpu(runner) if on_gpu else _peak_on_cpu(runner)
    finally:
        runner.release()


def host_seconds(runner: Runner, first_round: int) -> float:
    """The median time until a call returns. The stream is idle and not held, since a call may wait for it."""
    samples: list[float] = []
    end = time.perf_counter() + HOST_SAMPLING_SECONDS
    while len(samples) < (MOST_HOST_CALLS if time.perf_counter() < end else LEAST_HOST_CALLS):
        runner.prepare(runner.track.values(first_round + len(samples)))
        synchronize(runner.device)
        start = time.perf_counter()
        runner.work()
        samples.append(time.perf_counter() - start)
        runner.release()
    synchronize(runner.device)
    return statistics.median(samples)
