"""Cells on the nodes of a Ray cluster."""

from collections.abc import Callable
from typing import Any

from assay.judge.batch.machines import BYTES_A_COMPILATION, Cluster
from assay.judge.result import Judgement, error_judgement
from assay.judge.serve.cell import CANCELLED, WATCH_SECONDS, Cell
from assay.judge.serve.task import Task


class RemoteCell:
    """A node that is lost costs the task that it had, and Ray then places the cell anew."""

    def __init__(self, cluster: Cluster, compiles: bool, max_bytes: float, requires_isolation: bool) -> None:
        self._ray, self._requires_isolation = cluster.ray, requires_isolation
        needs = {"memory": int(BYTES_A_COMPILATION)} if compiles else {"num_gpus": int(cluster.gpus > 0)}
        self._kind = cluster.ray.remote(Cell).options(num_cpus=1, **needs)
        self._arguments = None, cluster.architecture if compiles else None, max_bytes, None
        self._actor: Any = None

    def warm_up(self) -> None:
        self._actor = self._actor or self._kind.remote(*self._arguments)

    def _answer(self, call: Any, is_cancelled: Callable[[], bool]) -> Any:
        """None if the task is cancelled first."""
        while not self._ray.wait([call], timeout=WATCH_SECONDS)[0]:
            if is_cancelled():
                self.close()
                return None
        return self._ray.get(call)

    def run(self, task: Task, build: bytes, is_cancelled: Callable[[], bool]) -> tuple[Judgement, bytes]:
        self.warm_up()
        try:
            reason = self._answer(self._actor.why_not_confined.remote(), is_cancelled)
            if reason and self._requires_isolation:
                return error_judgement(f"it was not run, since on its node {reason}"), b""
            answer = None if reason is None else self._answer(self._actor.run.remote(task, build), is_cancelled)
            return answer or (CANCELLED, b"")
        except self._ray.exceptions.RayError as error:
            self.close()
            return error_judgement(str(error).strip().splitlines()[-1]), b""

    def close(self) -> None:
        if self._actor is not None:
            self._ray.kill(self._actor)
        self._actor = None
