"""Runs a function or a command in a process of its own, and leaves nothing of it behind.

When it ends, or the keeper's standard input closes because its owner is done or dead, every descendant is killed and
its folder is removed. Its exit code is its own, or 128 plus its signal. A byte on the keeper's input sends it
`INTERRUPT`.
"""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import NoReturn

import psutil

from assay._command import python_command

PR_SET_CHILD_SUBREAPER = 36
STANDARD_INPUT = 0
INTERRUPT = signal.SIGUSR1
# As much as a pipe holds.
TAIL_BYTES = 2**16


def kept(folder: str, command: list[str], descriptor: int = -1) -> list[str]:
    """The command line that runs `command` under a keeper. Start it in a new session, with a pipe as its input."""
    return [*python_command(f"from {__name__} import main; main()"), folder, str(descriptor), *command]


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        with contextlib.suppress(ChildProcessError):
            os.wait()


def _become(run: Callable[[], object], folder: str, output: int | None) -> NoReturn:
    try:
        os.setsid()
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), STANDARD_INPUT)
        if output is not None:
            os.dup2(output, 1)
            os.dup2(output, 2)
        os.environ["TMPDIR"] = tempfile.tempdir = folder
        run()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _keep(folder: str, run: Callable[[], object], descriptor: int, captures: bool) -> tuple[int, bytes]:
    """The exit code, and the end of what it printed if that is captured."""
    # Orphans come to this process, so that not even a daemon gets away.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    printed, output = os.pipe()
    if (child := os.fork()) == 0:
        _become(run, folder, output if captures else None)
    if descriptor != -1:
        os.close(descriptor)
    tail, ended, status = b"", 0, 0
    while not ended:
        ready = select.select([STANDARD_INPUT, printed], [], [], 0.02)[0]
        if STANDARD_INPUT in ready:
            if not os.read(STANDARD_INPUT, 1):
                break
            os.kill(child, INTERRUPT)
        if printed in ready:
            tail = (tail + os.read(printed, TAIL_BYTES))[-TAIL_BYTES:]
        ended, status = os.waitpid(child, os.WNOHANG)
    _kill_descendants()
    if select.select([printed], [], [], 0)[0]:
        tail = (tail + os.read(printed, TAIL_BYTES))[-TAIL_BYTES:]
    shutil.rmtree(folder, ignore_errors=True)
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code, tail


def close_all_but(descriptor: int) -> None:
    os.closerange(3, descriptor)
    os.closerange(descriptor + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)


def fork_kept(folder: str, run: Callable[[], object], descriptor: int, lifeline: int) -> None:
    """Keeps `run`, which inherits `descriptor`, in a copy of this process.

    `lifeline` is a socket that becomes the keeper's input. At the end it gets the exit code as a byte, and the tail.
    """
    if os.fork():
        return
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(lifeline, STANDARD_INPUT)
        close_all_but(descriptor)
        code, tail = _keep(folder, run, descriptor, captures=True)
        socket.socket(fileno=STANDARD_INPUT).sendall(bytes([code]) + tail)
    finally:
        os._exit(0)


def main() -> None:
    """The arguments are FOLDER DESCRIPTOR COMMAND... The command inherits DESCRIPTOR, unless that is -1."""
    folder, descriptor, *command = sys.argv[1:]
    sys.exit(_keep(folder, lambda: os.execvp(command[0], command), int(descriptor), captures=False)[0])
