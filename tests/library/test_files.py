"""Files: their points, their locks, the copy that takes a run's writes, and what is left after."""

import contextlib
import fcntl
import logging
import mmap
import os
import shelve
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
from hypothesis.stateful import invariant

from holdback import Escape, advance, call, crash, hold, release, restart, search
from tests.helpers import ROOT, environment, machine, results, simulate, write


@pytest.fixture
def real(tmp_path):
    """A folder from before the run, which must be the same after it."""
    (folder := tmp_path / "my données").mkdir()
    (folder / "count").write_text("0")
    yield folder
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"count": "0"}


def steps_of(function):
    seen = []

    def run(node):
        trace = M.last.world.scheduler.trace
        start = len(trace)
        function(node)
        seen.extend(event.what for event in trace[start:])

    (M := machine(run=run)).replay([call("run")])
    return seen


def test_each_operation_that_reaches_the_kernel_is_a_step():
    def run(node):
        with open(node.disk / "f", "w+") as file:
            file.write("a"), file.write("b"), file.flush(), os.fsync(file), file.flush()
            fcntl.lockf(file, fcntl.LOCK_EX), fcntl.flock(file, fcntl.LOCK_UN)
            os.fstat(file.fileno()), os.pread(file.fileno(), 1, 0), file.truncate(1)
            mmap.mmap(file.fileno(), 1)[0] = 1
        os.rename(node.disk / "f", node.disk / "g")

    assert steps_of(run) == [
        *("open n1/f", "after open n1/f", "write n1/f", "sync n1/f", "lock file", "unlock file"),
        *("fstat n1/f", "read n1/f", "truncate n1/f", "write n1/f", "close n1/f", "rename n1/g"),
    ]


def test_names_outside_the_world_have_no_random_part_and_code_is_read_unseen(real):
    def run(_):
        Path(__file__).read_text(), Path(os.devnull).write_text("x"), print("x", flush=True)
        os.path.realpath(real), os.stat(early.name), os.close(tempfile.mkstemp(".csv", dir=real)[0])

    with tempfile.NamedTemporaryFile(prefix="tmp", suffix=".db") as early:
        made = [f"{verb} .../tmp#.csv" for verb in ("open", "after open", "close")]
        assert steps_of(run) == ["stat .../tmp#.db", *made]


def test_a_long_data_file_is_read_in_one_step(tmp_path):
    (tmp_path / "data").write_text("line\n" * 20_000)

    def run(_):
        with open(tmp_path / "data") as file:
            assert sum(1 for _ in file) == 20_000

    assert steps_of(run) == ["open .../data", "read .../data", "close .../data"]


@pytest.mark.parametrize("lock", [None, fcntl.flock, fcntl.lockf])
@pytest.mark.parametrize("inherits", [False, True])
def test_an_increment_on_two_nodes_needs_a_lock(real, lock, inherits):
    def increment(_):
        file = early if inherits else open(real / "count", "r+")
        if lock:
            lock(file, fcntl.LOCK_EX)
        file.seek(0)
        count = int(file.read())
        file.seek(0)
        file.write(f"{count + 1}")
        file.flush()
        lock(file, fcntl.LOCK_UN) if lock else None
        inherits or file.close()

    class M(machine(nodes="ab", run=increment)):
        @invariant()
        def nothing_is_lost(self):
            assert int((real / "count").read_text()) >= sum(each.returned for each in M.calls)

    with open(real / "count", "r+") as early:
        steps = [
            hold("a: write .../count"),
            call("run"),
            call("run_2"),
            release("a: write .../count"),
        ]
        if lock:
            M.replay(steps)
        else:
            with pytest.raises(AssertionError):
                M.replay(steps)
        assert (early.tell(), early.write_through) == (0, False)


def test_the_search_finds_a_crash_between_two_writes():
    def boot(node):
        assert not (node.disk / "log").exists() or len((node.disk / "log").read_bytes()) % 2 == 0
        return node

    def append(node):
        with open(node.disk / "log", "ab", buffering=0) as log:
            log.write(b"k"), log.write(b"v")

    failure = search(machine(boot=boot, append=append), runs=100, seed=0).failure
    assert isinstance(failure.error, AssertionError)


def test_a_posix_lock_is_the_processs_and_goes_with_any_close_or_a_crash():
    def take(_):
        files.append(open(M.last.world.disk / "lock", "a"))
        fcntl.lockf(files[-1], fcntl.LOCK_EX)
        return round(time.time()) % 100

    files = []
    M = machine(nodes="ab", take=take, touch=lambda _: open(M.last.world.disk / "lock").close())
    steps = [call("take"), call("take"), call("take_2"), advance(2), call("touch"), call("take")]
    assert results(M, [*steps, advance(3), crash("b")]) == [0, 0, 2, None, 5]


def test_posix_locks_that_wait_for_each_other_raise():
    def take(node):
        with open(M.last.world.disk / "lock", "a") as file:
            for place in (0, 1) if node.name == "a" else (1, 0):
                fcntl.lockf(file, fcntl.LOCK_EX, 1, place)
                time.sleep(1)

    M = machine(nodes="ab", take=take, raises=OSError)
    first, second = results(M, [call("take"), call("take_2")])
    assert first is None
    assert "deadlock" in str(second)


def test_two_threads_share_a_file_while_one_is_held_inside_it():
    def run(node):
        with open(node.disk / "f", "w", buffering=1) as file:
            threads = [threading.Thread(target=file.write, args=[f"{n}\n"]) for n in "ab"]
            [each.start() for each in threads], [each.join() for each in threads]
        return (node.disk / "f").read_text()

    assert simulate(run, hold("n1: write n1/f")) == "a\nb\n"


