"""The few changes to the program's SQL that put the server on simulated time."""

import functools
import re

TIMEOUTS: tuple[str, ...] = (
    "lock_timeout",
    "statement_timeout",
    "idle_in_transaction_session_timeout",
    "idle_session_timeout",
)
_NAMES = "|".join(TIMEOUTS)
_TOKEN = re.compile(
    rf"""
    (?P<setting> (?:^|;) (?:\s|--[^\n]*\n|/\*.*?\*/)* (?:SET(?:\s+LOCAL|\s+SESSION)?|RESET|SHOW) \s+
               | \b (?:set_config|current_setting) \s* \( \s* ' ) (?P<name> {_NAMES} ) \b '?
    | (?P<code> \b (?:AS|DO) \s* )? (?P<tag> \$ (?:[A-Za-z_]\w*)? \$ ) (?P<body> .*? ) (?P=tag)
    | \b E ' (?:[^'\\]|\\.|'')* ' | ' [^']* ' | " [^"]* " | --[^\n]* | /\* .*? \*/
    | (?: \b AS \s+ | \. ) (?: current_\w+ | local\w+ )
    | \b (?P<keyword> current_(?:timestamp|time|date) | local(?:timestamp|time) ) \b
      (?P<call> \s* \( )?
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_SET = re.compile(rf"holdback\.({_NAMES})\s*(?:=|TO)\s*'?([\d.]+\s*[a-z]*)", re.IGNORECASE)
_READS_CLOCK = re.compile(
    r'\b(?:(?:now|age|timeofday|pg_sleep_until)"?\s*\(|(?:current_|local|clock_|statement_|transaction_)(?:time|date))',
    re.IGNORECASE,
)
_UNITS = {"us": 1e-6, "": 1e-3, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}
_VALUE = re.compile(r"\s*(?:=|TO\b|,)\s*(?:'([^']*)'|(-?[\w.]+)(?!\s*[(|]))", re.IGNORECASE)
# A simulated lock timeout reaches the server as a cancellation, which these must then catch.
_HANDLER = re.compile(
    r"\bWHEN\s+((?:\w+\s+OR\s+)*(?:lock_not_available|others|SQLSTATE\s+'55P03')(?:\s+OR\s+\w+)*)"
    r"\s+THEN\b",
    re.IGNORECASE,
)
_CATCHES_OURS = (
    r"WHEN \1 OR query_canceled THEN IF SQLSTATE = '57014' THEN "
    r"IF pg_sequence_last_value('holdback.lock_timeout') = 1 THEN RAISE LOG 'holdback caught'; "
    r"ELSE RAISE; END IF; END IF;"
)


def is_a_time(value: str | None) -> bool:
    match = re.fullmatch(r"\s*(?:(?i:default)|\d+\.?\d*\s*([a-z]*))\s*", value or "")
    return match is not None and (match[1] or "") in _UNITS


def _rewrite(match: re.Match[str]) -> str:
    if match["setting"] is not None:
        if (value := _VALUE.match(match.string, match.end())) and not is_a_time(
            value[1] or value[2]
        ):
            return match[0]  # for the server to reject
        # The server keeps the value, with its rules for transactions, but does not act on it.
        return f"{match['setting']}holdback.{match[0][len(match['setting']) :]}"
    if match["code"]:
        body = _HANDLER.sub(_CATCHES_OURS, _TOKEN.sub(_rewrite, match["body"]))
        return f"{match['code']}{match['tag']}{body}{match['tag']}"
    if match["keyword"]:
        return f'pg_catalog."{match["keyword"].lower()}"{match["call"] or "()"}'
    return match[0]


@functools.lru_cache(maxsize=1024)
def simulated(sql: str) -> str:
    return _TOKEN.sub(_rewrite, sql)


@functools.lru_cache(maxsize=1024)
def reads_clock(sql: str) -> bool:
    return bool(_READS_CLOCK.search(sql))


def seconds(setting: str) -> float:
    match = re.fullmatch(r"\s*([\d.]+)\s*([a-z]*)\s*", setting)
    return float(match[1]) * _UNITS.get(match[2], 0) if match else 0


def timeouts_set_by(sql: str) -> dict[str, float]:
    """For a script that sets a timeout and then waits, before the server can be asked."""
    return {name.lower(): seconds(value) for name, value in _SET.findall(sql)}
