"""What a caller may leave out of a check, for a kernel that says it does not offer it."""

from collections.abc import Iterable

from assay.checking.errors import CheckError
from assay.checking.layouts import VIEWS

SECOND_BACKWARD = "second_backward"
WRITES = "writes"
WAIVERS = {
    **{view: f"{view} views" for view in VIEWS},
    SECOND_BACKWARD: "a second backward pass",
    WRITES: "whether it leaves its inputs and upstream gradients unchanged",
}
# The guard that WRITES waives.
INPUTS_GUARD = "inputs unchanged"


def waivers_of(skip: str | Iterable[str]) -> list[str]:
    names = [name.strip() for name in skip.split(",")] if isinstance(skip, str) else list(skip)
    if unknown := [name for name in names if name not in WAIVERS]:
        raise CheckError(f"skip names {unknown[0]!r}; the choices are {', '.join(WAIVERS)}")
    return names


def hint(waiver: str) -> str:
    return f"If that is the kernel's stated limit, skip='{waiver}' leaves it out."
