"""The submission's process, as the examiner sees it. server.py is the other end."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import psutil

from assay.judge.job import BadCall
from assay.judge.result import CRASHED, TIMED_OUT, Halt
from assay.judge.worker.keeper import fork_kept, kept

# Starting PyTorch and compiling are not held to --timeout.
SLOW_STEP_SECONDS = 1800
LOG_TAIL_BYTES = 2000

Message = dict[str, Any]


class OutOfMemory(Exception):
    """The worker ran out of memory, or was killed as if it had. Whose fault that is depends on the problem's size."""


class WorkerProcess:
    def __init__(self, timeout: float, fork: bool = False) -> None:
        """A fork spares the worker the import of PyTorch. It is safe only before PyTorch has computed or seen a GPU."""
        self.folder = Path(tempfile.mkdtemp(prefix="assay-judge-"))
        self._timeout = timeout
        self._has_started = False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, theirs = Pipe()
        # The keeper ends everything when this pipe closes.
        their_lifeline, self._lifeline = Pipe(duplex=False)
        with theirs, their_lifeline:
            start = self._fork if fork else self._spawn
            self._keeper = start(theirs.fileno(), their_lifeline.fileno())

    def _fork(self, descriptor: int, lifeline: int) -> psutil.Process:
        from assay.judge.worker.server import serve

        run = partial(serve, descriptor)
        return psutil.Process(fork_kept(str(self.folder), run, descriptor, lifeline, self._log.fileno()))

    def _spawn(self, descriptor: int, lifeline: int) -> psutil.Process:
        return psutil.Popen(
            kept(str(self.folder), [sys.executable, "-m", "assay.judge.worker", str(descriptor)], descriptor),
            stdin=lifeline,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            pass_fds=[descriptor],
            start_new_session=True,
        )

    def stop(self) -> int:
        self._lifeline.close()
        code = int(self._keeper.wait())
        self._connection.close()
        return code

    def ask(self, method: str, answer: Callable[[Message], Any] | None = None, **arguments: Any) -> Message:
        """Calls a method of the worker. Each step that it announces gets the time limit anew."""
        step, limit = "waiting", max(self._timeout, SLOW_STEP_SECONDS)
        try:
            self._connection.send((method, arguments))
            while self._hears_within(limit, step):
                # JSON, since the other end runs code that is not trusted.
                message: Message = json.loads(self._connection.recv_bytes())
                self._has_started = True
                if "step" in message:
                    step = message["step"]
                    limit = max(self._timeout, SLOW_STEP_SECONDS if message["slow"] else 0)
                elif "question" in message and answer is not None:
                    self._connection.send(answer(message["question"]))
                else:
                    return self._unpack(message)
        except (EOFError, ConnectionError) as error:
            raise self._death(step) from error
        self.stop()
        raise Halt(TIMED_OUT, f"{step} took more than {limit:g} s", self._log_tail())

    def _hears_within(self, seconds: float, step: str) -> bool:
        # Not at the top, so that a worker can be started while this process imports PyTorch.
        from assay._bridge import harness

        deadline = time.monotonic() + seconds
        while not self._connection.poll(min(max(deadline - time.monotonic(), 0), 0.5)):
            if time.monotonic() >= deadline:
                return False
            harness.report_progress(step)
        return True

    def _unpack(self, message: Message) -> Message:
        if "halt" in message:
            raise Halt(*message["halt"])
        if "bad_call" in message:
            raise BadCall(message["bad_call"])
        if "out_of_memory" in message:
            raise OutOfMemory(message["out_of_memory"])
        return dict(message["result"])

    def _death(self, step: str) -> Exception:
        # The keeper gives the worker's exit code only if it sees the worker end by itself.
        with suppress(psutil.TimeoutExpired):
            self._keeper.wait(5)
        code = self.stop()
        if not self._has_started:
            return BadCall("the submission's process could not start: " + self._log_tail())
        if code == 128 + signal.SIGKILL:
            return OutOfMemory(f"the process was killed while {step}")
        how = f"signal {code - 128} ({signal.strsignal(code - 128)})" if 128 < code < 160 else f"exit code {code}"
        return Halt(CRASHED, f"the process ended with {how} while {step}", self._log_tail())

    def _log_tail(self) -> str:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 10 * LOG_TAIL_BYTES, 0))
        text = self._log.read().decode(errors="replace").partition("\nExtension modules:")[0]
        ours = (str(Path(__file__).parents[2]), f'"{sys.argv[0]}"', "/site-packages/torch/", "<frozen ")
        lines = [line for line in text.splitlines() if line.strip() and not any(part in line for part in ours)]
        return "\n".join(lines)[-LOG_TAIL_BYTES:]
