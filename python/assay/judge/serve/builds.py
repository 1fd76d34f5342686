"""A submission's builds as bytes, so that they can pass from the station that compiles to the one that judges."""

import io
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

MAX_BUILD_BYTES = 2**28
MAX_KEPT_BYTES = 2**31


def pack(folder: Path) -> bytes:
    """Only plain files. Empty if there are none, or too much."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.resolve() == path]
    if not files or sum(path.stat().st_size for path in files) > MAX_BUILD_BYTES:
        return b""
    packed = io.BytesIO()
    # Whole seconds, so that no file comes back newer than Ninja has noted.
    with suppress(OSError), tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT, dereference=True) as tar:
        for path in files:
            tar.add(path, path.relative_to(folder))
        tar.close()
        return packed.getvalue()
    return b""


def unpack(build: bytes, folder: Path) -> None:
    if build:
        with tarfile.open(fileobj=io.BytesIO(build)) as tar:
            tar.extractall(folder, filter="data")


class Builds:
    """The latest, by the hash of the problem and the submission."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def get(self, key: str) -> bytes:
        with suppress(FileNotFoundError):
            return (self._folder / key).read_bytes()
        return b""

    def put(self, key: str, build: bytes) -> None:
        if not build:
            return
        # A build that is lost is only made again.
        with suppress(OSError):
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as draft:
                draft.write(build)
            Path(draft.name).replace(self._folder / key)
            total = 0
            for path in sorted(self._folder.iterdir(), key=lambda path: -path.stat().st_mtime):
                if (total := total + path.stat().st_size) > MAX_KEPT_BYTES:
                    path.unlink()
