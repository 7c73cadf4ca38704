"""A kill just after the journal is created leaves it empty, and the next start fails."""

import builtins
import os
import signal

import pytest
from pysyncobj.journal import FileJournal


def open_and_die(path, mode, real=open):
    real(path, mode)
    os.kill(os.getpid(), signal.SIGKILL)


if os.fork() == 0:
    builtins.open = open_and_die
    FileJournal("journal")
assert os.WTERMSIG(os.wait()[1]) == signal.SIGKILL
with pytest.raises(ValueError, match="empty"):
    FileJournal("journal")
