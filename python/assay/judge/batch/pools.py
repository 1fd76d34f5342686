"""Where a batch's jobs run: on this machine, or on a Ray cluster."""

import os
import queue
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import psutil

from assay.judge.batch.station import Station
from assay.judge.formats.runs import Job
from assay.judge.job import BadCall, Options
from assay.judge.result import DOES_NOT_COMPILE, Judgement, error_judgement

# nvcc and g++ side by side on PyTorch's headers.
BYTES_A_COMPILATION = 5e9


def _judge(station: Station, job: Job, options: Options) -> Judgement:
    try:
        return station.judge(*job.sources(), options)
    except BadCall as error:
        return error_judgement(str(error))


def _builds_an_extension(job: Job) -> bool:
    return job.contents is not None and b"cpp_extension" in job.contents[1]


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
    for job in map(Job.read, jobs):
        (to_compile if options.compile_only or _builds_an_extension(job) else to_judge).put(job)

    stations: list[Station] = []

    def serve(source: "queue.Queue[Job]", its_options: Options, card: str | None) -> None:
        # On the CPU, a compilation would disturb the timing.
        if source is to_judge and card is None and not options.no_bench:
            to_compile.join()
        try:
            station = None
            while job := source.get():
                if station is None:
                    stations.append(station := Station(card))
                judgement = _judge(station, job, its_options)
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
    for station in stations:
        station.close()


def _judge_contents(job: Job, options: Options, compiled: Judgement | None = None) -> Judgement:
    """Runs on a node of the cluster, which need not share a file system with the caller."""
    if compiled is not None and _is_final(compiled, options):
        return compiled
    with closing(Station()) as station:
        return _judge(station, job, options)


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
    for job in map(Job.read, jobs):
        compiled = task.remote(job, replace(options, compile_only=True)) if _builds_an_extension(job) else None
        waiting[task.options(num_gpus=gpus).remote(job, options, compiled)] = job
    while waiting:
        ready = ray.wait(list(waiting))[0][0]
        try:
            judgement = ray.get(ready)
        except ray.exceptions.RayError as error:
            judgement = error_judgement(str(error).strip().splitlines()[-1])
        yield waiting.pop(ready), judgement
