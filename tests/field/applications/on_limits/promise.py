"""No more hits are admitted than the limit."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from limits import parse, storage, strategies

from holdback import simulated


@pytest.mark.parametrize("strategy", sorted(strategies.STRATEGIES))
@pytest.mark.parametrize("store", ["redis", "memory"])
@simulated
def test_limit_holds(world, store, strategy):
    url = world.redis().url if store == "redis" else "memory://"
    limiter = strategies.STRATEGIES[strategy](storage.storage_from_string(url))
    with ThreadPoolExecutor(3) as pool:
        admitted = list(pool.map(lambda _: limiter.hit(parse("2/hour"), "k"), range(3)))
    assert sum(admitted) <= 2
