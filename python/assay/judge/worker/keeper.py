"""Runs a command, and leaves nothing of it behind. Its arguments are FOLDER DESCRIPTOR COMMAND...

When the command ends, or standard input closes because its owner is done or dead, every descendant is killed and FOLDER
is removed. The command inherits DESCRIPTOR, unless that is -1. The exit code is the command's, or 128 plus its signal.
"""

import contextlib
import ctypes
import os
import select
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import NoReturn

import psutil

PR_SET_CHILD_SUBREAPER = 36
STANDARD_INPUT = 0


def kept(folder: str, command: list[str], descriptor: int = -1) -> list[str]:
    """The command line that runs `command` under a keeper. Start it in a new session, with a pipe as its input."""
    return [sys.executable, "-c", f"from {__name__} import main; main()", folder, str(descriptor), *command]


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        with contextlib.suppress(ChildProcessError):
            os.wait()


def _become(run: Callable[[], object], folder: str) -> NoReturn:
    try:
        os.setsid()
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), STANDARD_INPUT)
        os.environ["TMPDIR"] = tempfile.tempdir = folder
        run()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _keep(folder: str, run: Callable[[], object], descriptor: int) -> int:
    # Orphans come to this process, so that not even a daemon gets away.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if (child := os.fork()) == 0:
        _become(run, folder)
    if descriptor != -1:
        os.close(descriptor)
    ended, status = 0, 0
    while not ended and not select.select([STANDARD_INPUT], [], [], 0.05)[0]:
        ended, status = os.waitpid(child, os.WNOHANG)
    _kill_descendants()
    shutil.rmtree(folder, ignore_errors=True)
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def fork_kept(folder: str, run: Callable[[], object], descriptor: int, lifeline: int, log: int) -> int:
    """The same for a function, in a copy of this process, with the given input and output. Returns the keeper's id."""
    sys.stdout.flush()
    sys.stderr.flush()
    if keeper := os.fork():
        return keeper
    code = 1
    try:
        os.setsid()
        for standard, source in enumerate((lifeline, log, log)):
            os.dup2(source, standard)
        os.closerange(3, descriptor)
        os.closerange(descriptor + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        code = _keep(folder, run, descriptor)
    finally:
        os._exit(code)


def main() -> None:
    folder, descriptor, *command = sys.argv[1:]
    sys.exit(_keep(folder, lambda: os.execvp(command[0], command), int(descriptor)))
