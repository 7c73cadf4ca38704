"""Everything together: alarms, writes and takeovers on two nodes, with every fault."""

from machines.alarms import Alarms
from machines.ownership import Ownership


class Celld(Ownership, Alarms):
    pass
