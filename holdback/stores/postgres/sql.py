"""The few changes to the program's SQL that put the server on simulated time."""

import functools
import re

TIMEOUTS = ("lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout")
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
    r'\b(?:(?:now|age)"?\s*\(|(?:current_|local|clock_|statement_|transaction_)(?:time|date))',
    re.IGNORECASE,
)
_UNITS = {"us": 1e-6, "": 1e-3, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}


def _rewrite(match: re.Match[str]) -> str:
    if match["setting"] is not None:
        # The server keeps the value, with its rules for transactions, but does not act on it.
        return f"{match['setting']}holdback.{match[0][len(match['setting']) :]}"
    if match["code"]:
        return f"{match['code']}{match['tag']}{_TOKEN.sub(_rewrite, match['body'])}{match['tag']}"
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
