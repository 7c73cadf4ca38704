"""``Simulation``, the class that users write."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from hypothesis import settings

import holdback.stores  # noqa: F401  (registers their patches)
from holdback.core.steps import Step
from holdback.engine.machine import Definition, Machine
from holdback.engine.outcome import Outcome
from holdback.runner import api
from holdback.runner.as_test import MachineTest
from holdback.runner.factories import made_by, with_fixtures
from holdback.runner.world import World


class Simulation(Machine):
    """A ``RuleBasedStateMachine`` that also decides when each step of its nodes takes effect."""

    trusted: ClassVar[Sequence[str]] = (
        *("boto3", "botocore", "s3transfer", "h11", "dateutil", "moto", "werkzeug"),
        *("psycopg", "psycopg_pool", "sqlalchemy", "sqlite_utils", "loguru", "structlog"),
        *("aiobotocore", "psycopg2", "asyncpg", "pg8000", "redis", "fakeredis"),
    )
    world: World
    _world_class = World

    @classmethod
    def replay(cls, steps: Iterable[Step]) -> Outcome:
        """Runs the steps with every check, and raises what they raise."""
        __tracebackhide__ = True
        return api.replay(cls, steps)

    @classmethod
    def promises(cls) -> list[str]:
        """The names of the machine's invariants and eventual checks."""
        return Definition(cls).promises

    @classmethod
    def _run_as_test(cls, config: settings, factory: Callable[[], Any] | None = None) -> None:
        __tracebackhide__ = True
        definition = (
            with_fixtures(cls) if factory is None or factory is cls else made_by(cls, factory)
        )
        MachineTest(definition, config).run()
