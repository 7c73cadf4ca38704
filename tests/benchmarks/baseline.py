"""A machine's search as plain Hypothesis would do it: holds and faults are rules like any other."""

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

import holdback as h
from holdback.engine.machine import Definition
from holdback.engine.playback import play
from holdback.engine.session import session
from holdback.search.searcher import Searcher

ANY = "*: *"
PAUSES = st.sampled_from([0.1, 1, 5, 10, 30, 60, 120, 300, 600, 3600])
REQUEST = {"nth": st.integers(1, 10), "times": st.sampled_from([1, 10])}
ERRORS = st.sampled_from(["500", "503", "409", "refused", "dropped"])


class Found(BaseException):
    """Not an Exception, so that Hypothesis stops at once."""


def step_strategies(definition):
    """A few runs show which rules, nodes and faults there are, so that no draw is wasted."""
    searcher = Searcher(definition, seed=0)
    outcomes = [searcher.explore(10) for _ in range(20)]
    points = [point for outcome in outcomes for point in outcome.arrivals]
    called = {getattr(action.step, "rule", None) for each in outcomes for action in each.actions}
    nodes = st.sampled_from(sorted({point.node for point in points if point.what == "boot"}))
    target = st.just(ANY)
    by_fault = {
        "error": [st.builds(h.fail, target, ERRORS, **REQUEST)],
        "lost_reply": [st.builds(h.lose_reply, target, **REQUEST)],
        "late_effect": [st.builds(h.land_late, target, nth=REQUEST["nth"])],
        "outage": [st.builds(h.outage, st.none() | nodes), st.just(h.heal())],
        "crash": [st.builds(h.crash, nodes), st.builds(h.restart, nodes)],
        "disk_loss": [st.builds(h.restart, nodes, st.just(True))],
        "clock_skew": [st.builds(h.skew, nodes, st.sampled_from([-600, -60, -2, 2, 60, 600]))],
    }
    return [
        *(
            st.builds(h.call, st.just(name), **each.arguments)
            for name, each in definition.rules.items()
            if name in called
        ),
        st.builds(h.hold, target, nth=st.integers(1, 40)),
        st.builds(h.release, target, nth=st.integers(1, 2)),
        st.builds(h.advance, PAUSES),
        *(each for fault in sorted(definition.faults) for each in by_fault.get(fault, ())),
    ]


def runs_to_find(machine, most_runs, seed):
    """None if it finds nothing."""
    definition, runs = Definition(machine), []

    class Plain(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.steps = []

        def teardown(self):
            outcome = play(definition, self.steps, patient=False)
            runs.append(None)
            if outcome.error and outcome.faults.keys() <= definition.allowed_faults:
                raise Found

    config = hypothesis.settings(
        machine.TestCase.settings,
        max_examples=most_runs,
        phases=[hypothesis.Phase.generate],
        derandomize=False,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    with session(machine):
        for number, strategy in enumerate(step_strategies(definition)):

            def take(self, step):
                self.steps.append(step)

            take.__name__ = f"take_{number}"
            setattr(Plain, take.__name__, rule(step=strategy)(take))
        try:
            run_state_machine_as_test(hypothesis.seed(seed)(Plain), settings=config)
        except Found:
            return len(runs) if len(runs) <= most_runs else None
    return None
