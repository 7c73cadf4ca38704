"""Small random file programs give on two nodes what they give in two real processes."""

import errno
import fcntl
import glob
import mmap
import os
import pickle
import random
import shutil
import stat
import struct
from pathlib import Path

import pytest
from hypothesis.stateful import rule

from holdback import Simulation, call
from holdback.engine.session import session

PROGRAMS = int(os.environ.get("FILE_PROGRAMS", 40))
# No link holds "..", and no process moves there, so no name leads out of the scratch folder.
PLACES = ["a", "b", "d", "d/é f", "d/e", "d/e/g", "empty", "new", "new/x", "to_a", "to_d", "to_d/e"]
PLACES += ["broken", "{}/a", "{}/d", "{}/d/new"]
NAMES = [*PLACES, *PLACES, "d/../a", "new/../a", "./b", "a/", "d/", "to_d/", "new/", "d/.", "a/x"]
BY_NAME = [
    *("f[i] = open(p, mode)", "f[i] = open(p, mode, 0 if 'b' in mode else 1)"),
    "f[i] = open(os.open(p, flags, 0o666), 'rb+', 0)",
    *("Path(p).read_bytes()", "Path(p).write_text('new' * n)", "os.truncate(p, n)"),
    *("os.mkdir(p)", "os.makedirs(p, exist_ok=True)", "os.rmdir(p)", "os.remove(p)"),
    *("os.rename(p, q)", "os.replace(p, q)", "os.link(p, q)", "os.symlink(place, q)"),
    *("os.readlink(p)", "facts(os.stat(p))", "facts(os.lstat(p))", "os.access(p, os.X_OK)"),
    *("os.chmod(p, 0o750 + n)", "os.utime(p, (n, n)) or os.stat(p).st_mtime", "os.umask(n)"),
    *("sorted(os.listdir(p))", "sorted(os.listdir(os.fsencode(p)))", "os.path.realpath(p)"),
    "sorted((e.path, e.is_dir(), e.is_file(), e.is_symlink()) for e in os.scandir(p))",
    *("sorted(glob.glob('*/*'))", "os.path.samefile(p, q)", "os.chdir(place)", "os.getcwd()"),
    *("shutil.rmtree(p)", "shutil.copy2(p, q)", "shutil.move(place, 'moved')"),
    "facts(os.stat('e', dir_fd=os.open(p, os.O_RDONLY)))",
]
BY_FILE = [
    *("f[i].read(n)", "f[i].read()", "f[i].readline()", "f[i].seek(n)", "f[i].seek(0, 2)"),
    *("f[i].write(b'x' * n if 'b' in f[i].mode else 'é' * n)", "f[i].flush()", "f[i].close()"),
    *("f[i].truncate(n)", "facts(os.fstat(f[i].fileno()))", "os.fsync(f[i])"),
    *("os.pwrite(f[i].fileno(), b'p', n)", "os.fchmod(f[i].fileno(), 0o700 + n)"),
    *("mmap.mmap(f[i].fileno(), 0).write(b'm')", "f[i] = open(place, mode)"),
    "os.path.samestat(os.fstat(f[i].fileno()), os.stat(p))",
]
LOCKS = [
    *("fcntl.flock(f[i], how)", "fcntl.lockf(f[i], how, n, m)", "fcntl.lockf(f[i], how, -n, m)"),
    "fcntl.fcntl(f[i], fcntl.F_GETLK, struct.pack('hhqqi', fcntl.F_WRLCK, 0, m, 1, 0))[:24]",
    *("os.lockf(f[i].fileno(), os.F_TLOCK, n)", "os.lockf(f[i].fileno(), os.F_TEST, n)"),
    *("os.close(os.dup(f[i].fileno()))", "f[i] = open('a', 'r+' if n else 'r')"),
]
FLAGS = [0, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_TRUNC, os.O_NOFOLLOW, os.O_APPEND]
HOWS = [fcntl.LOCK_UN, *[kind | fcntl.LOCK_NB for kind in (fcntl.LOCK_SH, fcntl.LOCK_EX)] * 2]
OPENING = ["f[0] = open('a', 'rb+')", "f[1] = open('a' if n < 4 else 'b', mode)"]


