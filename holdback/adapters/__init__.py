"""What puts each library under the scheduler. Importing a module registers its patches."""

from holdback.adapter import Patch, register
from holdback.adapters import (  # noqa: F401
    clock,
    entropy,
    event_loop,
    files,
    guards,
    imports,
    locks,
    pools,
    sqlite,
    thread_locals,
    threads,
)


# These cost an import of their library, so they wait until the program has made it.
@register("botocore.session")
def _s3() -> list[Patch]:
    from holdback.adapters.s3.client import patches

    return patches()


@register("psycopg")
def _postgres() -> list[Patch]:
    from holdback.adapters.postgres.client import patches

    return patches()
