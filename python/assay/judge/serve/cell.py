"""A station for code from strangers: confined, held to limits, and emptied after every task."""

import os
import shutil
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import Any

import psutil

from assay.judge.batch.station import Station, examine
from assay.judge.job import Source
from assay.judge.result import CRASHED, TIMED_OUT, Judgement, Result, error_judgement
from assay.judge.serve import builds
from assay.judge.serve.sandbox import Sandbox, empty, why_not_confined
from assay.judge.serve.task import Task
from assay.judge.worker.nursery import Child, Requests

WATCH_SECONDS = 0.2
# Beyond the task's time, so that the limit on one step, which names that step, comes first.
GRACE_SECONDS = 30
MAX_PROCESSES = 512
MAX_TEXT_CHARACTERS = 4000
CANCELLED = error_judgement("the task was cancelled")


def serve(descriptor: int) -> None:
    """The examiner, whose workers come from another sandbox."""
    connection = Connection(descriptor)
    examine(connection, Requests(socket.socket(fileno=recv_handle(connection)), connection.recv()))


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {_shortened(key): _shortened(part) for key, part in list(value.items())[:100]}
    if isinstance(value, list):
        return list(map(_shortened, value[:100]))
    return value[:MAX_TEXT_CHARACTERS].encode(errors="replace").decode() if isinstance(value, str) else value


class _Stopped(Exception):
    def __init__(self, judgement: Judgement) -> None:
        super().__init__()
        self.judgement = judgement


class Cell(Station):
    def __init__(self, card: str | None, architecture: str | None, max_bytes: float, parent: Path | None) -> None:
        """`max_bytes` is for memory and files together. Its folder is made in `parent`, or else in TMPDIR."""
        super().__init__(card, architecture)
        self._max_bytes = max_bytes
        self._folder = Path(tempfile.mkdtemp(prefix="assay-cell-", dir=parent)).resolve()
        # For examiners, and for workers.
        self._sandboxes: list[Sandbox] = []
        self._seconds = self._deadline = 0.0
        self._is_cancelled: Callable[[], bool] = lambda: False

    def why_not_confined(self) -> str:
        return why_not_confined()

    def warm_up(self) -> None:
        shared = self._folder / "shared"
        self._sandboxes = self._sandboxes or [
            Sandbox(self._folder / name, shared, self._environment) for name in ("examiner", "worker")
        ]

    def _new_examiner(self) -> Child:
        examiners, workers = self._sandboxes
        # The last problem's code may have left something behind.
        if not self._becomes_idle(examiners):
            self._tear_down()
            self.warm_up()
            examiners, workers = self._sandboxes
        examiners.empty()
        examiner = Child(examiners, __name__)
        send_handle(examiner.connection, workers.requests.fileno(), 0)
        examiner.connection.send(str(workers.shared))
        return examiner

    def _bytes_in_use(self, processes: list[psutil.Process]) -> int:
        total = 0
        for process in processes:
            with suppress(psutil.Error):
                memory = process.memory_info()
                total += memory.rss - memory.shared
        for folder, _, names in os.walk(self._folder):
            for name in names:
                with suppress(OSError):
                    total += 512 * os.lstat(os.path.join(folder, name)).st_blocks
        return total

    def _wait_for(self, connection: Connection) -> None:
        while not connection.poll(WATCH_SECONDS):
            if self._is_cancelled():
                raise _Stopped(CANCELLED)
            if time.monotonic() > self._deadline:
                summary = f"the reference and the submission together took more than {self._seconds:g} s"
                raise _Stopped(Result(TIMED_OUT, summary).as_json())
            processes = [process for sandbox in self._sandboxes for process in sandbox.processes()]
            if len(processes) > MAX_PROCESSES:
                raise _Stopped(Result(CRASHED, f"it started more than {MAX_PROCESSES} processes").as_json())
            if self._bytes_in_use(processes) > self._max_bytes:
                summary = f"it took more than {self._max_bytes / 1e9:.3g} GB of memory and files"
                raise _Stopped(Result(CRASHED, summary, depends_on_machine=True).as_json())

    def _becomes_idle(self, sandbox: Sandbox) -> bool:
        """A keeper takes a moment to end after its report, and bubblewrap one to start."""
        deadline = time.monotonic() + 1
        while not (is_idle := sandbox.is_idle()) and time.monotonic() < deadline:
            time.sleep(0.003)
        return is_idle

    def _tear_down(self) -> None:
        for sandbox in self._sandboxes:
            sandbox.close()
        self._sandboxes = []
        self._dismiss()
        empty(self._folder)

    def run(
        self, task: Task, build: bytes, is_cancelled: Callable[[], bool] = lambda: False
    ) -> tuple[Judgement, bytes]:
        """Takes and gives the submission's builds."""
        self._seconds, self._deadline = task.seconds, time.monotonic() + task.seconds + GRACE_SECONDS
        self._is_cancelled, shared = is_cancelled, self._folder / "shared"
        self.warm_up()
        builds.unpack(build, shared / "build")
        problem = Source(Path("/task/problem.py"), task.problem, task.entry_point)
        try:
            judgement = self.judge(problem, Source(Path("/task/submission.py"), task.submission), task.options)
            if not self._becomes_idle(self._sandboxes[1]):
                raise _Stopped(judgement)
            build = builds.pack(shared / "build")
            self._sandboxes[1].empty()
            empty(shared)
        except _Stopped as stopped:
            judgement, build = stopped.judgement, b""
            self._tear_down()
        return _shortened(judgement) | {"confined": not why_not_confined()}, build

    def close(self) -> None:
        self._tear_down()
        shutil.rmtree(self._folder, ignore_errors=True)
