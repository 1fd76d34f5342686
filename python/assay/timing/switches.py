"""Keeps one implementation's change to PyTorch's switches from reaching the next."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch.backends import cudnn

from assay._bridge import harness


@contextmanager
def resettable_switches() -> Iterator[Callable[[], None]]:
    """Gives a function that puts the switches back as they are now."""
    saved = harness.save_switches()
    # These decide the speed, and the harness keeps only those that decide the result.
    tuning = cudnn.benchmark, cudnn.deterministic

    def restore() -> None:
        harness.restore_switches(saved)
        cudnn.benchmark, cudnn.deterministic = tuning

    def reset() -> None:
        nonlocal saved
        restore()
        saved = harness.save_switches()

    try:
        yield reset
    finally:
        restore()
