"""What is outside the nodes. Importing this registers each store's patches."""

from holdback.adapter import Patch, leave_shared, register
from holdback.stores import refused  # noqa: F401
from holdback.stores.sqlite import client, misuse  # noqa: F401

# A client's state is the store's business, and moto's is the server's.
leave_shared("boto3", "botocore", "s3transfer", "moto")


# These cost an import of their library, so they wait until the program has made it.
@register("botocore.session")
def _s3() -> list[Patch]:
    from holdback.stores.aws.client import patches

    return patches()


@register("psycopg")
def _postgres() -> list[Patch]:
    from holdback.stores.postgres.client import patches

    return patches()
