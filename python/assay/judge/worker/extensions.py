"""Builds a submission's extensions in a cache that is keyed by content, with or without a GPU."""

import copy
import fcntl
import hashlib
import inspect
import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from assay.judge.job import BadCall, cache_folder
from assay.judge.worker.slim_headers import slim_headers

# What is compiled for where no card is present: an H100.
DEFAULT_ARCHITECTURE = "9.0"
ARCHITECTURES = "TORCH_CUDA_ARCH_LIST"
MOST_ERRORS = 5


class CompileError(RuntimeError):
    """Its message is the first real errors of the compiler."""


def first_errors(log: str, folder: Path) -> str:
    lines = log.replace(f"{folder}/", "").splitlines()
    is_error = re.compile(r"\berror\b *(#\S+)?:|undefined (reference|symbol)|\bfatal *:").search
    found: list[str] = []
    for i, line in enumerate(lines):
        if is_error(line) and not line.startswith("Error building") and len(found) < MOST_ERRORS:
            excerpt = [following for following in lines[i + 1 : i + 3] if following.startswith(" ")]
            found.append("\n".join(text[:300] for text in (line, *excerpt)))
    return "\n".join(found or [line[:300] for line in lines[-10:]])


def _joined(sources: str | list[str] | None) -> str:
    return sources if isinstance(sources, str) else "\n".join(sources or [])


def _load_slim(load: Callable[..., Any], options: dict[str, Any], folder: Path) -> Any:
    """The extension from `load_inline`, built with slim headers. None if it needs the plain build."""
    from torch.utils.cpp_extension import JIT_EXTENSION_VERSIONER

    sources = _joined(options.get("cpp_sources")), _joined(options.get("cuda_sources"))
    is_plain = "cpp_sources" not in options or not options.get("is_python_module", True) or options.get("use_pch")
    if is_plain or options.get("no_implicit_headers") or (folder / "failed").exists():
        return None
    if (headers := slim_headers(*sources)) is None:
        return None
    (folder / "torch").mkdir(parents=True, exist_ok=True)
    for name, text in headers.items():
        if not (folder / name).exists() or (folder / name).read_text() != text:
            (folder / name).write_text(text)
    (folder / "lock").unlink(missing_ok=True)
    paths = [str(folder), *(options.get("extra_include_paths") or [])]
    try:
        # PyTorch adds to the lists that it is given.
        return load(**copy.deepcopy(options) | {"extra_include_paths": paths}, build_directory=str(folder))
    except RuntimeError:
        # Or the plain build would count as a second version, under another name.
        JIT_EXTENSION_VERSIONER.entries.pop(options["name"], None)
    except ImportError:
        pass
    (folder / "failed").touch()
    return None


class Builder:
    """Stands in for `load_inline` and `load`."""

    def __init__(self, announce: Callable[[str, bool], None]) -> None:
        self._announce = announce
        self._built: dict[str, Any] = {}
        self.names: set[str] = set()
        self.uses_cuda = False
        self.errors: list[str] = []

    def install(self) -> None:
        from torch.utils import cpp_extension

        capability = "{}.{}".format(*torch.cuda.get_device_capability()) if torch.cuda.is_available() else None
        self._card = capability or os.environ.get(ARCHITECTURES) or DEFAULT_ARCHITECTURE
        self._toolkit = cpp_extension.CUDA_HOME
        # A Python that is not activated lacks its own ninja, and a toolkit from wheels the headers of cuBLAS.
        os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)
        headers = Path(torch.__file__).parents[1] / "nvidia" / "cu13" / "include"
        if self._toolkit and not Path(self._toolkit, "include", "cublas_v2.h").exists():
            os.environ["CPLUS_INCLUDE_PATH"] = os.pathsep.join(
                filter(None, [os.environ.get("CPLUS_INCLUDE_PATH"), str(headers)])
            )
        for name in ("load_inline", "load"):
            setattr(cpp_extension, name, self._wrap(getattr(cpp_extension, name)))

    def _architecture(self) -> str:
        """The card's, in the variant that the environment asks for, such as 9.0a."""
        wishes = re.split("[ ;]", os.environ.get(ARCHITECTURES, ""))
        fitting = [wish for wish in wishes if wish.removesuffix("+PTX").rstrip("af") == self._card.rstrip("af")]
        return max(fitting, key=lambda wish: wish.removesuffix("+PTX"), default=self._card)

    def _wrap(self, load: Callable[..., Any]) -> Callable[..., Any]:
        def load_cached(*arguments: Any, **options: Any) -> Any:
            named = inspect.signature(load).bind(*arguments, **options).arguments
            named = {name: value for name, value in named.items() if name not in ("build_directory", "verbose")}
            listed = named.get("sources", [])
            files = [Path(file) for file in ([listed] if isinstance(listed, (str, Path)) else listed)]
            facts = (sorted(named.items()), [file.read_bytes() for file in files], self._architecture(), self._toolkit)
            key = hashlib.sha256(repr((*facts, torch.__version__, sys.version)).encode()).hexdigest()[:32]
            if key not in self._built:
                has_cuda = bool(named.get("cuda_sources")) or any(file.suffix == ".cu" for file in files)
                self._built[key] = self._build(load, named, cache_folder() / "extensions" / key, has_cuda)
            return self._built[key]

        return load_cached

    def _build(self, load: Callable[..., Any], options: dict[str, Any], folder: Path, has_cuda: bool) -> Any:
        if shutil.which("ninja") is None or shutil.which(os.environ.get("CXX", "c++").split()[0]) is None:
            raise BadCall("the submission builds an extension, which needs ninja and a C++ compiler")
        if has_cuda and not (self._toolkit and Path(self._toolkit, "bin", "nvcc").exists()):
            raise BadCall("the submission has CUDA sources, and no nvcc was found; set CUDA_HOME")
        self.uses_cuda |= has_cuda
        self.names.add(options["name"])
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = (folder / "assay.lock").open("w")
        except OSError as error:
            raise BadCall(f"cannot build in {folder}: {error.strerror}; set ASSAY_CACHE") from error
        architecture, wishes = self._architecture(), os.environ.get(ARCHITECTURES, "")
        os.environ[ARCHITECTURES] = architecture
        self._announce(f"compiling {options['name']}", True)
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # PyTorch would wait for ever on the lock of a build that was killed.
            (folder / "lock").unlink(missing_ok=True)
            try:
                return _load_slim(load, options, folder / "slim") or load(**options, build_directory=str(folder))
            except (RuntimeError, ImportError, OSError) as error:
                if "No space left on device" in str(error):
                    raise BadCall(f"the disk that holds {folder} is full") from error
                self.errors.append(first_errors(str(error), folder))
                raise CompileError(self.errors[-1]) from None
            finally:
                os.environ[ARCHITECTURES] = wishes
                self._announce("running the submission's code", False)
