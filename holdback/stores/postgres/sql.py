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
_SERVER_WIDE = re.compile(
    r"(?:^|;)\s*((?:CREATE|ALTER|DROP)\s+"
    r"(?:DATABASE|ROLE|USER(?!\s+MAPPING)|GROUP|TABLESPACE|SYSTEM|SUBSCRIPTION))\b",
    re.IGNORECASE,
)
_SET = re.compile(rf"holdback\.({_NAMES})\s*(?:=|TO)\s*'?([\d.]+\s*[a-z]*)", re.IGNORECASE)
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
def server_wide_command(sql: str) -> str | None:
    """The command, if there is one, that would reach beyond the run's own database."""
    match = _SERVER_WIDE.search(_TOKEN.sub(" ", sql))
    return match[1].upper() if match else None


def seconds(setting: str) -> float:
    match = re.fullmatch(r"\s*([\d.]+)\s*([a-z]*)\s*", setting)
    return float(match[1]) * _UNITS.get(match[2], 0) if match else 0


def timeouts_set_by(sql: str) -> dict[str, float]:
    """For a script that sets a timeout and then waits, before the server can be asked."""
    return {name.lower(): seconds(value) for name, value in _SET.findall(sql)}


_OBJECT = re.compile(r"\b(?:FROM|INTO|UPDATE|TABLE|ON)\s+(?:ONLY\s+)?([\w.\"]+)", re.IGNORECASE)
_CHANGES = re.compile(r"\bFOR\s+(NO KEY|UPDATE|SHARE)|\b(INSERT|UPDATE|DELETE)\b|_(un)?lock", re.I)


@functools.lru_cache(maxsize=1024)
def describe(sql: str) -> tuple[str, str, bool]:
    """The statement on one line, roughly what it is about, and whether it may change or lock."""
    text = " ".join(sql.split()).rstrip("; ")
    table = _OBJECT.search(text)
    subject = "advisory locks" if "advisory" in text.lower() else table[1].lower() if table else ""
    reads = text.upper().startswith(("SELECT", "SHOW", "WITH", "SET")) and not _CHANGES.search(text)
    return text or "(empty)", subject, not reads
