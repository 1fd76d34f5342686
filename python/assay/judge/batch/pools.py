"""Where a batch's jobs run: on this machine, or on a Ray cluster. Each job is one call of `assay-judge`."""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from assay.judge.formats.runs import ERROR, Job, Judgement
from assay.judge.job import BadCall, Options
from assay.judge.result import DOES_NOT_COMPILE
from assay.judge.worker.keeper import kept

# nvcc and g++ side by side on PyTorch's headers.
BYTES_A_COMPILATION = 5e9


def _judge_files(problem: Path, submission: Path, options: Options, card: str | None = None) -> Judgement:
    command = [
        sys.executable,
        "-m",
        "assay.judge",
        "--json",
        *options.as_arguments(),
        str(problem.absolute()),
        str(submission.absolute()),
    ]
    environment = os.environ | ({} if card is None else {"CUDA_VISIBLE_DEVICES": card})
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        line = kept(tempfile.mkdtemp(prefix="assay-batch-"), command)
        with subprocess.Popen(
            line, stdin=subprocess.PIPE, stdout=output, stderr=errors, env=environment, start_new_session=True
        ) as keeper:
            keeper.wait()
        output.seek(0)
        errors.seek(0)
        try:
            return dict(json.load(output))
        except ValueError:
            if keeper.returncode == 128 + signal.SIGKILL:
                return {
                    "verdict": ERROR,
                    "passed": False,
                    "summary": "the judge was killed, perhaps for lack of memory",
                }
            lines = errors.read().decode(errors="replace").splitlines() or [
                f"the judge ended with code {keeper.returncode}"
            ]
            return {"verdict": ERROR, "passed": False, "summary": lines[-1].removeprefix("assay-judge: ")}


def _builds_an_extension(job: Job) -> bool:
    return b"cpp_extension" in job.submission.read_bytes()


def _is_final(compiled: Judgement, options: Options) -> bool:
    return options.compile_only or compiled["verdict"] == DOES_NOT_COMPILE


def _cards(options: Options) -> list[str | None]:
    """One entry for each job that may run at once."""
    if options.device == "cpu" or options.compile_only:
        return [None]
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    cards: list[str | None] = [visible[i] if visible[0] else str(i) for i in range(torch.cuda.device_count())]
    if options.device == "cuda" and not cards:
        raise BadCall("cannot use --device cuda: PyTorch finds no GPU")
    return cards or [None]


def run_here(jobs: list[Job], options: Options, compilations: int | None) -> Iterator[tuple[Job, Judgement]]:
    """Compiles in parallel, and gives each GPU one job at a time."""
    cards = _cards(options)
    fitting = min(len(os.sched_getaffinity(0)) // 2, int(psutil.virtual_memory().available / BYTES_A_COMPILATION))
    to_compile: queue.Queue[Job] = queue.Queue()
    to_judge: queue.Queue[Job] = queue.Queue()
    done: queue.Queue[tuple[Job, Judgement] | Exception] = queue.Queue()
    for job in jobs:
        (to_compile if options.compile_only or _builds_an_extension(job) else to_judge).put(job)

    def serve(source: "queue.Queue[Job]", its_options: Options, card: str | None) -> None:
        # On the CPU, a compilation would disturb the timing.
        if source is to_judge and card is None and not options.no_bench:
            to_compile.join()
        try:
            while job := source.get():
                judgement = _judge_files(job.problem, job.submission, its_options, card)
                if source is to_judge or _is_final(judgement, options):
                    done.put((job, judgement))
                else:
                    to_judge.put(job)
                source.task_done()
        except Exception as error:
            done.put(error)

    compilers = [(to_compile, replace(options, compile_only=True), None)] * (compilations or max(fitting, 1))
    for arguments in [*compilers, *((to_judge, options, card) for card in cards)]:
        threading.Thread(target=serve, args=arguments, daemon=True).start()
    for _ in jobs:
        if isinstance(finished := done.get(), Exception):
            raise finished
        yield finished


def _judge_contents(files: list[tuple[str, bytes]], options: Options, compiled: Judgement | None = None) -> Judgement:
    """Runs on a node of the cluster, which need not share a file system with the caller."""
    if compiled is not None and _is_final(compiled, options):
        return compiled
    with tempfile.TemporaryDirectory() as folder:
        for name, contents in files:
            Path(folder, name).write_bytes(contents)
        return _judge_files(Path(folder, files[0][0]), Path(folder, files[1][0]), options)


def run_on_ray(jobs: list[Job], options: Options, address: str) -> Iterator[tuple[Job, Judgement]]:
    try:
        import ray
    except ImportError as error:
        raise BadCall("--ray needs the package ray: install Assay with its extra, as assay[ray]") from error
    try:
        ray.init(address=address, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise BadCall(f"cannot reach Ray at {address}: {error}") from error
    has_gpus = ray.cluster_resources().get("GPU", 0) > 0
    if options.device == "cuda" and not has_gpus and not options.compile_only:
        raise BadCall("cannot use --device cuda: the Ray cluster has no GPU")
    task: Any = ray.remote(_judge_contents)
    gpus = int(has_gpus and options.device != "cpu" and not options.compile_only)
    waiting = {}
    for job in jobs:
        files = [(path.name, path.read_bytes()) for path in (job.problem, job.submission)]
        compiled = task.remote(files, replace(options, compile_only=True)) if _builds_an_extension(job) else None
        waiting[task.options(num_gpus=gpus).remote(files, options, compiled)] = job
    while waiting:
        ready = ray.wait(list(waiting))[0][0]
        try:
            judgement = ray.get(ready)
        except ray.exceptions.RayError as error:
            judgement = {"verdict": ERROR, "passed": False, "summary": str(error).strip().splitlines()[-1]}
        yield waiting.pop(ready), judgement
