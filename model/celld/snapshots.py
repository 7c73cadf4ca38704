"""Cells' databases in the bucket, under ``data/<cell>/<epoch>/<position>-<writer>``.

No key is ever written with two contents, so a PUT that lands late changes nothing.
"""

from model.celld.bucket import Bucket
from model.celld.cell import Cell


class Snapshots:
    def __init__(self, bucket: Bucket) -> None:
        self.bucket = bucket

    def key(self, cell: Cell) -> str:
        claim = cell.claim
        return f"data/{cell.name}/{claim.epoch:04}/{cell.position:04}-{claim.token}"

    def upload(self, cell: Cell) -> None:
        self.bucket.put(self.key(cell), cell.image())

    def newest(self, cell: str) -> bytes | None:
        keys = [key for page in self.bucket.pages(f"data/{cell}/") for key in page]
        found = self.bucket.get(max(keys, key=_age)) if keys else None
        return found[0] if found else None


def _age(key: str) -> tuple[int, int]:
    *_, epoch, name = key.split("/")
    return int(epoch), int(name.partition("-")[0])