def script(operations, seed):
    draw = random.Random(seed)
    codes = [(who, code) for who in (0, 1) for code in OPENING * (operations is not BY_NAME)]
    codes += [(draw.randrange(2), draw.choice(operations)) for _ in range(25)]
    choices = {"p": NAMES, "q": NAMES, "place": PLACES, "i": (0, 1), "n": range(6), "m": range(6)}
    choices |= {"mode": "r r r+ w a x rb rb+ wb ab+".split(), "how": HOWS}
    choices["flags"] = [flag | os.O_RDWR for flag in FLAGS]
    return [(*each, {k: draw.choice(v) for k, v in choices.items()}) for each in codes]


def facts(status):
    is_file = stat.S_ISREG(status.st_mode)  # other sizes depend on where the folder is
    return status.st_mode, is_file and (status.st_size, status.st_nlink)


def tree(folder):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path).replace(str(folder), "")
        return path.stat().st_mode, path.is_file() and path.read_bytes()

    paths = [Path(top, name) for top, *names in os.walk(folder) for name in names[0] + names[1]]
    return {str(path.relative_to(folder)): describe(path) for path in paths}


def furnish(folder):
    home = folder / "home"
    (home / "d/e").mkdir(parents=True)
    (home / "empty").mkdir()
    for name in ("a", "b", "d/é f", "d/e/g"):
        (home / name).write_text(f"{name}\nline\n")
    for name, target in {"to_a": "a", "to_d": home / "d", "broken": "nowhere"}.items():
        (home / name).symlink_to(target)


class Process:
    def __init__(self, folder):
        self.folder, self.files = folder, {}
        os.chdir(folder / "home")

    def do(self, code, values):
        home = self.folder / "home"
        scope = {k: v.format(home) if isinstance(v, str) else v for k, v in values.items()}
        scope |= {"f": self.files, "Path": Path, "facts": facts}
        scope |= {module.__name__: module for module in (os, fcntl, glob, mmap, shutil, struct)}
        try:
            result = (exec if code.startswith("f[i] =") or code in OPENING else eval)(code, scope)
        except OSError as error:
            result = type(error), errno.errorcode.get(error.errno), error.filename, error.filename2
        except (ValueError, KeyError) as error:
            result = type(error)
        scope.clear()
        return repr(result).replace(str(self.folder), "")


def fork(folder):
    asked, told = os.pipe(), os.pipe()
    if pid := os.fork():
        os.close(asked[0]), os.close(told[1])
        return pid, open(asked[1], "wb", 0), open(told[0], "rb")
    try:
        process, questions = Process(folder), open(asked[0], "rb")
        while question := pickle.load(questions):
            os.write(told[1], pickle.dumps(process.do(*question)))
    finally:
        os._exit(0)


def for_real(folder, steps):
    furnish(folder)
    processes, seen = [fork(folder), fork(folder)], []
    # Neither may start before both are in their folder.
    for who, *question in [(0, "0", {}), (1, "0", {}), *steps]:
        processes[who][1].write(pickle.dumps(question))
        seen.append(pickle.load(processes[who][2]))
    for pid, questions, answers in processes:
        with questions, answers:
            questions.write(pickle.dumps(None))
        os.waitpid(pid, 0)
    return [*seen[2:], tree(folder)]


class Nodes(Simulation):
    def __init__(self):
        super().__init__()
        if Nodes.folder is None:
            furnish(self.world.disk)
        self.top = Nodes.folder or self.world.disk
        self.nodes = [self.world.node(name, lambda _: Process(self.top)) for name in "AB"]

    @rule()
    def step(self):
        who, *question = Nodes.steps[len(Nodes.seen)]
        self.nodes[who].call(lambda process: Nodes.seen.append(process.do(*question)))

    @rule()
    def look(self):
        Nodes.seen.append(tree(self.top))


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "operations", [BY_NAME, BY_NAME + BY_FILE * 3, LOCKS], ids=["names", "files", "locks"]
)
def test_programs_agree_and_the_real_files_stay_as_they_were(operations, tmp_path):
    furnish(existing := tmp_path / "existing")
    before = tree(existing)
    scripts = [script(operations, seed) for seed in range(PROGRAMS)]
    expected = [for_real(tmp_path / str(seed), steps) for seed, steps in enumerate(scripts)]
    with session(Nodes):
        for seed, (steps, real) in enumerate(zip(scripts, expected, strict=True)):
            Nodes.folder, Nodes.steps, Nodes.seen = existing if seed % 4 else None, steps, []
            Nodes.replay([*[call("step")] * len(steps), call("look")])
            for step, ours, theirs in zip([*steps, "the end"], Nodes.seen, real, strict=True):
                assert ours == theirs, (seed, step)
            assert tree(existing) == before