def test_a_log_opened_at_import_is_written_in_the_copy(tmp_path):
    handler = logging.FileHandler(path := tmp_path / "app.log")
    handler.stream.write("import\n")

    def log(node):
        handler.emit(logging.makeLogRecord({"msg": node.name}))
        handler.stream.write("lost in the crash")
        return path.read_text()

    M = machine(nodes="ab", log=log, rotate=lambda _: path.rename(tmp_path / "old").read_text())
    steps = [call("log"), restart("a"), call("log_2"), call("rotate")]
    for _ in range(2):
        assert results(M, steps) == ["import\na\n", *["import\na\nb\n"] * 2]
    handler.stream.write("after\n")
    handler.close()
    assert (os.listdir(tmp_path), path.read_text()) == (["app.log"], "import\nafter\n")


@pytest.mark.parametrize("change", [lambda path: os.rename(path, f"{path}2"), os.remove])
def test_an_inherited_descriptor_follows_its_file(real, change):
    def run(_):
        change(real / "count")
        os.write(number, b"12")
        return os.pread(number, 9, 0), [path.read_text() for path in real.iterdir()]

    number = os.open(real / "count", os.O_RDWR)
    assert simulate(run) == (b"12", [] if change is os.remove else ["12"])
    os.close(number)


def test_libraries_work_on_the_copy_and_a_new_run_starts_afresh(real):
    def run(node):
        with shelve.open(str(real / "shelf")) as shelf:
            shelf["runs"] = shelf.get("runs", 0) + 1
        with tempfile.TemporaryDirectory(dir=real) as folder, tempfile.TemporaryFile(dir=real):
            shutil.copy(real / "count", folder)
        shutil.copytree(real, node.disk / "backup")
        shutil.rmtree(real)
        assert not real.exists()
        shutil.move(node.disk / "backup", real)
        with shelve.open(str(real / "shelf")) as shelf:
            return shelf["runs"]

    assert [simulate(run), simulate(run)] == [1, 1]


@pytest.mark.parametrize("tidies", [False, True])
def test_the_machines_own_temporary_folder_is_real_and_is_removed(tmp_path, tidies):
    def run(_):
        folder = Path(M.last.folder.name)
        (folder / "changed").write_text("x"), (folder / "gone").unlink(), (folder / "new").touch()

    class M(machine(run=run)):
        def __init__(self):
            super().__init__()
            self.folder = tempfile.TemporaryDirectory(dir=tmp_path)
            for name in ("changed", "gone", "kept"):
                Path(self.folder.name, name).touch()

        def teardown(self):
            assert sorted(os.listdir(self.folder.name)) == ["changed", "kept", "new"]
            self.folder.cleanup() if tidies else None
            type(self).__base__.last = None

    M.replay([call("run")])
    assert os.listdir(tmp_path) == []


def test_an_import_is_no_step_and_changes_nothing_that_was_there(real, tmp_path, monkeypatch):
    write(tmp_path / "late_module.py", f"open({str(real / 'count')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    assert steps_of(lambda _: __import__("late_module")) == []
    assert Path(sys.modules.pop("late_module").__cached__).stat().st_size > 0


def test_what_cannot_be_copied_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "mapped").write_text("0")
    with open(tmp_path / "mapped", "r+") as file, mmap.mmap(file.fileno(), 0) as mapped:
        number = file.fileno()
        for attempt in (
            lambda _: open(tmp_path / "pipe", "r+b", 0),
            lambda _: os.mkfifo(tmp_path / "other"),
            lambda _: mapped.write(b"1"),
            lambda _: mmap.mmap(number, 0).write(b"1"),
        ):
            with pytest.raises(Escape):
                simulate(attempt)
        assert file.read() == "0"


def test_the_working_folder_and_the_umask_are_each_lifes_own(real):
    def look(_):
        os.umask(mask := os.umask(0))
        return os.getcwd(), mask

    def move(_):
        os.mkdir("new"), os.chdir("new"), os.umask(0o077)

    class M(machine(nodes="ab", look=look, move=move)):
        def __init__(self):
            super().__init__()
            os.chdir(real), os.umask(0o027)

    before, start = look(None), (str(real), 0o027)
    steps = [call("move"), call("look"), call("look_2"), restart("a"), call("look")]
    assert results(M, steps)[1:] == [(str(real / "new"), 0o077), start, start]
    assert look(None) == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_folder_outlives_a_killed_search(number):
    program = """if True:
        from hypothesis.stateful import rule
        from holdback import Simulation, search
        class M(Simulation):
            @rule()
            def wait(self):
                open(1, "w", closefd=False).write(f"{self.world.disk.parent}\\n"), input()
        search(M)"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=ROOT, env=environment(), **pipes
    ) as it:
        folder = it.stdout.readline().strip()
        assert os.path.isdir(folder)
        it.send_signal(number)
    deadline = time.monotonic() + 30
    while os.path.exists(folder):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_an_operation_that_fails_says_so_in_its_step():
    def work(node):
        with contextlib.suppress(OSError):
            open(node.disk / "missing")
        (node.disk / "new").mkdir()
        raise AssertionError

    lines = search(machine(work=work), seed=0).failure.report.splitlines()
    assert [line.split()[1] for line in lines if "No such file" in line] == ["open"]
