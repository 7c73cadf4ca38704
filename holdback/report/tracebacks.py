"""Where an exception was raised, and its traceback without holdback's own frames."""

import traceback

from holdback.core import frames

_MOST_FRAMES, _MOST_ERRORS = 30, 5


def _sources(error: BaseException, only_program: bool) -> list[frames.Source]:
    return [
        frames.source_of(frame)._replace(line=line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frames.is_ours(frame.f_code.co_filename)
        and (frames.is_program(frame) or not only_program)
    ]


def raised_at(error: BaseException) -> frames.Source | None:
    """The innermost line of the program. The project's own comes before an installed library's."""
    while isinstance(error, BaseExceptionGroup) and error.exceptions[0].__traceback__:
        error = error.exceptions[0]
    sources = _sources(error, only_program=True)
    own = [source for source in sources if not frames.is_installed(source.file)]
    return next(reversed(own or sources), None)


def _lines(error: BaseException) -> list[str]:
    sources = _sources(error, only_program=False)
    program = _sources(error, only_program=True)
    # What comes before the program's first line is only how holdback got there.
    sources = sources[sources.index(program[0]) :] if program else sources
    entries = [f"{source} in {source.function}\n    {source.text}".rstrip() for source in sources]
    if (extra := len(entries) - _MOST_FRAMES) > 0:
        half = _MOST_FRAMES // 2
        entries[half:-half] = [f"… ({extra:,} more frames)"]
    return [*entries, "".join(traceback.format_exception_only(error)).partition("\n")[0]]


def text_of(error: BaseException) -> str:
    """The error first, and then those that led to it."""
    errors, parts = [("", error)], []
    for heading, each in errors:
        parts.append(heading + "\n".join(_lines(each)))
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        linked: list[tuple[str, BaseException]] = [("In that group:\n", m) for m in members]
        if each.__cause__ is not None:
            linked.append(("Caused by:\n", each.__cause__))
        elif each.__context__ is not None and not each.__suppress_context__:
            linked.append(("While handling:\n", each.__context__))
        errors += linked[: _MOST_ERRORS - len(errors)]
    return "\n\n".join(parts)
