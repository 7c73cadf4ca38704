"""The programs of the released manual. test_released.py runs this beside that manual."""

import re
from pathlib import Path

import boto3
import pytest
from hypothesis import example
from hypothesis.stateful import rule

import holdback
from holdback import Simulation, call, eventually, has_postgres, lose_reply, search
from machines import catalogue
from machines.alarms import Alarms

HERE = Path(__file__).parent


def program(page):
    [source] = re.findall(r"(?s)```python\n(.*?)```", (HERE / page).read_text(encoding="utf-8"))
    return source


def run(source, **names):
    scope = {"__name__": __name__, **names}
    exec(compile(source, str(HERE / "program.py"), "exec"), scope)
    return scope


def test_the_suite_is_the_released_one():
    assert Path(catalogue.__file__).is_relative_to(HERE)


def test_the_readmes_counter_loses_a_visit():
    failure = search(run(program("README.md"))["Counter"], seed=0).failure
    assert failure.promise == "no_visit_is_lost"
    assert len(failure.steps) == 4


def test_the_adapter():
    redis = run(program("docs/adapters.md"))["redis"]

    class Counter(Simulation):
        def __init__(self):
            super().__init__()
            self.node = self.world.node("n1", lambda node: redis.Redis("127.0.0.1", port=1))
            Counter.calls = []

        @rule()
        def increment(self):
            def increment(client):
                before = int(client.get("n") or 0)
                client.set("n", before + 1)
                assert int(client.get("n")) > before
                return before

            Counter.calls.append(self.node.call(increment))

    Counter.replay([lose_reply("n1: SET n"), call("increment"), call("increment")])
    assert isinstance(Counter.calls[0].error, redis.TimeoutError)
    assert Counter.calls[1].result == 1
    assert '"Redis"' in search(Counter, seed=0).failure.save_page().read_text(encoding="utf-8")


def test_the_guides_eventual_check():
    class Jobs(Simulation):
        every_job_has_run = run(program("docs/guide.md"), eventually=eventually)[
            "every_job_has_run"
        ]

        def __init__(self):
            super().__init__()
            self.bucket = self.world.bucket("jobs")

        @rule()
        def submit(self):
            self.world.prepare(lambda: boto3.client("s3").put_object(Bucket="jobs", Key="queue/1"))

    Jobs.replay([])
    with pytest.raises(AssertionError, match="Broken promise: every_job_has_run"):
        Jobs.replay([call("submit")])


@pytest.mark.skipif(not has_postgres(), reason="needs PostgreSQL: apt-get install postgresql")
def test_the_postgres_lines():
    import psycopg

    set_up, check = program("docs/postgres.md").split("...\n")

    class Jobs(Simulation):
        def __init__(self):
            super().__init__()
            run(set_up, self=self, Worker=lambda dsn: psycopg.connect(dsn, autocommit=True))

        @rule()
        def take(self):
            self.node.call(lambda db: db.execute("INSERT INTO jobs (taken) VALUES (true)"))

        @rule()
        def check(self):
            run(check, self=self)

    Jobs.replay([call("take"), call("check")])
    with pytest.raises(AssertionError):
        Jobs.replay([call("check")])


def test_the_example_of_the_steps_page():
    def run_on(design):
        names = vars(holdback) | {"example": example, "Simulation": design}
        run(program("docs/steps.md"), **names)["Alarms"].TestCase().runTest()

    run_on(Alarms)
    with pytest.raises(AssertionError):
        run_on(catalogue.Reuse)


def test_the_conftest_for_a_shared_database_loads(monkeypatch):
    monkeypatch.delenv("FINDINGS_URL", raising=False)
    assert "RedisExampleDatabase" in run(program("docs/pytest.md"))
