"""The submission's process, as the examiner sees it. server.py is the other end."""

import json
import re
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from assay.checking.errors import Mismatch
from assay.judge.job import BadCall
from assay.judge.result import CRASHED, TIMED_OUT, Halt
from assay.judge.worker.nursery import Child, Nursery, Requests

# Starting PyTorch and compiling are not held to --timeout.
SLOW_STEP_SECONDS = 1800
LOG_TAIL_BYTES = 2000
MAX_MESSAGE_BYTES = 2**26
NO_DISK = re.compile("No space left on device|Disk quota exceeded|No usable temporary directory")

Message = dict[str, Any]


class OutOfMemory(Exception):
    """The worker ran out of memory, or was killed as if it had. Whose fault that is depends on the problem's size."""


class _Clock:
    """Each step gets its time limit anew. Compiling stops the step's clock, and has one limit in all."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._compiling_left = self._slow = max(timeout, SLOW_STEP_SECONDS)
        self._paused: tuple[str, float, float] | None = None
        self.begin("waiting", slow=True)

    def begin(self, step: str, slow: bool) -> None:
        self.step, self.limit = step, self._slow if slow else self._timeout
        self.deadline = time.monotonic() + self.limit

    def compile(self, step: str | None) -> None:
        """None ends it."""
        now = time.monotonic()
        if step is not None and self._paused is None:
            self._paused = self.step, self.limit, self.deadline - now
            self.step, self.limit, self.deadline = step, self._slow, now + self._compiling_left
        elif step is None and self._paused is not None:
            self._compiling_left = self.deadline - now
            self.step, self.limit, left = self._paused
            self.deadline, self._paused = now + left, None


class WorkerProcess:
    def __init__(self, timeout: float, nursery: Requests | None = None) -> None:
        """Without a nursery, it starts one of its own."""
        self.timeout, self._given_nursery = timeout, nursery
        self._own_nursery = None if nursery else Nursery()
        self._child = Child(cast(Requests, nursery or self._own_nursery), "assay.judge.worker.server")
        self.folder = self._child.folder
        self._has_started = False
        self._is_busy = False

    def successor(self) -> "WorkerProcess":
        self.stop()
        return WorkerProcess(self.timeout, self._given_nursery)

    def stop(self) -> int:
        if self._own_nursery is not None:
            self._own_nursery.close()
        return self._child.stop()

    def ask(self, method: str, answer: Callable[[Message], Any] | None = None, **arguments: Any) -> Message:
        """Calls a method of the worker."""
        self.begin(method, **arguments)
        return self.finish(answer)

    def begin(self, method: str, **arguments: Any) -> None:
        """The worker works while the caller does. Its time limits run from `finish`, or from the next request."""
        self.settle()
        self._is_busy = True
        # `finish` finds out why.
        with suppress(OSError):
            self._child.connection.send((method, arguments))

    def settle(self) -> None:
        if self._is_busy:
            self.finish()

    def finish(self, answer: Callable[[Message], Any] | None = None) -> Message:
        connection, clock, self._is_busy = self._child.connection, _Clock(self.timeout), False
        try:
            while self._hears_in_time(clock):
                # JSON, since the other end runs code that is not trusted.
                message: Message = json.loads(connection.recv_bytes(MAX_MESSAGE_BYTES))
                self._has_started = True
                if "step" in message:
                    clock.begin(message["step"], message["slow"])
                elif "compiling" in message:
                    clock.compile(message["compiling"])
                elif "question" in message and answer is not None:
                    connection.send(answer(message["question"]))
                    clock.begin(clock.step, slow=True)
                else:
                    return self._unpack(message)
        except (EOFError, OSError) as error:
            raise self._death(clock.step) from error
        self._child.interrupt()
        self.stop()
        raise Halt(TIMED_OUT, f"{clock.step} took more than {clock.limit:g} s", self._log_tail())

    def _hears_in_time(self, clock: _Clock) -> bool:
        # Not at the top, so that a worker can be started while this process imports PyTorch.
        from assay._bridge import harness

        while not self._child.connection.poll(min(max(clock.deadline - time.monotonic(), 0), 0.5)):
            if time.monotonic() >= clock.deadline:
                return False
            harness.report_progress(clock.step)
        return True

    def _unpack(self, message: Message) -> Message:
        if "halt" in message:
            raise Halt(*message["halt"])
        if "bad_call" in message:
            raise BadCall(message["bad_call"])
        if "mismatch" in message:
            raise Mismatch(*message["mismatch"])
        if "out_of_memory" in message:
            raise OutOfMemory(message["out_of_memory"])
        return dict(message["result"])

    def _death(self, step: str) -> Exception:
        # The keeper gives the worker's exit code only if it sees the worker end by itself.
        code = self._child.stop(patience=5)
        self.stop()
        if not self._has_started:
            return BadCall("the submission's process could not start: " + self._log_tail())
        when = f"during {step}" if step.startswith("a ") else f"while {step}"
        if code == 128 + signal.SIGKILL:
            return OutOfMemory(f"the process was killed {when}")
        how = f"signal {code - 128} ({signal.strsignal(code - 128)})" if 128 < code < 160 else f"exit code {code}"
        # A mapped file on a full disk gives SIGBUS.
        lacks_disk = code == 128 + signal.SIGBUS or NO_DISK.search(self._log_tail()) is not None
        return Halt(CRASHED, f"the process ended with {how} {when}", self._log_tail(), lacks_disk)

    def _log_tail(self) -> str:
        text = self._child.printed.partition("\nExtension modules:")[0]
        ours = (str(Path(__file__).parents[2]), f'"{sys.argv[0]}"', '"<string>"', "/site-packages/torch/", "<frozen ")
        noise = (*ours, "No CUDA runtime is found")
        lines = [line for line in text.splitlines() if line.strip() and not any(part in line for part in noise)]
        return "\n".join(lines)[-LOG_TAIL_BYTES:]
