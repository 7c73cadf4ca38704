"""Puts failures' reports into pytest's, sums up what passed, and writes the patch."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from holdback.runner.options import Options

if TYPE_CHECKING:
    from holdback.report.patch import Addition


def _take_note(item: pytest.Item, call: pytest.CallInfo[None], report: str) -> bool:
    """Takes the report off the exception, where pytest would put an E before each line."""
    for raised in [call.excinfo, *(getattr(item, "_excinfo", None) or ())]:
        notes = getattr(raised and raised.value, "__notes__", [])
        if f"\n{report}" in notes:
            notes.remove(f"\n{report}")
            return True
    return False


class Reporting:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._summaries: list[tuple[str, list[str]]] = []
        self._pages: list[str] = []
        self._additions: dict[tuple[str, str], Addition] = {}

    @staticmethod
    def annotate(
        item: pytest.Item, call: pytest.CallInfo[None], given: Options
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Runs where the test did. What it leaves on the report travels to xdist's controller."""
        failed = given.failed
        if failed is not None and not _take_note(item, call, failed.report):
            failed = given.failed = None  # the test caught it
        report = yield
        addition = None
        if failed is not None and report.failed:
            if hasattr(report.longrepr, "addsection"):
                report.longrepr.addsection("holdback", failed.report)  # type: ignore[union-attr]
            else:
                report.sections.append(("holdback", failed.report))
            if addition := failed.addition:
                # From the test's own file, since a remote worker has its copy in another place.
                addition["file"] = os.path.relpath(addition["file"], item.path.parent)
        if given.summary:
            # JUnit takes its properties from the item.
            item.user_properties.append(("holdback", "; ".join(given.summary)))
        if addition or given.summary:
            report.holdback = (given.summary, given.pages, addition)  # type: ignore[attr-defined]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        summary, pages, addition = getattr(report, "holdback", ([], [], None))
        self._pages += pages
        if summary:
            self._summaries.append((report.nodeid.removesuffix("::runTest"), summary))
        if addition is not None:
            test = self._config.rootpath / report.fspath
            file = os.path.normpath(test.parent / addition["file"])
            # Several workers may each have found one. The shortest is enough.
            known = self._additions.get((file, addition["qualname"]))
            if os.path.isfile(file) and (not known or len(addition["code"]) < len(known["code"])):
                self._additions[file, addition["qualname"]] = addition | {"file": file}

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        lines = [
            line
            for test, summary in sorted(self._summaries)
            for line in (test, *(f"    {each}" for each in summary))
        ]
        if lines := lines + self._write_patch():
            terminalreporter.section("holdback")
            for line in lines:
                terminalreporter.write_line(line)
        if len(self._pages) == 1 and sys.stdout.isatty():
            import webbrowser

            webbrowser.open(self._pages[0])

    def _write_patch(self) -> list[str]:
        if not self._additions:
            return []
        import hashlib

        from holdback.report import page, patch

        additions, here = list(self._additions.values()), self._config.invocation_params.dir
        # git applies a patch only to what is under the folder that it runs in.
        base = Path(os.path.commonpath([here, *(each["file"] for each in additions)]))
        content, count = patch.unified_diff(additions, base)
        if not count:
            return []
        folder: Path = self._config.option.holdback_dir
        path = folder / f"examples-{hashlib.sha256(content).hexdigest()[:8]}.patch"
        try:
            page.make_folder(folder)
            path.write_bytes(content)
        except OSError as error:
            return [f"No patch was written to {folder}: {error.strerror}. See --holdback-dir."]
        git = ["git"] if base == here else ["git", "-C", os.path.relpath(base, here)]
        command = shlex.join([*git, "apply", os.path.relpath(path, base)])
        return [f"To keep the failing example{'s' * (count > 1)}, run: {command}"]
