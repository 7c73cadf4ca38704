"""For ``--pdb``: a replay that stays at its failing step, with the world still there."""

import contextlib
from collections.abc import Iterator

from greenlet import getcurrent, greenlet

from holdback.core.steps import Step
from holdback.engine.executor import without_our_frames
from holdback.engine.machine import Definition
from holdback.engine.playback import play
from holdback.engine.run import Run
from holdback.engine.session import session


@contextlib.contextmanager
def paused_at_failure(definition: Definition, steps: list[Step]) -> Iterator[BaseException | None]:
    debugger = getcurrent()

    @contextlib.contextmanager
    def pause(run: Run) -> Iterator[None]:
        try:
            yield
        except BaseException as raised:
            error = run.scheduler.error or raised
            with run.scheduler.real_wait():
                debugger.switch(without_our_frames(error))
            raise

    def replay() -> None:
        with session(definition.machine):
            play(definition, steps, watch=pause)

    replaying = greenlet(replay)
    try:
        yield replaying.switch()
    finally:
        if replaying:
            replaying.switch()
