"""Released packages, unmodified, and the verdict that each machine must reach on them."""

import importlib
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parents[2] / ".field"
OLD = sys.version_info < (3, 12)


class Case(NamedTuple):
    release: str
    machine: str
    # The promise that breaks or the exception that is raised; None if it must pass.
    verdict: str | None
    # The machine's own `steps` are replayed, in place of a search.
    is_replayed: bool = False
    # Other releases that it needs. With none, it is installed without its dependencies.
    needs: str = ""
    runs: int = 300
    seeds: int = 3

    def __str__(self):
        return f"{self.release.replace('==', ' ')}: {self.machine}"

    @property
    def folder(self):
        return FOLDER / sys.implementation.cache_tag / self.release / "site-packages"

    @property
    def module(self):
        return f"tests.field.{self.release.partition('==')[0].replace('-', '_')}_machine"

    def install(self):
        if not self.folder.exists():
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
            others = self.needs.split() or ["--no-deps"]
            subprocess.run([*pip, "--target", self.folder, self.release, *others], check=True)

    def load(self):
        """For a process of its own, since it settles which release gets imported."""
        sys.path.insert(0, str(self.folder))
        return getattr(importlib.import_module(self.module), self.machine)


def service(release, needs, *machines):
    """An ordinary program, on two nodes with crashes. Each machine comes with its verdict."""
    return [Case(release, *each, needs=needs, runs=200, seeds=1) for each in machines]


CASES = [
    *service("django==5.2.20", "sqlparse", ("Shop", None), ("Oversells", "nothing_is_oversold")),
    *service("fastapi==0.170.9", "httpx", ("Bank", None), ("Overdraws", "nothing_is_overdrawn")),
    *service(
        "flask-sqlalchemy==3.1.1", "flask", ("Votes", None), ("LosesVotes", "no_vote_is_lost")
    ),
    *service("celery==5.7.0", "kombu", ("Eager", None)),
    Case("celery==5.7.0", "Workers", None, needs="kombu", runs=20, seeds=1),
    Case("celery==5.7.0", "EagerInThreads", "RuntimeError", needs="kombu"),
    Case("s3-locks==0.1.0", "CreatesOnce", "each_value_is_created_once"),
    Case("s3-locks==0.1.0", "OneClient", None),
    Case("s3-locks==0.1.0", "LostReplies", "someone_holds_a_taken_lock"),
    Case("s3-locks==0.1.0", "LockHasHolder", None),
    Case("persist-queue==0.2.3", "HandsOutOnce", "no_item_is_handed_out_twice"),
    Case("persist-queue==0.3.1", "HandsOutOnce", None),
    Case("persist-queue==1.1.0", "WakesItsGetter", "no_getter_waits_beside_an_item"),
    Case("cloudpathlib==0.26.0", "Readers", "OverwriteNewerLocalError"),
    Case("cloudpathlib==0.26.0", "OneReader", None),
    Case("procrastinate==3.8.1", "Stops", "the_worker_stops"),
    Case("procrastinate==3.9.0", "Stops", None),
    Case("procrastinate==3.9.0", "StopsAsAJobArrives", "the_worker_stops" if OLD else None, True),
    Case("pals==0.4.0", "Excludes", None),
    Case("pysyncobj==0.3.17", "Replicates", None, runs=20, seeds=1),
]
