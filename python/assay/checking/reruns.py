"""The line that repeats a failure: a command under pytest, and otherwise the arguments to pass."""

from assay.checking import options
from assay.checking.report import Report


def _command(seed: int, families: list[str] | None) -> str:
    # With a space before its value, pytest would take that for a path while it looks for its configuration.
    chosen = f" --assay-families={','.join(families)}" if families else ""
    return f"{options.current().command} --assay-seed={seed}{chosen}"


def _arguments(seed: int, families: list[str] | None) -> str:
    return f"seed={seed}" + (f", families={','.join(families)!r}" if families else "")


def _culprits(report: Report, chosen: list[str] | None) -> list[str] | None:
    """If nothing was decided, no single family is at fault."""
    family = report.failures[0].family if report.failures else ""
    return [family] if family else chosen


def of_check(report: Report, chosen: list[str] | None) -> str:
    families = _culprits(report, chosen)
    if options.current().command:
        return _command(report.seed, families)
    return f"pass {_arguments(report.seed, families)} to assay.check"


def of_sweep(report: Report, chosen: list[str] | None) -> str:
    if options.current().command:
        # Another family may have failed on the way to the smallest sizes.
        return _command(report.seed, chosen)
    sizes = {name: [size] for name, size in report.sizes.items()}
    return f"pass sizes={sizes}, {_arguments(report.seed, _culprits(report, chosen))} to assay.sweep"


def of_golden() -> str:
    """The file holds the inputs, so there is nothing to choose."""
    return options.current().command


def how_to_update() -> str:
    command = options.current().command
    return f"run `{command} --assay-update`" if command else "pass update=True to assay.golden"
