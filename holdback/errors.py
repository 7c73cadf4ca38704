"""What holdback raises, apart from the tested program's own exceptions."""


class HoldbackError(Exception):
    """Base class of every error that holdback raises."""


class UsageError(HoldbackError):
    """The machine or an example is written wrongly; the message shows the right form."""


class StaleExample(HoldbackError):
    """A step of a replay matched nothing, so the example no longer tests what it did."""


class Deadlock(HoldbackError):
    """Tasks wait for each other, or a call waits for something that cannot happen."""


class NeverFinishes(HoldbackError):
    """A call was still running when the time allowed at the end of a run had passed."""


class Spinning(NeverFinishes):
    """A task repeats the same operations for ever without sleeping."""


class Stuck(HoldbackError):
    """A task kept the real thread, in a blocking call or a loop, and never came back."""


class Escape(HoldbackError):
    """Simulated code reached for something that the scheduler does not control."""


class Nondeterminism(HoldbackError):
    """The same steps gave two different traces."""


class LimitExceeded(HoldbackError):
    """A run passed the machine's limit on steps or tasks."""
