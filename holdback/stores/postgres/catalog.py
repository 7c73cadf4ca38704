"""What the schema adds to a statement: views, triggers, keys and the like use more than it names.

Relations and functions go by their bare names, so those of one name in two schemas count as one.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from holdback.stores.postgres.builtin_functions import SELF_CONTAINED
from holdback.stores.postgres.statements import (
    ADVISORY_LOCKS,
    NOTIFICATIONS,
    Analysis,
    is_system_relation,
)

# A verb and a name, as in catalog.sql.
_Use = tuple[str, str]
_ANYTHING = ("anything", "")
_ALWAYS = ("always", "")
_QUERY = (Path(__file__).parent / "catalog.sql").read_text()


class Catalog:
    """The schema as it was committed when this was made. Making it waits for no table's lock."""

    def __init__(self, run: Callable[[str], list[list[str | None]]]) -> None:
        self._relations = {ADVISORY_LOCKS, NOTIFICATIONS}
        self._implied: defaultdict[_Use, set[_Use]] = defaultdict(set)
        for row in run(_QUERY):
            verb, name, implied_verb, implied_name = (cell or "" for cell in row)
            if verb == "exists":
                self._relations.add(name)
            elif implied_verb != "built-in":
                self._implied[verb, name].add((implied_verb, implied_name))
            elif implied_name not in SELF_CONTAINED:
                self._implied[verb, name].add(_ANYTHING)
        self.widen = functools.lru_cache(maxsize=4096)(self._widen)

    def _widen(self, analysis: Analysis) -> Analysis:
        pending = [("read", name) for name in analysis.reads]
        pending += [("write", name) for name in analysis.writes]
        pending += [("call", name) for name in analysis.functions]
        pending.append(_ALWAYS)
        uses: set[_Use] = set()
        while pending:
            if (use := pending.pop()) not in uses:
                uses.add(use)
                pending += self._implied.get(use, ())
                if use[0] == "write":
                    pending.append(("read", use[1]))
        reads = frozenset(name for verb, name in uses if verb == "read")
        writes = frozenset(name for verb, name in uses if verb == "write")
        unknown = (
            analysis.unknown
            or _ANYTHING in uses
            or not reads <= self._relations
            or any(map(is_system_relation, reads))
        )
        return dataclasses.replace(analysis, reads=reads - writes, writes=writes, unknown=unknown)
