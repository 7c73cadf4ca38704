"""A patch that puts examples, with their imports, above their machines."""

import ast
import codecs
import difflib
import io
import os
import sys
import textwrap
import tokenize
from pathlib import Path
from typing import TypedDict

from holdback.report.example import Snippet, import_lines

Imports = set[tuple[str, str | None]]
_Test = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
_LONGEST_LINE = 88


class Addition(TypedDict):
    """Plain data, since it may come from another process."""

    file: str
    qualname: str
    code: str
    imports: list[tuple[str, str | None]]


def addition(machine: type, snippet: Snippet) -> Addition | None:
    """None if the class has no source of the user's own."""
    file = getattr(sys.modules.get(machine.__module__), "__file__", None)
    if file is None or "site-packages" in Path(file).parts:
        return None
    imports = sorted(snippet.imports, key=str)
    return Addition(file=file, qualname=machine.__qualname__, code=snippet.code, imports=imports)


def _tests(node: ast.AST, prefix: str = "") -> dict[str, _Test]:
    found: dict[str, _Test] = {}
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef):
            found[prefix + child.name] = child
            found |= _tests(child, f"{prefix}{child.name}.")
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            found[prefix + child.name] = child
            found |= _tests(child, f"{prefix}{child.name}.<locals>.")
        else:
            found |= _tests(child, prefix)
    return found


def _first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())]) - 1


def _add_imports(tree: ast.Module, lines: list[str], wanted: Imports, above: int) -> None:
    """Edits ``lines`` without changing their number: one item may come to hold several."""
    earlier = [node for node in tree.body if (node.end_lineno or 0) <= above]
    statements = [node for node in earlier if isinstance(node, ast.Import | ast.ImportFrom)]
    for node in statements:
        module = getattr(node, "module", None)
        plain = [alias.name for alias in node.names if alias.asname is None]
        wanted = wanted - {(module, name) if module else (name, None) for name in plain}
    for node in statements:
        if isinstance(node, ast.ImportFrom) and lines[node.lineno - 1].strip() == ast.unparse(node):
            joining = {(module, name) for module, name in wanted if module == node.module and name}
            names = sorted([*map(ast.unparse, node.names), *(str(name) for _, name in joining)])
            merged = f"from {node.module} import {', '.join(names)}\n"
            if joining and not node.level and "*" not in names and len(merged) <= _LONGEST_LINE:
                lines[node.lineno - 1], wanted = merged, wanted - joining
    for line in import_lines(wanted):
        package = line.split()[1]
        kin = [n for n in statements if (getattr(n, "module", "") or "").split(".")[0] == package]
        if kin or not statements:
            place = _first_line(kin[0] if kin else tree.body[len(earlier)])
            lines[place] = f"{line}\n{lines[place]}"
        else:
            lines[(statements[-1].end_lineno or 0) - 1] += f"{line}\n"


def _edited(source: bytes, additions: list[Addition]) -> tuple[bytes, int]:
    """The new source, and how many examples it has gained."""
    mark = codecs.BOM_UTF8 * source.startswith(codecs.BOM_UTF8)
    source = source.removeprefix(mark)
    tree = ast.parse(source)
    encoding = tokenize.detect_encoding(io.BytesIO(source).readline)[0]
    raw = source.splitlines(keepends=True)
    old = [line.decode(encoding).rstrip("\r\n") + "\n" for line in raw]
    lines, tests = old[:], _tests(tree)
    places: list[int] = []
    wanted: Imports = set()
    for each in additions:
        node = tests.get(each["qualname"])
        decorator = ast.unparse(ast.parse(each["code"][1:]))
        if node and not any(ast.unparse(d).startswith(decorator) for d in node.decorator_list):
            places.append(_first_line(node))
            indent = old[node.lineno - 1][: node.col_offset]
            lines[node.lineno - 1] = (
                textwrap.indent(each["code"], indent) + "\n" + old[node.lineno - 1]
            )
            wanted |= {(module, name) for module, name in each["imports"]}
    if places:
        _add_imports(tree, lines, wanted, min(places))
    newline = "\r\n" if raw[0].endswith(b"\r\n") else "\n"
    edited = [
        kept if line == was else line.replace("\n", newline).encode(encoding, "backslashreplace")
        for kept, was, line in zip(raw, old, lines, strict=True)
    ]
    return mark + b"".join(edited), len(places)


def unified_diff(additions: list[Addition], base: Path) -> tuple[bytes, int]:
    """The patch, with paths from ``base``, and how many examples it adds."""
    patch, count = [], 0
    for file in sorted({each["file"] for each in additions}):
        source = Path(file).read_bytes()
        edited, added = _edited(source, [each for each in additions if each["file"] == file])
        name = os.fsencode(os.path.relpath(file, base))
        before, after = (io.BytesIO(each).readlines() for each in (source, edited))
        # The tab tells git where a name with spaces ends.
        names = (b"a/" + name + b"\t", b"b/" + name + b"\t")
        for line in difflib.diff_bytes(difflib.unified_diff, before, after, *names):
            patch.append(line + b"\n\\ No newline at end of file\n" * (not line.endswith(b"\n")))
        count += added
    return b"".join(patch), count
