"""A node's files: operations on them are points, and nothing from before the run is changed."""

from holdback.process.files import (  # noqa: F401
    descriptor_calls,
    listing,
    locks,
    maps,
    objects,
    path_calls,
    working_folder,
)
from holdback.process.files.disks import Disks
from holdback.process.files.native import (
    is_copied,
    is_real,
    may_change,
    native_path,
    note_written,
    store_folder,
)
from holdback.process.files.root import remove_root, scratch_parent, world_path

__all__ = [
    "Disks",
    "is_copied",
    "is_real",
    "may_change",
    "native_path",
    "note_written",
    "remove_root",
    "scratch_parent",
    "store_folder",
    "world_path",
]
