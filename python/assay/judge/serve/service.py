"""The queue: it takes tasks, gives them to cells that compile and cells that judge, and tells who waits."""

import sqlite3
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from assay.judge.result import Judgement, error_judgement, is_build_failure
from assay.judge.serve.builds import Builds
from assay.judge.serve.cell import CANCELLED
from assay.judge.serve.store import COMPILE, DONE, JUDGE, Record, Store
from assay.judge.serve.task import Task

# A cell prefers its last problem, whose truths it has, but only so many times in a row.
MAX_STREAK = 32
MAX_INTERRUPTIONS = 5


class AnyCell(Protocol):
    def warm_up(self) -> None: ...

    def run(self, task: Task, build: bytes, is_cancelled: Callable[[], bool]) -> tuple[Judgement, bytes]: ...

    def close(self) -> None: ...


class QueueFull(Exception):
    pass


class Stopping(Exception):
    pass


class Service:
    def __init__(self, folder: Path, compilers: list[AnyCell], judges: list[AnyCell], max_queue: int) -> None:
        self.store, self._builds, self._max_queue = Store(folder / "tasks.sqlite"), Builds(folder / "builds"), max_queue
        # Hold it to use the store.
        self.lock = threading.Condition()
        self.on_finish: Callable[[Record], None] = lambda record: None
        self._waiting: dict[str, Future[Record]] = {}
        self._is_closed = False
        with self.lock:
            for record in self.store.unfinished():
                if record.interruptions >= MAX_INTERRUPTIONS:
                    self._finish(record.id, error_judgement(f"the server ended {MAX_INTERRUPTIONS} times while it ran"))
        # Before any thread starts: Ray's first call imports packages, which fails if two threads do so at once.
        for cell in judges:
            cell.warm_up()
        cells = [*((COMPILE, cell) for cell in compilers), *((JUDGE, cell) for cell in judges)]
        self._threads = [threading.Thread(target=self._feed, args=pair, daemon=True) for pair in cells]
        for thread in self._threads:
            thread.start()

    def submit(self, tasks: list[tuple[Task, bool]]) -> list[Future[Record]]:
        """Each with whether it replaces a task of its id. All are stored before this returns, or none."""
        with self.lock:
            if self._is_closed:
                raise Stopping("the server is stopping, and takes no task")
            new: dict[str, Task] = {}
            displaced: dict[str, Record] = {}
            for task, again in tasks:
                known = self.store.get(task.id)
                if known is None or (again and (known.stage == DONE or known.key != task.key)):
                    new.setdefault(task.id, task)
                    displaced |= {task.id: known} if known and known.stage != DONE else {}
            if new and self.store.count(COMPILE, JUDGE) + len(new) - len(displaced) > self._max_queue:
                raise QueueFull(f"the queue holds at most {self._max_queue} tasks")
            self.store.add(list(new.values()))
            for task_id in displaced.keys() & self._waiting.keys():
                self._waiting.pop(task_id).set_result(replace(displaced[task_id], stage=DONE, judgement=CANCELLED))
            self.lock.notify_all()
            return [self._future(task.id) for task, _ in tasks]

    def _future(self, task_id: str) -> Future[Record]:
        future: Future[Record] = Future()
        # A client that goes away must not cancel it for the others.
        future.set_running_or_notify_cancel()
        if (record := self.store.get(task_id)) is not None and record.stage == DONE:
            future.set_result(record)
            return future
        return self._waiting.setdefault(task_id, future)

    def cancel(self, task_id: str) -> bool:
        """False if there is no such task, or it is finished."""
        with self.lock:
            if (record := self.store.get(task_id)) is None or record.stage == DONE:
                return False
            self._finish(task_id, CANCELLED)
            return True

    def _finish(self, task_id: str, judgement: Judgement) -> None:
        self.store.finish(task_id, judgement)
        if record := self.store.get(task_id):
            self.on_finish(record)
            if future := self._waiting.pop(task_id, None):
                future.set_result(record)

    def _work_on(self, task: Task, taken: Record | None, stage: str, cell: AnyCell) -> None:
        def is_dropped() -> bool:
            with self.lock:
                return self._is_closed or self.store.get(task.id) != taken

        run = replace(task, options=replace(task.options, compile_only=True)) if stage == COMPILE else task
        try:
            judgement, build = cell.run(run, self._builds.get(task.key), is_dropped)
        except Exception as error:
            traceback.print_exc()
            judgement, build = error_judgement(f"the judge failed: {type(error).__name__}: {error}"), b""
        self._builds.put(task.key, build)
        is_final = stage == JUDGE or task.options.compile_only or is_build_failure(judgement)
        with self.lock:
            while not is_dropped():
                try:
                    self._finish(task.id, judgement) if is_final else self.store.pass_on(task.id)
                    self.lock.notify_all()
                except sqlite3.OperationalError:
                    self._wait_for_the_disk()

    def _wait_for_the_disk(self) -> None:
        traceback.print_exc()
        self.lock.wait(5)

    def _next(self, stage: str, preferred_problem: str) -> tuple[Task, Record | None] | None:
        with self.lock:
            while not self._is_closed:
                try:
                    if task := self.store.take(stage, preferred_problem):
                        return task, self.store.get(task.id)
                    self.lock.wait()
                except sqlite3.OperationalError:
                    self._wait_for_the_disk()
        return None

    def _feed(self, stage: str, cell: AnyCell) -> None:
        problem, streak = "", 0
        while taken := self._next(stage, problem if streak % MAX_STREAK else ""):
            problem, streak = taken[0].problem_key, streak + 1
            self._work_on(*taken, stage, cell)
        cell.close()

    def stop(self) -> None:
        """Tasks that are not finished stay in the store, and those who wait for them are told."""
        with self.lock:
            self._is_closed = True
            while self._waiting:
                self._waiting.popitem()[1].set_exception(
                    Stopping("the server is stopping; it keeps the task, and finishes it after a restart")
                )
            self.lock.notify_all()

    def close(self) -> None:
        self.stop()
        for thread in self._threads:
            thread.join()
