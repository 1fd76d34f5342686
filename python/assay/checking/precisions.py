"""The harness's precisions. They are read from its library that needs no PyTorch, so that `--help` is quick."""

import ctypes

from assay._native_files import prefix


def _names() -> list[str]:
    names = ctypes.CDLL(str(prefix() / "lib" / "libassay_base.so")).assay_precision_names
    names.restype = ctypes.c_char_p
    return str(names(), "ascii").split()


# From the strictest to the loosest.
PRECISIONS = _names()


def loosest(*precisions: str) -> str:
    return max(precisions, key=PRECISIONS.index)
