"""The ``holdback`` command."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from holdback.errors import UsageError
from holdback.report import page, terminal

_PACKAGE = Path(__file__).parent


def _suite() -> tuple[Path, list[Path]]:
    # A wheel carries the suite inside the package; a checkout has it next to the package.
    root = _PACKAGE / "suite" if (_PACKAGE / "suite").is_dir() else _PACKAGE.parent
    patterns = (_PACKAGE / "suite.txt").read_text().split()
    return root, sorted(path.relative_to(root) for each in patterns for path in root.glob(each))


def _in_the_way(folder: Path, files: list[Path]) -> list[Path]:
    taken = [file for file in files if (folder / file).exists() or (folder / file).is_symlink()]
    parents = sorted({parent for file in files for parent in file.parents})
    return [each for each in parents if (folder / each).is_file()] + taken


def demo(folder: Path | None) -> int:
    root, files = _suite()
    folder = folder or Path(tempfile.mkdtemp(prefix="holdback-demo-"))
    if taken := _in_the_way(folder, files):
        sys.exit(
            f"holdback: {folder / taken[0]} exists, and nothing was copied. Name a new folder."
        )
    try:
        for file in files:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / file, folder / file)
    except OSError as error:
        sys.exit(f"holdback: cannot write to {folder}: {error.strerror}. Name another folder.")
    print(f"The reference suite is in {folder.resolve()}\n", flush=True)
    return subprocess.run([sys.executable, "demo.py"], cwd=folder, check=False).returncode


def show_trace(path: Path) -> int:
    try:
        document = page.load(path)
        written = page.save(document, path.absolute().parent)
    except (UsageError, OSError) as error:
        sys.exit(f"holdback: {error}")
    print(f"{terminal.render(document)}\nStep through it: {written.as_uri()}")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="holdback", description="Deterministic simulation tests.")
    commands = parser.add_subparsers(dest="command", required=True)
    copy = commands.add_parser("demo", help="copy the reference suite, and find a race in it")
    copy.add_argument(
        "folder", metavar="DIR", nargs="?", type=Path, help="default: a temporary one"
    )
    show = commands.add_parser("show", help="print a saved trace, and write its page beside it")
    show.add_argument("trace", metavar="TRACE.json", type=Path)
    given = parser.parse_args()
    return demo(given.folder) if given.command == "demo" else show_trace(given.trace)
