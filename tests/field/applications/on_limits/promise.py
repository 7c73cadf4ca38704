"""No more hits are admitted than the limit."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from limits import parse, storage, strategies

from holdback import simulated


@pytest.mark.parametrize("strategy", sorted(strategies.STRATEGIES))
@settings(max_examples=500)
@simulated
def test_limit_holds(strategy):
    limiter = strategies.STRATEGIES[strategy](storage.MemoryStorage())
    with ThreadPoolExecutor(3) as pool:
        admitted = list(pool.map(lambda _: limiter.hit(parse("2/hour"), "k"), range(3)))
    assert sum(admitted) <= 2
