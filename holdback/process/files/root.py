"""The one folder that holds all that a search writes, so that paths are the same in each run."""

import os
import shutil
import subprocess
import tempfile
from typing import Any

# The folder, beside those of the world, for what a run changes outside them.
COPY = "(outside)"
_MEMORY = "/dev/shm"
# Removes the folder when it is told to, or when this process ends in any way and the pipe closes.
_GUARDIAN = 'read -r _; rm -rf "$1" || { chmod -R u+rwx "$1"; rm -rf "$1"; }'


class Root:
    path = ""
    # The path and a slash. No path begins with the value that it has while there is no folder.
    prefix = "\0"
    guardian: "subprocess.Popen[bytes] | None" = None


def scratch_parent() -> str | None:
    """Memory, where there is room: a database's syncs would otherwise be most of a run."""
    roomy = os.access(_MEMORY, os.W_OK) and shutil.disk_usage(_MEMORY).free > 1 << 30
    return _MEMORY if roomy else None


def make_root() -> None:
    Root.path = os.path.realpath(tempfile.mkdtemp(prefix="holdback-", dir=scratch_parent()))
    Root.prefix = Root.path + "/"
    Root.guardian = subprocess.Popen(
        ["/bin/sh", "-c", _GUARDIAN, "holdback", Root.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={"PATH": os.defpath},
        start_new_session=True,
    )


def remove_root() -> None:
    guardian, Root.guardian, Root.path, Root.prefix = Root.guardian, None, "", "\0"
    if guardian is not None:
        guardian.communicate(b"\n")


def world_path(path: Any) -> str | None:
    """The path from the world's root, or None for one outside it."""
    try:
        text = os.fsdecode(path)
    except TypeError:
        return None
    is_inside = text.startswith(Root.prefix) and not text.startswith(COPY, len(Root.prefix))
    return text[len(Root.prefix) :] if is_inside else None
