"""What the pytest plugin asks of a test, and what the test hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Options:
    replay_only: bool = False
    runs: int | None = None
    seconds: float | None = None
    seed: int | None = None
    # This process's place among those that share one machine's search, and their number.
    share: tuple[int, int] = (0, 1)
    progress: Callable[[str], None] = lambda _: None
    # Filled in by the test.
    summary: list[str] = field(default_factory=list)
    report: str = ""


current = Options()
