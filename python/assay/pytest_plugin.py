"""Assay's options and summary for pytest. See docs/pytest.md.

pytest loads this in every project of an environment, so it must not import PyTorch.
"""

import os
import shlex
from collections.abc import Generator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, TypedDict

import pytest

from assay.checking.errors import CheckError
from assay.checking.options import Options, imposed, require_seed

if TYPE_CHECKING:
    from assay.checking.report import Report

NARROWEST_SHOWN = 5


class Record(TypedDict):
    """Of one check. It is plain data, so that it travels with a test's report from another process."""

    test: str
    name: str
    passed: bool
    # For each tensor, as a multiple of an honest kernel's.
    errors: dict[str, float]
    rerun: str


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("assay", "checking kernels with Assay")
    group.addoption("--assay-seed", metavar="N", help="the seed of every check and sweep, instead of its own")
    group.addoption("--assay-families", metavar="A,B", help="their input families, instead of their own")
    group.addoption("--assay-update", action="store_true", help="regenerate the goldens of the selected tests")


def _seed(text: str) -> int:
    seed: Any = text
    with suppress(ValueError):
        seed = int(text)
    require_seed(seed)
    return int(seed)


def _families(text: str) -> list[str] | None:
    # The harness knows the names, and needs PyTorch.
    from assay.checking.session import chosen_families

    return chosen_families(text if text.strip() else [])


def pytest_configure(config: pytest.Config) -> None:
    options = Options(update=config.getoption("--assay-update"))
    for name, parse in (("seed", _seed), ("families", _families)):
        if (text := config.getoption(f"--assay-{name}")) is not None:
            try:
                setattr(options, name, parse(text))
            except CheckError as error:
                raise pytest.UsageError(f"--assay-{name}: {error}") from None
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(imposed(options))
    config.pluginmanager.register(Recorder(config, options), "assay-recorder")


class Recorder:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config, self._options = config, options
        self._test = ""
        # Checks that no test's report carries yet.
        self._pending: list[Record] = []
        self._records: list[Record] = []
        self._reruns: list[str] = []
        options.listener = self._note

    def _note(self, report: "Report") -> None:
        self._pending.append(
            Record(test=self._test, name=report.name, passed=report.passed, errors=report.errors, rerun=report.rerun)
        )

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        # A node id starts at pytest's root, but the command is run from the user's folder.
        _, separator, within = item.nodeid.partition("::")
        self._test = os.path.relpath(item.path, self._config.invocation_params.dir) + separator + within
        loading = ["-p", __name__] if __name__ in self._config.getoption("plugins") else []
        self._options.command = shlex.join(["pytest", *loading, self._test])
        yield
        self._test = self._options.command = ""

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        outcome = yield
        if self._pending:
            outcome.get_result().assay_checks, self._pending = self._pending, []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        records: list[Record] = getattr(report, "assay_checks", [])
        self._records += records
        # A test that passes has expected its checks to fail.
        if report.failed:
            self._reruns += [record["rerun"] for record in records if record["rerun"]]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not (records := self._records + self._pending):
            return
        passed = [record for record in records if record["passed"]]
        terminalreporter.write_sep("=", "assay")
        write = terminalreporter.write_line
        write(f"checks: {len(passed)} passed, {len(records) - len(passed)} failed")
        if lines := _narrowest(passed):
            write("narrowest passes, by rms error as a multiple of an honest kernel's:")
        for line in lines + [f"rerun: {rerun}" for rerun in dict.fromkeys(self._reruns)]:
            write(line)


def _narrowest(passed: list[Record]) -> list[str]:
    worst = []
    for record in passed:
        ratio, tensor = max(((ratio, tensor) for tensor, ratio in record["errors"].items()), default=(0, ""))
        if ratio > 0:
            worst.append((ratio, f"{ratio:6.2f}x  {record['name']}: {tensor}  {record['test']}".rstrip()))
    return [line for _, line in sorted(worst, reverse=True)[:NARROWEST_SHOWN]]
