"""What is outside the nodes. Importing this registers each store's patches."""

import importlib.util

from holdback.adapter import Patch, leave_shared, register
from holdback.stores import refused
from holdback.stores.sqlite import client, misuse  # noqa: F401

POSTGRES_EXTRA = ("pglast", "psycopg")
# A client's state is the store's business, and moto's is the server's.
leave_shared("boto3", "botocore", "s3transfer", "moto", "aiobotocore", "fakeredis", "lupa")


# These cost an import of their library, so they wait until the program has made it.
@register("botocore.session")
def _s3() -> list[Patch]:
    from holdback.stores.aws.client import patches

    return patches()


@register("aiobotocore.session")
def _aio() -> list[Patch]:
    from holdback.stores.aws.aio import patches

    return patches()


@register("psycopg2")
def _psycopg2() -> list[Patch]:
    if not all(map(importlib.util.find_spec, POSTGRES_EXTRA)):
        return refused.without_the_extra()
    importlib.import_module("psycopg")  # by itself and first, because that applies its patches
    from holdback.stores.postgres.psycopg2 import patches

    return patches()


@register("psycopg")
def _postgres() -> list[Patch]:
    from holdback.stores.postgres.client import patches

    return patches()
