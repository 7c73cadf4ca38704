"""The strategies that a search's runs rotate among."""

from holdback.search.strategies.aimed_departures import AimedDepartures
from holdback.search.strategy import MakeStrategy

ROTATION: tuple[MakeStrategy, ...] = (AimedDepartures,)
