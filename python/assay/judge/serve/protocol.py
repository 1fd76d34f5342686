"""KernelGYM's requests and responses, and how tasks and judgements correspond to them."""

from dataclasses import replace
from datetime import datetime, timezone
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, model_validator

from assay.judge.job import Options
from assay.judge.result import CORRECT, CRASHED, DOES_NOT_COMPILE, ERROR, NO_OWN_KERNEL, TIMED_OUT, WRONG, Judgement
from assay.judge.serve.cell import CANCELLED
from assay.judge.serve.store import Record
from assay.judge.serve.task import MAX_SOURCE_CHARACTERS, Task

MAX_BATCH_TASKS = 100
PRIORITIES = {"low": -1, "normal": 0, "high": 1}
# A status, and an error code.
OUTCOMES = {
    WRONG: ("completed", "CORRECTNESS_ERROR"),
    CRASHED: ("completed", "RUNTIME_ERROR"),
    DOES_NOT_COMPILE: ("failed", "COMPILATION_ERROR"),
    TIMED_OUT: ("timeout", "TIMEOUT_ERROR"),
    ERROR: ("failed", "VALIDATION_ERROR"),
}

Code = Annotated[str, Field(max_length=MAX_SOURCE_CHARACTERS)]


class EvaluationRequest(BaseModel):
    """Other fields are ignored."""

    task_id: str = Field(min_length=1, max_length=100, pattern=r"^[^\n]*$", coerce_numbers_to_str=True)
    reference_code: Code
    kernel_code: Code
    entry_point: str = Field("Model", pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=100)
    timeout: float = Field(300, ge=1, le=3600, description="Seconds for compiling, and again for judging")
    priority: Literal["low", "normal", "high"] = "normal"
    force_refresh: bool = False
    measure_performance: bool | None = None
    run_performance: bool | None = None
    workflow: Literal["kernelbench"] | None = None
    reference_backend: Literal["pytorch", "eager", ""] | None = None

    @model_validator(mode="before")
    @classmethod
    def _null_is_the_default(cls, body: Any) -> Any:
        return {name: value for name, value in body.items() if value is not None} if isinstance(body, dict) else body

    def as_task(self, options: Options) -> Task:
        problem, submission = (code.removeprefix("\ufeff") for code in (self.reference_code, self.kernel_code))
        is_timed = self.measure_performance if self.run_performance is None else self.run_performance
        no_bench = options.no_bench or is_timed is False
        options = replace(options, timeout=min(options.timeout, self.timeout), no_bench=no_bench)
        return Task(
            self.task_id, problem, submission, options, self.timeout, PRIORITIES[self.priority], self.entry_point
        )


class BatchRequest(BaseModel):
    batch_id: str = Field(max_length=100, coerce_numbers_to_str=True)
    tasks: list[EvaluationRequest] = Field(min_length=1, max_length=MAX_BATCH_TASKS)


class EvaluationResponse(BaseModel):
    task_id: str
    status: str
    compiled: bool
    correctness: bool
    decoy_kernel: bool
    reference_runtime: float = Field(description="Milliseconds, or -1")
    kernel_runtime: float = Field(description="Milliseconds, or -1")
    speedup: float
    metadata: dict[str, Any]
    error_message: str | None
    error_code: str | None
    submitted_at: str | None
    completed_at: str | None
    processing_time: float
    assay: dict[str, Any] = Field(description="Assay's own judgement")


class BatchResponse(BaseModel):
    batch_id: str
    total_tasks: int
    completed_tasks: int
    failed_tasks: int
    results: list[EvaluationResponse]
    batch_status: str = "completed"
    submitted_at: str | None
    completed_at: str | None


class StatusResponse(BaseModel):
    task_id: str
    status: str
    progress: float | None = None
    queue_position: int | None = None
    error_message: str | None = None


def timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, timezone.utc).isoformat().replace("+00:00", "Z")


def _outcome(judgement: Judgement) -> tuple[str, str | None]:
    verdict = judgement["verdict"]
    if verdict == CORRECT:
        return "completed", None if judgement["passed"] else "CORRECTNESS_ERROR"
    if judgement["summary"] == CANCELLED["summary"]:
        return "failed", "SYSTEM_ERROR"
    if judgement.get("depends_on_machine") and verdict != DOES_NOT_COMPILE:
        return "failed", "RESOURCE_ERROR"
    return OUTCOMES.get(verdict, ("completed", "UNKNOWN_ERROR"))


def response_for(record: Record, asked: Task | None = None) -> EvaluationResponse:
    judgement = record.judgement or CANCELLED
    (status, code), speed, coverage = _outcome(judgement), judgement.get("speed") or {}, judgement.get("coverage") or {}
    limits = [f"{name}: {text}" for name, text in judgement.get("limits", {}).items()]
    lines = [f"{judgement['verdict']}: {judgement['summary']}", *judgement.get("evidence", []), *limits]
    metadata = {
        "num_custom_kernels": coverage.get("own_kernels", 0),
        "num_total_kernels": coverage.get("kernels", 0),
        "custom_kernel_cuda_time_in_profiling_us": coverage.get("own_microseconds", 0),
        "total_kernel_run_time_in_profiling_us": coverage.get("microseconds", 0),
        "hardware": judgement.get("hardware"),
        "device": judgement.get("device"),
        "confined": judgement.get("confined"),
    }
    if asked is not None and asked.key != record.key:
        metadata["warning"] = "this id belongs to an earlier task with other code, and this is that task's result"
    return EvaluationResponse(
        task_id=record.id,
        status=status,
        compiled=judgement["verdict"] not in (DOES_NOT_COMPILE, ERROR),
        correctness=code is None,
        decoy_kernel=NO_OWN_KERNEL in judgement.get("limits", {}),
        reference_runtime=speed.get("reference_milliseconds", -1),
        kernel_runtime=speed.get("milliseconds", -1),
        speedup=speed.get("speedup", 0) if code is None else 0,
        metadata=metadata,
        error_message=code and "\n".join(lines),
        error_code=code,
        submitted_at=timestamp(record.submitted),
        completed_at=timestamp(record.completed),
        processing_time=(record.completed or 0) - (record.started or record.completed or 0),
        assay=judgement,
    )
