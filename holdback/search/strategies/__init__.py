"""The strategies that a search's runs rotate among."""

import itertools
from collections.abc import Iterator
from random import Random

from holdback.engine.machine import Definition
from holdback.search.strategies.aimed_departures import AimedDepartures
from holdback.search.strategies.onward import Onward
from holdback.search.strategies.opening import Opening
from holdback.search.strategies.overtaking import Overtaking
from holdback.search.strategies.priorities import Priorities
from holdback.search.strategies.resources import Resources
from holdback.search.strategies.rounds import InRounds
from holdback.search.strategies.time_slices import TimeSlices
from holdback.search.strategies.uniform_walk import UniformWalk
from holdback.search.strategy import Rotation, Strategy


def rotation(definition: Definition, random: Random) -> Rotation:
    resources, aimed = Resources(), AimedDepartures(definition, random)
    orders = (UniformWalk, Priorities, UniformWalk, Priorities, TimeSlices)
    walks = [InRounds(order, random, resources) for order in orders]
    onward, overtaking = Onward(random, aimed, walks), Overtaking(random, resources)

    def turns() -> Iterator[Strategy]:
        walk = itertools.cycle(walks).__next__
        while True:
            if resources.is_all_in_memory:
                yield from (walk(), walk(), aimed, walk())
                yield from (walk(), overtaking, walk(), walk(), onward)
            else:
                yield from (aimed, Opening(walk(), aimed), aimed)
                yield from (Opening(overtaking, aimed), onward)

    return Rotation(turns(), [resources, aimed, onward])
