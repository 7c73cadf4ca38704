"""What a search covered, so that a pass means something."""

from collections import Counter
from dataclasses import dataclass, field

from holdback.core.steps import DEFAULT_FAULTS, FAULTS, OCCASIONAL_FAULTS, call, hold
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
    #: For each promise, the runs in which it was checked.
    checks: Counter[str] = field(default_factory=Counter)
    #: By the rule that made them: all calls, and those that returned.
    calls: Counter[str] = field(default_factory=Counter)
    returned: Counter[str] = field(default_factory=Counter)
    #: State in modules that all nodes shared, because the test itself uses it.
    shared: set[str] = field(default_factory=set)
    #: Attributes of the machine's own objects that threads used with no lock.
    unexplored: set[str] = field(default_factory=set)
    #: The errors that ended a traced run, and did not come again without tracing.
    cut_short: set[str] = field(default_factory=set)
    warnings: set[str] = field(default_factory=set)
    #: For each of Hypothesis's event()s, the runs that had it; and target()'s best scores.
    events: Counter[str] = field(default_factory=Counter)
    targets: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, definition: Definition) -> "Coverage":
        unasked = OCCASIONAL_FAULTS if definition.faults >= set(DEFAULT_FAULTS) else ()
        listed = (each for each in FAULTS if each in definition.faults and each not in unasked)
        return cls(
            faults=Counter(dict.fromkeys(listed, 0)),
            rules=Counter(dict.fromkeys(definition.rules, 0)),
            checks=Counter(dict.fromkeys(definition.promises, 0)),
        )

    def add(self, outcome: Outcome) -> None:
        self.runs += 1
        self.events.update(outcome.events)
        for label, (score, _) in outcome.scores.items():
            self.targets[label] = max(score, self.targets.get(label, score))
        self.steps += len(outcome.arrivals)
        self.holds += sum(isinstance(placed.step, hold) for placed in outcome.fired)
        self.simulated_seconds += outcome.seconds
        self.faults.update(outcome.faults)
        self.rules.update(a.step.rule for a in outcome.actions if isinstance(a.step, call))
        self.shared |= outcome.shared
        self.warnings |= outcome.warnings
        self.unexplored |= outcome.unexplored
        self.checks.update(outcome.checked)
        self.calls.update(name for name, _ in outcome.calls)
        self.returned.update(name for name, returned in outcome.calls if returned)

    def gaps(self) -> list[str]:
        """The ways in which the runs that were made tested less than they seem to."""
        lines = []
        if unchecked := [name for name, count in self.checks.items() if not count]:
            lines.append(f"never checked: {', '.join(unchecked)}")
        if not self.calls:
            lines.append("no call was made on any node")
        elif idle := [name for name, count in self.rules.items() if count and not self.calls[name]]:
            lines.append(f"made no call: {', '.join(f'rule {name}' for name in idle)}")
        if lost := [name for name in self.calls if not self.returned[name]]:
            counted = (f"{name} ({self.calls[name]:,} made)" for name in lost)
            lines.append(f"calls that never returned: {', '.join(counted)}")
        if self.shared:
            lines.append(
                f"shared by all nodes, since the test uses it: {', '.join(sorted(self.shared))}"
            )
        if self.unexplored:
            names = ", ".join(sorted(self.unexplored))
            lines.append(f"races not explored, since the machine made it and not boot: {names}")
        if self.cut_short:
            names = ", ".join(sorted(self.cut_short))
            lines.append(f"races on memory may be missed, since tracing them caused {names}")
        return lines + sorted(self.warnings)

    def statistics(self) -> list[str]:
        """For --hypothesis-show-statistics."""
        lines = [f"  - {line}" for line in str(self).splitlines()]
        lines += ["  - Events:"] * bool(self.events)
        lines += [f"    * {n / self.runs:.2%}, {event}" for event, n in self.events.most_common()]
        targets = self.targets.items()
        return lines + [
            f"  - Highest target score: {best:g}  ({label=})" for label, best in targets
        ]

    def __str__(self) -> str:
        faults = ", ".join(f"{count:,} {fault}" for fault, count in self.faults.items() if count)
        lines = [
            f"{self.runs:,} runs, {self.steps:,} steps, {self.holds:,} holds; "
            f"faults: {faults or 'none'}",
            *self.gaps(),
        ]
        never = [f"rule {name}" for name, count in self.rules.items() if not count]
        never += [f"fault {name}" for name, count in self.faults.items() if not count]
        if never:
            lines.append(f"never ran: {', '.join(never)}")
        return "\n".join(lines)
