"""Puts the reference suite into the wheel, as data under ``holdback/suite``."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SuiteHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # the demo then reads the checkout itself
            return
        root = Path(self.root)
        for pattern in (root / "holdback/suite.txt").read_text().split():
            for path in root.glob(pattern):
                build_data["force_include"][str(path)] = f"holdback/suite/{path.relative_to(root)}"
