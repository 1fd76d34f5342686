"""Runs assay-judge's `main` in a fork of one process that has imported PyTorch, which saves seconds for each call."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
# Nothing that looks for a GPU: a fork could not use it afterwards.
CONTEXT.set_forkserver_preload(["assay.judge.pipeline", "assay.judge.worker.server", "setuptools"])


def _main(arguments, environment, folder):
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        with open(folder / name, "w") as file:
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    sys.argv = ["assay-judge", *arguments]
    from assay.judge.__main__ import main

    sys.exit(main())


def run_judge(*arguments, env=None):
    words = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        process = CONTEXT.Process(target=_main, args=(words, {**os.environ, **(env or {})}, folder))
        process.start()
        process.join(600)
        if process.is_alive():
            process.kill()
        output, errors = ((folder / stream).read_text() for stream in ("stdout", "stderr"))
    return subprocess.CompletedProcess(words, process.exitcode, output, errors)
