"""`assay-judge serve` and `assay-judge mcp`."""

import argparse
import fcntl
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import psutil

from assay.judge.arguments import add_judging_options, options_from
from assay.judge.batch.machines import cards_for, compilations_that_fit, connect
from assay.judge.job import BadCall, Options, read_source
from assay.judge.serve.cell import Cell
from assay.judge.serve.cluster import RemoteCell
from assay.judge.serve.sandbox import empty, why_not_confined
from assay.judge.serve.service import AnyCell, Service

# KernelGYM's.
DEFAULT_PORT = 10907
MEMORY_SHARE = 0.75


def _parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"assay-judge {command}", description=description)
    add_judging_options(parser)
    add = parser.add_argument
    add("--require-isolation", action="store_true", help="refuse to run without bubblewrap")
    add(
        "--max-memory", type=float, metavar="GB", help="for a task's memory and files (default: 75%% of memory, by GPU)"
    )
    add("--max-queue", type=int, default=1000, metavar="N", help="unfinished tasks (default: 1000)")
    add("-j", "--jobs", type=int, metavar="N", help="compilations at once (default: as cores and memory allow)")
    add("--ray", metavar="ADDRESS", help="run the tasks on this Ray cluster")
    return parser


def _cells(arguments: argparse.Namespace, options: Options, work: Path) -> tuple[list[AnyCell], list[AnyCell], Any]:
    """Those that compile, those that judge, and the cards by name."""
    jobs, given_bytes = arguments.jobs or compilations_that_fit(), 1e9 * (arguments.max_memory or 0)
    whole = MEMORY_SHARE * psutil.virtual_memory().total
    if arguments.ray:
        cluster = connect(arguments.ray, options)

        def remote(compiles: bool, count: int) -> list[AnyCell]:
            return [
                RemoteCell(cluster, compiles, given_bytes or whole, arguments.require_isolation) for _ in range(count)
            ]

        cards = {f"ray:{i}": {"architecture": cluster.architecture} for i in range(cluster.gpus)}
        return remote(True, jobs), remote(False, cluster.gpus or len(cluster.ray.nodes())), cards
    if reason := why_not_confined():
        if arguments.require_isolation:
            raise BadCall(f"--require-isolation, but {reason}")
        print(f"assay-judge: submissions will run with your rights, since {reason}", file=sys.stderr)
    local = cards_for(options)
    max_bytes, architecture = given_bytes or whole / max(len(local), 1), local[0].architecture if local else None
    names: list[str | None] = [card.name for card in local]
    return (
        [Cell(None, architecture, max_bytes, work) for _ in range(jobs)],
        [Cell(name, None, max_bytes, work) for name in names or [None]],
        {f"cuda:{card.name}": {"architecture": card.architecture} for card in local},
    )


@contextmanager
def _running(arguments: argparse.Namespace, options: Options, folder: Path) -> Iterator[tuple[Service, Any]]:
    if arguments.max_queue < 1 or not (arguments.max_memory is None or arguments.max_memory > 0):
        raise BadCall("--max-queue and --max-memory must be positive")
    (work := folder / "work").mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadCall(f"another server uses {folder}; choose another --state") from None
        for left in work.glob("assay-cell-*"):
            empty(left)
            left.rmdir()
        compilers, judges, cards = _cells(arguments, options, work)
        with closing(Service(folder, compilers, judges, arguments.max_queue)) as service:
            yield service, cards


def serve(words: list[str]) -> int:
    parser = _parser("serve", "Judges submissions over HTTP, in KernelGYM's protocol.")
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="any but a loopback address needs a token (default: 127.0.0.1)")
    add("--port", type=int, default=DEFAULT_PORT, help=f"0 picks a free one (default: {DEFAULT_PORT})")
    add("--token", help="that clients must send; better set ASSAY_TOKEN, which other users cannot see")
    add("--state", type=Path, default=Path("assay-state"), metavar="DIR", help="for tasks (default: assay-state)")
    arguments = parser.parse_args(words)
    options, token = options_from(arguments, parser), os.environ.pop("ASSAY_TOKEN", None)
    token = arguments.token or token
    import uvicorn

    from assay.judge.serve.app import create_app
    from assay.judge.serve.gate import is_loopback

    if not token and not is_loopback(arguments.host):
        raise BadCall(f"this server runs the code that it is sent, so {arguments.host} needs a token: set ASSAY_TOKEN")
    family, name = (
        (socket.AF_INET6, f"[{arguments.host}]") if ":" in arguments.host else (socket.AF_INET, arguments.host)
    )
    try:
        listener = socket.create_server((arguments.host, arguments.port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise BadCall(f"cannot listen on {name}:{arguments.port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with _running(arguments, options, arguments.state) as (service, cards):

        class Server(uvicorn.Server):
            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                service.stop()
                await super().shutdown(sockets)

        app = create_app(service, options, token, cards)
        print(f"listening on http://{name}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
        Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)).run([listener])
    return 0


def mcp(words: list[str]) -> int:
    parser = _parser("mcp", "Offers compile_kernel, run_correctness and run_benchmark over standard input and output.")
    parser.add_argument("problem", type=Path, nargs="?", metavar="PROBLEM.py", help="for calls that bring none")
    arguments = parser.parse_args(words)
    options, problem = options_from(arguments, parser), arguments.problem and read_source(arguments.problem).code
    from assay.judge.serve.tools import create_tools

    with (
        tempfile.TemporaryDirectory(prefix="assay-mcp-") as folder,
        _running(arguments, options, Path(folder)) as running,
    ):
        create_tools(running[0], options, problem).run()
    return 0


COMMANDS = {"serve": serve, "mcp": mcp}
