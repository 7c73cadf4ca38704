"""The patch that keeps an example, as `git apply` takes it."""

import subprocess
import sys
import types

import pytest

from holdback import call, hold
from holdback.report import patch
from holdback.report.example import snippet_of

CLASS = "@decorated\nclass Mine:\n    name = 'é'\n"
KEPT = '@decorated\n@example([\n    call("put", key="é"),\n])\nclass Mine:'


def applied(folder, source, qualnames=("Mine",), home="nowhere"):
    path = folder / "my tésts.py"
    path.write_bytes(source)
    snippet = snippet_of([call("put", key="é")], home)
    additions = [
        {"file": str(path), "qualname": each, "code": snippet.code, "imports": snippet.imports}
        for each in qualnames
    ]
    content, count = patch.unified_diff(additions, folder)
    assert (path.read_bytes(), count) == (source, len(qualnames))
    subprocess.run(["git", "apply"], input=content, cwd=folder, check=True, capture_output=True)
    assert patch.unified_diff(additions, folder) == (b"", 0)
    compile(path.read_bytes(), path, "exec")
    return path.read_bytes()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("top", "encoding"),
    [
        ("", "utf-8"),
        ("import os\n", "utf-8-sig"),
        ("", "utf-8-sig"),
        ("# coding: latin-1\n", "latin-1"),
    ],
)
def test_files_keep_their_line_ends_and_their_encoding(tmp_path, newline, top, encoding):
    source = (top + CLASS).rstrip().replace("\n", newline).encode(encoding)
    text = applied(tmp_path, source).decode(encoding)
    assert KEPT.replace("\n", newline) in text
    assert text.count("\n") == text.count(newline)
    assert f"from holdback import call{newline}" in text


@pytest.mark.parametrize(
    "imports",
    [
        "from holdback import Simulation\n",
        "from holdback import (\n    Simulation,\n    call,\n)\n",
        "from holdback import Simulation  # why\nfrom hypothesis import example\n",
        "from __future__ import annotations\n",
    ],
)
def test_each_name_is_imported_once(tmp_path, imports):
    text = applied(tmp_path, f'"""About."""\n{imports}\n{CLASS}'.encode()).decode()
    header = text.partition("@")[0]
    assert (header.count("call"), header.count("example")) == (1, 1)
    assert header.startswith('"""About."""\n')


def test_two_machines_in_one_file_and_a_nested_one(tmp_path):
    source = f"import os\n{CLASS}\ndef make():\n    class Mine:\n        pass\n\nclass Other: ...\n"
    text = applied(tmp_path, source.encode(), ["Mine", "make.<locals>.Mine"]).decode()
    assert (text.count("@example"), text.count("import call")) == (2, 1)
    assert "    ])\n    class Mine:" in text


def test_a_name_that_the_file_uses_for_something_else_is_left_alone(monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", types.SimpleNamespace(call=print))
    snippet = snippet_of([call("put"), hold("n1: PUT k")], "mine")
    assert 'holdback.call("put"),\n    hold("n1: PUT k")' in snippet.code
    assert ("holdback", None) in snippet.imports
