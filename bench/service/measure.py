"""Starts a server, sends it a stream of submissions, and prints the figures of docs/service.md.

Run it with build/bin/assay-python. Options that it does not know go to the server.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import psutil
import streams

from assay.judge.batch.station import Station
from assay.judge.job import Options, Source


@contextmanager
def serving(options: list[str]) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    with tempfile.TemporaryDirectory() as state:
        command = [sys.executable, "-m", "assay.judge", "serve", "--port", "0", "--state", state, *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            assert server.stderr is not None
            try:
                url = next(line.split()[-1] for line in server.stderr if line.startswith("listening on"))
                threading.Thread(target=sys.stderr.writelines, args=[server.stderr], daemon=True).start()
                with httpx.Client(base_url=url, timeout=None, trust_env=False) as client:
                    yield client, psutil.Process(server.pid)
            finally:
                server.terminate()


def evaluate(client: httpx.Client, sample: streams.Sample) -> Any:
    body = {"reference_code": sample.problem, "kernel_code": sample.submission, "timeout": sample.timeout}
    return client.post("/evaluate", json=body | {"task_id": uuid.uuid4().hex}).raise_for_status().json()


def megabytes(processes: list[psutil.Process]) -> int:
    """Shared pages count once."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total // 10**6


def measure_stream(samples: list[streams.Sample], clients: int, options: list[str]) -> bool:
    found = Counter[tuple[str, str]]()
    with serving(options) as (client, server), ThreadPoolExecutor(clients) as pool:
        start = time.monotonic()
        for sample, answer in zip(samples, pool.map(lambda sample: evaluate(client, sample), samples), strict=True):
            judgement = answer["assay"]
            found[sample.verdict, judgement["verdict"]] += 1
            print(f"{answer['processing_time']:6.2f} s  {judgement['verdict']}: {judgement['summary'][:90]}")
            if judgement["verdict"] != sample.verdict:
                print(f"expected {sample.verdict}:", *judgement.get("evidence", []), sep="\n    ")
            if found.total() % 100 == 0:
                everything = megabytes([server, *server.children(recursive=True)])
                print(f"after {found.total()}: the server has {megabytes([server])} MB, all processes {everything} MB")
        seconds = time.monotonic() - start
    right = sum(count for (expected, given), count in found.items() if expected == given)
    print(f"{right} of {len(samples)} as expected in {seconds:.0f} s: {3600 * len(samples) / seconds:.0f} an hour")
    return right == len(samples)


def measure_overhead(rounds: int) -> None:
    """The same submissions in turn, through the server and on a station of a batch, which has no sandbox."""
    samples = [sample for sample in streams.mixed(50 * rounds) if sample.verdict == "correct"]
    samples = [sample for sample in samples if sample.problem == samples[0].problem][:rounds]
    served, direct = [], []
    with serving(["--device", "cpu"]) as (client, _), closing(Station()) as station:
        for sample in samples:
            sources = Source(Path("problem.py"), sample.problem), Source(Path("submission.py"), sample.submission)
            start = time.monotonic()
            evaluate(client, sample)
            served.append((middle := time.monotonic()) - start)
            station.judge(*sources, Options(device="cpu"))
            direct.append(time.monotonic() - middle)
    added = statistics.quantiles(1e3 * (one - other) for one, other in zip(served[1:], direct[1:], strict=True))
    print(f"a verdict takes {statistics.median(direct):.2f} s, and the server adds {added[1]:.0f} ms")
    print(f"quartiles: {added[0]:.0f} and {added[2]:.0f} ms")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("what", choices=("mixed", "triton", "overhead"))
    parser.add_argument("--count", type=int, default=1000, help="the most submissions to send")
    parser.add_argument("--clients", type=int, default=32)
    arguments, options = parser.parse_known_args()
    if arguments.what == "overhead":
        measure_overhead(arguments.count)
        return 0
    samples = streams.mixed(arguments.count) if arguments.what == "mixed" else streams.triton()
    return 0 if measure_stream(list(samples)[: arguments.count], arguments.clients, options) else 1


if __name__ == "__main__":
    sys.exit(main())
