"""Command-line options, reports and the summary of what passing tests covered."""

from collections.abc import Generator
from typing import Any

import pytest

from holdback import options

_SUMMARY = "holdback"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    options.current = options.Options()
    return (yield)


def _take_note(item: pytest.Item, call: pytest.CallInfo[None], report: str) -> bool:
    """Takes the report off the exception, where pytest would put an E before each line."""
    for raised in [call.excinfo, *(getattr(item, "_excinfo", None) or ())]:
        notes = getattr(raised and raised.value, "__notes__", [])
        if f"\n{report}" in notes:
            notes.remove(f"\n{report}")
            return True
    return False


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    given = options.current
    if call.when != "call":
        return (yield)
    options.current = options.Options()
    moved = bool(given.report) and _take_note(item, call, given.report)
    report = yield
    if moved and hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection("holdback", given.report)  # type: ignore[union-attr]
    elif moved:
        report.sections.append(("holdback", given.report))
    if given.summary:
        report.user_properties.append((_SUMMARY, "; ".join(given.summary)))
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    lines = [
        f"{report.nodeid.removesuffix('::runTest')}\n    {value}"
        for report in terminalreporter.stats.get("passed", ())
        for name, value in report.user_properties
        if name == _SUMMARY
    ]
    if lines:
        terminalreporter.section("holdback")
        for line in sorted(lines):
            terminalreporter.write_line(line.replace("; never ran", "\n    never ran"))
