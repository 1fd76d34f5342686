"""Nurseries whose children see the system and Python read-only, a few folders of their own, and no network."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from assay._native_files import prefix
from assay.judge.worker.nursery import Nursery

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys")
SETTINGS = ("ld.so.cache", "ld.so.conf", "ld.so.conf.d", "alternatives", "passwd", "group", "localtime", "os-release")
# Any other variable may hold a secret.
PASSED = re.compile(r"PATH|LD_LIBRARY_PATH|PYTHONPATH|LANG|LC_.*|CC|CXX|(CUDA|NVIDIA|TORCH|PYTORCH|TRITON|OMP|MKL)_.*")
ISOLATION = ("bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--proc", "/proc")
# Where the examiner and the worker meet, as both see it.
SHARED = Path("/assay")


@cache
def why_not_confined() -> str:
    """Empty if this machine can confine."""
    if shutil.which("bwrap") is None:
        return "bubblewrap is not installed"
    trial = [ISOLATION[0], "--ro-bind", "/", "/", *ISOLATION[1:], "true"]
    tried = subprocess.run(trial, capture_output=True, text=True, check=False)
    return "" if tried.returncode == 0 else f"bubblewrap cannot run here ({tried.stderr.strip()})"


def _software() -> list[Path]:
    toolkit = os.environ.get("CUDA_HOME") or Path(shutil.which("nvcc") or "/usr/bin/nvcc").resolve().parents[1]
    given = [sys.prefix, sys.base_prefix, *sys.path[1:]]
    given += [path for name in ("PYTHONPATH", "LD_LIBRARY_PATH") for path in os.environ.get(name, "").split(os.pathsep)]
    given += [*SYSTEM, *(f"/etc/{name}" for name in SETTINGS), shutil.which("ninja") or "", str(toolkit)]
    paths = {Path(os.path.abspath(path)) for path in given if path} | {prefix() / "lib", prefix() / "share"}
    paths = {path for path in paths | {path.resolve() for path in paths} if path.exists()}
    paths = {path for path in paths if not Path.home().is_relative_to(path)}
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def empty(folder: Path, kept: frozenset[Path] = frozenset()) -> None:
    folder.chmod(0o700)
    for path in folder.iterdir():
        if path in kept:
            continue
        if path.is_dir() and not path.is_symlink():
            empty(path, kept)
            if not any(other.is_relative_to(path) for other in kept):
                path.rmdir()
        else:
            path.unlink()


class Sandbox(Nursery):
    """Without bubblewrap it only has folders of its own."""

    def __init__(self, own: Path, shared: Path, environment: Mapping[str, str]) -> None:
        self.is_confined = not why_not_confined()
        self._own, self._mounts = own, frozenset[Path]()
        for folder in (own / "tmp", own / "shm", shared):
            folder.mkdir(parents=True, exist_ok=True)
        self._inner_tmp, self.shared = (Path("/tmp"), SHARED) if self.is_confined else (own / "tmp", shared)
        # Its builds and compiled kernels are its own, and travel with it.
        places = {"ASSAY_CACHE": "build", "TRITON_CACHE_DIR": "build/triton", "TORCHINDUCTOR_CACHE_DIR": "inductor"}
        variables = {
            name: value for name, value in environment.items() if PASSED.fullmatch(name) or not self.is_confined
        }
        variables |= {name: str(self.shared / place) for name, place in places.items()}
        variables |= {"TMPDIR": str(self._inner_tmp)} | ({"HOME": "/tmp"} if self.is_confined else {})
        super().__init__(environment=variables, wrapper=list(self._wrapper(shared)) if self.is_confined else ())
        self._folder = str(own / "tmp")

    def _wrapper(self, shared: Path) -> Iterator[str]:
        software = _software()
        self._mounts = frozenset(self._own / path.relative_to("/") for path in software if path.is_relative_to("/tmp"))
        yield from (*ISOLATION, "--dev", "/dev")
        for host, inner in ((self._own / "tmp", "/tmp"), (self._own / "shm", "/dev/shm"), (shared, SHARED)):
            yield from ("--bind", str(host), str(inner))
        for device in Path("/dev").glob("nvidia*"):
            yield from ("--dev-bind", str(device), str(device))
        for path in software:
            yield from ("--ro-bind", str(path), str(path))
        yield from ("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp")

    def new_folder(self) -> tuple[Path, Path]:
        folder = super().new_folder()[0]
        return folder, self._inner_tmp / folder.name

    def processes(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def is_idle(self) -> bool:
        """Whether the nursery is well, and nothing else is left. Bubblewrap has two processes of its own."""
        with suppress(psutil.NoSuchProcess):
            states = [process.status() for process in self.processes()]
            is_well = not {psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE}.intersection(states)
            return is_well and len(states) == (3 if self.is_confined else 1)
        return False

    def empty(self) -> None:
        for name in ("tmp", "shm"):
            empty(self._own / name, self._mounts)

    def close(self) -> None:
        processes = self.processes()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        super().close()
