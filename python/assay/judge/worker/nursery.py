"""Processes that start with PyTorch imported. A nursery imports it once, never computes, and forks them on request."""

import ctypes
import gc
import importlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import wait
from pathlib import Path

import psutil

from assay._command import python_command
from assay.judge.job import BadCall
from assay.judge.worker.keeper import close_all_but, fork_kept

# Nothing that looks for a GPU: a fork could not use it afterwards.
PRELOADED = ("assay.judge.pipeline", "assay.judge.worker.server", "setuptools")
MAX_REQUEST_BYTES = 2**13
PR_SET_DUMPABLE = 4


def preload(*modules: str) -> None:
    """Imports modules out of the garbage collector's sight. A collection in a fork would copy their pages."""
    gc.disable()
    try:
        for module in modules:
            importlib.import_module(module)
        gc.freeze()
    finally:
        gc.enable()


def _run(module: str, descriptor: int) -> None:
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
    os.set_inheritable(descriptor, False)
    importlib.import_module(module).serve(descriptor)


def serve(descriptor: int) -> None:
    # Nobody waits for the keepers here. They report to their owners.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    preload(*PRELOADED)
    # So that no child can change the memory of this process or of a keeper.
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    requests = socket.socket(fileno=descriptor)
    while (request := socket.recv_fds(requests, MAX_REQUEST_BYTES, 2))[0]:
        (module, folder), (connection, lifeline) = json.loads(request[0]), request[1]
        fork_kept(folder, partial(_run, module, connection), connection, lifeline)
        os.close(connection)
        os.close(lifeline)
    os._exit(0)


class Requests:
    """The end of a nursery's socket that asks for children. It can be passed to another process."""

    def __init__(self, requests: socket.socket, folder: str | None = None) -> None:
        """The children's folders are made in `folder`, or else in TMPDIR."""
        self.requests, self._folder = requests, folder

    def new_folder(self) -> tuple[Path, Path]:
        """Its path here, and for the child."""
        try:
            folder = Path(tempfile.mkdtemp(prefix="assay-judge-", dir=self._folder))
        except OSError as error:
            raise BadCall(f"cannot make a temporary folder: {error.strerror}; set TMPDIR") from error
        return folder, folder

    def start(self, module: str, folder: Path, connection: int, lifeline: int) -> None:
        # If the nursery is gone, its child's owner finds the connection closed.
        with suppress(ConnectionError):
            socket.send_fds(self.requests, [json.dumps([module, str(folder)]).encode()], [connection, lifeline])


class Nursery(Requests):
    def __init__(
        self, fork: bool = False, environment: Mapping[str, str] | None = None, wrapper: Sequence[str] = ()
    ) -> None:
        """A fork spares it the import of PyTorch. That is safe only before PyTorch has computed or seen a GPU.

        Otherwise it is a new interpreter, whose command follows `wrapper`.
        """
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        super().__init__(ours)
        with theirs:
            self.process = self._fork(theirs.fileno()) if fork else self._spawn(theirs.fileno(), environment, wrapper)

    def _fork(self, descriptor: int) -> psutil.Process:
        sys.stdout.flush()
        sys.stderr.flush()
        if child := os.fork():
            return psutil.Process(child)
        try:
            os.setsid()
            close_all_but(descriptor)
            serve(descriptor)
        finally:
            os._exit(1)

    def _spawn(self, descriptor: int, environment: Mapping[str, str] | None, wrapper: Sequence[str]) -> psutil.Process:
        return psutil.Popen(
            [*wrapper, *python_command(f"from {__name__} import serve; serve({descriptor})")],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env=environment,
            pass_fds=[descriptor],
            start_new_session=True,
        )

    def close(self) -> None:
        """Its children live on until their owners stop them."""
        self.requests.close()
        with suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.wait()


class Child:
    """Runs `serve(descriptor)` of a module under a keeper, with `folder` as its TMPDIR."""

    def __init__(self, nursery: Requests, module: str) -> None:
        self.folder, their_folder = nursery.new_folder()
        self.connection, theirs = Pipe()
        self._lifeline, their_lifeline = socket.socketpair()
        with theirs, their_lifeline:
            nursery.start(module, their_folder, theirs.fileno(), their_lifeline.fileno())
        self._report: bytes | None = None

    def interrupt(self) -> None:
        """Stops it after a signal, on which it may print where it is."""
        with suppress(OSError):
            self._lifeline.send(b"!")
        self.stop(patience=1)

    def stop(self, patience: float = 0) -> int:
        """Its exit code, if it has ended by itself within `patience` seconds, and else 0."""
        if self._report is None:
            wait([self._lifeline], patience)
            with suppress(OSError):
                self._lifeline.shutdown(socket.SHUT_WR)
            self._report = b""
            with self._lifeline, self._lifeline.makefile("rb") as report, suppress(ConnectionError):
                self._report = report.read()
            self.connection.close()
            shutil.rmtree(self.folder, ignore_errors=True)
        return self._report[0] if self._report else 0

    @property
    def printed(self) -> str:
        """The end of its output, once it is stopped."""
        return (self._report or b"")[1:].decode(errors="replace")
