"""A failure outlives its run, and must not take the program's finalisers out of the simulation."""

import traceback
from collections.abc import Iterator

from holdback.core import frames
from holdback.private import cpython


def secure(error: BaseException | None, is_shown: bool) -> None:
    """The variables of a failure that is shown stay for the reader, and are never finalised."""
    for each in _chain(error, set()):
        if not is_shown:
            traceback.clear_frames(each.__traceback__)
            continue
        stack = (frame for frame, _ in traceback.walk_tb(each.__traceback__))
        kept = [frames.variables(f) for f in stack if not frames.is_ours(f.f_code.co_filename)]
        cpython.keep_for_ever((kept, each.args, dict(vars(each))))


def _chain(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for other in (error.__cause__, error.__context__, *members):
            yield from _chain(other, seen)
