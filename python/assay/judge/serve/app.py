"""The HTTP routes."""

import asyncio
import sqlite3
import time
from pathlib import Path
from typing import Any

import jinja2
import prometheus_client as prometheus
import psutil
from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, Response

from assay.judge.job import Options
from assay.judge.serve.gate import Gate, refusal
from assay.judge.serve.protocol import (
    BatchRequest,
    BatchResponse,
    EvaluationRequest,
    EvaluationResponse,
    StatusResponse,
    response_for,
    timestamp,
)
from assay.judge.serve.service import QueueFull, Service, Stopping
from assay.judge.serve.store import COMPILE, DONE, JUDGE, Record

PAGE_VERDICTS = 100
PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"


def _add_tasks(app: FastAPI, service: Service, options: Options) -> None:
    async def results_of(requests: list[EvaluationRequest]) -> list[EvaluationResponse]:
        tasks = [(request.as_task(options), request.force_refresh) for request in requests]
        records = await asyncio.gather(*map(asyncio.wrap_future, await asyncio.to_thread(service.submit, tasks)))
        return [response_for(record, task) for record, (task, _) in zip(records, tasks, strict=True)]

    def record_of(task_id: str) -> Record:
        with service.lock:
            if (record := service.store.get(task_id)) is None:
                raise HTTPException(404, f"Task {task_id} not found")
            return record

    @app.post("/evaluate")
    async def evaluate(request: EvaluationRequest) -> EvaluationResponse:
        """Answers when the task is finished. It goes on if the client leaves."""
        return (await results_of([request]))[0]

    @app.post("/evaluate/batch")
    async def evaluate_batch(request: BatchRequest) -> BatchResponse:
        start, results = time.time(), await results_of(request.tasks)
        completed = sum(result.status == "completed" for result in results)
        return BatchResponse(
            batch_id=request.batch_id,
            total_tasks=len(results),
            completed_tasks=completed,
            failed_tasks=len(results) - completed,
            results=results,
            submitted_at=timestamp(start),
            completed_at=timestamp(time.time()),
        )

    @app.get("/status/{task_id:path}")
    def status(task_id: str) -> StatusResponse:
        with service.lock:
            if (record := record_of(task_id)).stage == DONE:
                done = response_for(record)
                return StatusResponse(
                    task_id=task_id, status=done.status, progress=100, error_message=done.error_message
                )
            if record.is_running:
                return StatusResponse(task_id=task_id, status="processing")
            waiting = [other.id for other in service.store.unfinished() if not other.is_running]
        return StatusResponse(task_id=task_id, status="pending", queue_position=waiting.index(task_id) + 1)

    @app.get("/results/{task_id:path}")
    def results(task_id: str) -> EvaluationResponse:
        if (record := record_of(task_id)).stage != DONE:
            raise HTTPException(404, f"Task {task_id} is not finished")
        return response_for(record)

    @app.delete("/tasks/{task_id:path}")
    def cancel(task_id: str) -> dict[str, str]:
        if not service.cancel(task_id):
            raise HTTPException(404, f"Task {task_id} not found, or finished")
        return {"message": f"Task {task_id} cancelled"}


def _add_views(app: FastAPI, service: Service, cards: dict[str, Any]) -> None:
    started, registry = time.monotonic(), prometheus.CollectorRegistry()
    verdicts = prometheus.Counter("assay_verdicts", "Finished tasks", ["verdict"], registry=registry)
    buckets = (1, 2, 3, 5, 10, 20, 30, 60, 120, 300)
    seconds = prometheus.Histogram("assay_task_seconds", "From start to verdict", registry=registry, buckets=buckets)
    queued = prometheus.Gauge("assay_tasks", "Tasks that are not finished", ["stage"], registry=registry)
    prometheus.ProcessCollector(registry=registry)
    page = jinja2.Template(Path(__file__).with_name("page.html").read_text(), autoescape=True)

    def count(record: Record) -> None:
        response = response_for(record)
        verdicts.labels(response.assay["verdict"]).inc()
        seconds.observe(response.processing_time)

    service.on_finish = count

    @app.get("/health")
    def health() -> dict[str, Any]:
        with service.lock:
            unfinished, finished = service.store.unfinished(), service.store.count(DONE)
        running = sum(record.is_running for record in unfinished)
        return {
            "status": "healthy",
            "timestamp": timestamp(time.time()),
            "gpu_status": cards,
            "queue_status": {"pending": len(unfinished) - running, "processing": running, "completed": finished},
            "memory_usage": {"cpu_percent": psutil.cpu_percent(), "memory_percent": psutil.virtual_memory().percent},
            "active_tasks": len(unfinished),
            "total_processed": finished,
            "uptime": time.monotonic() - started,
        }

    @app.get("/metrics")
    def metrics() -> Response:
        """For Prometheus."""
        with service.lock:
            for stage in (COMPILE, JUDGE):
                queued.labels(stage).set(service.store.count(stage))
        return Response(prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    def overview() -> HTMLResponse:
        with service.lock:
            queue, latest = service.store.unfinished(), service.store.latest(PAGE_VERDICTS)
        text = page.render(queue=queue, latest=latest, now=time.time())
        return HTMLResponse(text, headers={"Content-Security-Policy": PAGE_POLICY})


def create_app(service: Service, options: Options, token: str | None, cards: dict[str, Any]) -> Gate:
    # FastAPI's own pages would load scripts from elsewhere.
    app = FastAPI(title="Assay's judge", docs_url=None, redoc_url=None)
    _add_tasks(app, service, options)
    _add_views(app, service, cards)

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:10]]
        return refusal(400, "; ".join(faults).encode(errors="replace").decode())

    @app.exception_handler(QueueFull)
    def full(request: Request, error: QueueFull) -> Response:
        return refusal(429, str(error), "RESOURCE_ERROR")

    @app.exception_handler(Stopping)
    def stopping(request: Request, error: Stopping) -> Response:
        return refusal(503, str(error), "SYSTEM_ERROR")

    @app.exception_handler(sqlite3.OperationalError)
    def unwritable(request: Request, error: sqlite3.OperationalError) -> Response:
        return refusal(503, f"the server cannot store the task: {error}", "SYSTEM_ERROR")

    return Gate(app, token)
