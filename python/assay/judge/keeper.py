"""Runs a command, and leaves nothing of it behind. Its arguments are FOLDER DESCRIPTOR COMMAND...

When the command ends, or standard input closes because its owner is done or dead, every descendant is killed and FOLDER
is removed. The command inherits DESCRIPTOR, unless that is -1. The exit code is the command's, or 128 plus its signal.
"""

import contextlib
import ctypes
import os
import select
import shutil
import subprocess
import sys

import psutil

PR_SET_CHILD_SUBREAPER = 36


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


def main() -> None:
    folder, descriptor, *command = sys.argv[1:]
    # Orphans come to this process, so that not even a daemon gets away.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    inherited = [] if descriptor == "-1" else [int(descriptor)]
    environment = {**os.environ, "TMPDIR": folder}
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, pass_fds=inherited, env=environment, start_new_session=True
    )
    for number in inherited:
        os.close(number)
    while child.poll() is None and not select.select([sys.stdin], [], [], 0.05)[0]:
        pass
    code = child.returncode or 0
    _kill_descendants()
    shutil.rmtree(folder, ignore_errors=True)
    sys.exit(code if code >= 0 else 128 - code)
