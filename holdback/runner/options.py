"""What the pytest plugin asks of a test, and what the test hands back.

The plugin imports this for every test, so it loads nothing else of holdback.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from holdback.core.steps import Step
    from holdback.engine.machine import Definition
    from holdback.report.patch import Addition

FOLDER = Path(".holdback")


# On a test that @simulated has wrapped: the marks that Hypothesis's decorators left on it.
SIMULATED = "_holdback_simulated"


@dataclass(eq=False)
class Deferred:
    """Stands for a fixture that each run sets up. With no function, it is a temporary folder."""

    function: Callable[..., Any] | None
    arguments: dict[str, Any]


WORLD = Deferred(None, {})


@dataclass
class Failed:
    report: str
    addition: Addition | None
    replayable: tuple[Definition, list[Step]] | None


@dataclass
class Options:
    replay_only: bool = False
    runs: int | None = None
    seconds: float | None = None
    seed: int | None = None
    # Exhaustive mode's number of departures.
    exhaust: int | None = None
    lists: bool = False
    # The name of an example or entry whose page is wanted, or "all".
    shows: str | None = None
    folder: Path = FOLDER
    # This process's place among those that share one machine's search, and their number.
    share: tuple[int, int] = (0, 1)
    progress: Callable[[str], None] = lambda _: None
    fixtures: list[Deferred] = field(default_factory=list)
    get_fixture: Callable[[str], Any] | None = None
    is_parametrized: bool = False
    # Whether the test looks at what it has printed, and whether the user asked to see it all.
    reads_output: bool = False
    shows_output: bool = False
    # Filled in by the test.
    has_begun: bool = False
    statistics: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    pages: list[str] = field(default_factory=list)
    failed: Failed | None = None


current = Options()
