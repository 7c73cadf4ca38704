"""Common mistakes get an error that shows the right form."""

import re

import pytest

from holdback import StaleExample, UsageError, call, search
from tests.helpers import COUNTER

RULE = "self.calls.append(self.node.call(increment))"


def edited(old, new):
    assert old in COUNTER
    scope = {"__name__": "counter"}
    source = "from hypothesis import example\nimport sqlite3\n" + COUNTER.replace(old, new)
    exec(compile(source, "counter.py", "exec"), scope)
    return scope["Counter"]


@pytest.mark.parametrize(
    ("old", "new", "remedy"),
    [
        ("super().__init__()", "pass", "super().__init__()"),
        (RULE, "increment(boto3.client('s3'))", "self.node.call(lambda app: ...)"),
        (RULE, "sqlite3.connect(self.node.disk / 'db').execute('CREATE TABLE t (n)')", "prepare"),
        (RULE, "self.node.call(5)", "lambda app:"),
        ("faults = ()", "faults = ('lost_replies',)", "Did you mean 'lost_reply'?"),
        ("faults = ()", "faults = ('crash')", 'faults = ("crash",)'),
        ("    @rule()", "    @example([])\n    @rule()", "Put it on the class"),
        ("    @rule()", "    @rule()\n    @example([])", "Put it on the class"),
        ("assert int(", "return int(", "A check must assert"),
        ("def nothing", "async def nothing", "Make it a plain def"),
    ],
)
def test_a_mistake_in_the_machine(old, new, remedy):
    with pytest.raises(UsageError, match=re.escape(remedy)):
        search(edited(old, new), seed=0)


@pytest.mark.parametrize(
    ("step", "remedy"),
    [(call("incr"), "Did you mean 'increment'?"), (call("increment", by=1), 'call("increment").')],
)
def test_a_renamed_rule_or_argument(step, remedy):
    with pytest.raises(StaleExample, match=re.escape(remedy)):
        edited("", "").replay([step])
