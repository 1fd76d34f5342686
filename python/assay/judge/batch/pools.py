"""Where a batch's jobs run: on this machine, or on a Ray cluster."""

import queue
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from assay.judge.batch.machines import BYTES_A_COMPILATION as BYTES_A_COMPILATION
from assay.judge.batch.machines import cards_for, compilations_that_fit, connect
from assay.judge.batch.station import Station
from assay.judge.formats.runs import Job
from assay.judge.job import BadCall, Options
from assay.judge.result import Judgement, error_judgement, is_build_failure


def _judge(station: Station, job: Job, options: Options) -> Judgement:
    try:
        return station.judge(*job.sources(), options)
    except BadCall as error:
        return error_judgement(str(error))


def _builds_an_extension(job: Job) -> bool:
    return job.contents is not None and b"cpp_extension" in job.contents[1]


def _is_final(compiled: Judgement, options: Options) -> bool:
    return options.compile_only or is_build_failure(compiled)


def run_here(jobs: list[Job], options: Options, compilations: int | None) -> Iterator[tuple[Job, Judgement]]:
    """Compiles in parallel, and gives each GPU one job at a time."""
    cards = cards_for(options)
    to_compile: queue.Queue[Job] = queue.Queue()
    to_judge: queue.Queue[Job] = queue.Queue()
    done: queue.Queue[tuple[Job, Judgement] | Exception] = queue.Queue()
    for job in map(Job.read, jobs):
        (to_compile if options.compile_only or _builds_an_extension(job) else to_judge).put(job)

    def serve(source: "queue.Queue[Job]", its_options: Options, station: Station) -> None:
        # On the CPU, a compilation would disturb the timing.
        if source is to_judge and not cards and not options.no_bench:
            to_compile.join()
        try:
            while job := source.get():
                judgement = _judge(station, job, its_options)
                if source is to_judge or _is_final(judgement, options):
                    done.put((job, judgement))
                else:
                    to_judge.put(job)
                source.task_done()
        except Exception as error:
            done.put(error)

    architecture, compiling = cards[0].architecture if cards else None, replace(options, compile_only=True)
    compilers = [Station(architecture=architecture) for _ in range(compilations or compilations_that_fit())]
    judges = [Station(card.name) for card in cards] or [Station()]
    for arguments in [*((to_compile, compiling, s) for s in compilers), *((to_judge, options, s) for s in judges)]:
        threading.Thread(target=serve, args=arguments, daemon=True).start()
    for _ in jobs:
        if isinstance(finished := done.get(), Exception):
            raise finished
        yield finished
    for station in compilers + judges:
        station.close()


def _judge_contents(
    job: Job, options: Options, compiled: Judgement | None, architecture: str | None = None
) -> Judgement:
    """Runs on a node of the cluster, which need not share a file system with the caller."""
    if compiled is not None and _is_final(compiled, options):
        return compiled
    with closing(Station(architecture=architecture)) as station:
        return _judge(station, job, options)


def run_on_ray(jobs: list[Job], options: Options, address: str) -> Iterator[tuple[Job, Judgement]]:
    cluster = connect(address, options)
    ray, task = cluster.ray, cluster.ray.remote(_judge_contents)
    compile_, compiling = task.options(memory=int(BYTES_A_COMPILATION)), replace(options, compile_only=True)
    judge = task.options(num_gpus=int(cluster.gpus > 0 and not options.compile_only))
    waiting = {}
    for job in map(Job.read, jobs):
        compiled = compile_.remote(job, compiling, None, cluster.architecture) if _builds_an_extension(job) else None
        waiting[judge.remote(job, options, compiled)] = job
    while waiting:
        ready = ray.wait(list(waiting))[0][0]
        try:
            judgement = ray.get(ready)
        except ray.exceptions.RayError as error:
            judgement = error_judgement(str(error).strip().splitlines()[-1])
        yield waiting.pop(ready), judgement
