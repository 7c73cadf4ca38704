"""What a search covered, so that a pass means something."""

from collections import Counter
from dataclasses import dataclass, field

from holdback.core.steps import FAULTS, call, hold
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome


@dataclass
class Coverage:
    runs: int = 0
    steps: int = 0
    holds: int = 0
    simulated_seconds: float = 0
    faults: Counter[str] = field(default_factory=Counter)
    rules: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, definition: Definition) -> "Coverage":
        faults = Counter({fault: 0 for fault in FAULTS if fault in definition.faults})
        return cls(faults=faults, rules=Counter(dict.fromkeys(definition.rules, 0)))

    def add(self, outcome: Outcome) -> None:
        self.runs += 1
        self.steps += len(outcome.arrivals)
        self.holds += sum(isinstance(placed.step, hold) for placed in outcome.fired)
        self.simulated_seconds += outcome.seconds
        self.faults.update(outcome.faults)
        self.rules.update(a.step.rule for a in outcome.actions if isinstance(a.step, call))

    def __str__(self) -> str:
        faults = ", ".join(f"{count:,} {fault}" for fault, count in self.faults.items() if count)
        lines = [
            f"{self.runs:,} runs, {self.steps:,} steps, {self.holds:,} holds; "
            f"faults: {faults or 'none'}"
        ]
        never = [f"rule {name}" for name, count in self.rules.items() if not count]
        never += [f"fault {name}" for name, count in self.faults.items() if not count]
        if never:
            lines.append(f"never ran: {', '.join(never)}")
        return "\n".join(lines)
