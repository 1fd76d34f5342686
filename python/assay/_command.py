"""What surrounds a command's own work: exit code 1 means a failed check, so trouble with the machine must give 2."""

import codecs
import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress

_LOOK_ALIKES = str.maketrans(
    {
        "\N{MULTIPLICATION SIGN}": "x",
        "\N{MICRO SIGN}": "u",
        "\N{EN DASH}": "-",
        "\N{MIDDLE DOT}": "-",
        "\N{PLUS-MINUS SIGN}": "+/-",
    }
)


def python_command(code: str) -> list[str]:
    """The working folder comes last in its search for modules, or a user's `random.py` would break PyTorch."""
    return [sys.executable, "-c", f"import sys; sys.path.sort(key=''.__eq__); {code}"]


def _spell_in_ascii(error: UnicodeError) -> tuple[bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    return error.object[error.start : error.end].translate(_LOOK_ALIKES).encode("ascii", "backslashreplace"), error.end


def _complain(program: str, cause: str) -> int:
    with suppress(OSError):
        print(f"{program}: {cause}", file=sys.stderr, flush=True)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            # Python flushes again at exit, and would turn that failure into exit code 120.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return 2


def run_command(program: str, work: Callable[[], int]) -> int:
    """The exit code of `work`, or 2 after one line of error. Its output suits any terminal's encoding."""
    codecs.register_error("assay_ascii", _spell_in_ascii)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="assay_ascii")
    try:
        try:
            return work()
        finally:
            print(end="", flush=True)
    except MemoryError:
        cause = "out of memory"
    except RecursionError:
        cause = "the input is nested too deeply"
    except OSError as error:
        cause = f"{error.filename or 'cannot write the output'}: {error.strerror}" if error.strerror else str(error)
    return _complain(program, cause)
