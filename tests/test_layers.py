"""The layers are as docs/development.md says."""

import ast
import graphlib
import re

import pytest

from holdback.core import scheduler, view
from tests.helpers import ROOT

LAYERS = [
    "errors",
    "private",
    "core",
    "process",
    "adapter",
    "stores",
    "engine",
    "search",
    "report",
    "runner",
    "plugin cli __init__ __main__",
]
HEIGHT = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
LIBRARY_FILES = {
    "aws": {"botocore", "moto", "moto_services"},
    "postgres": {"psycopg"},
    "redis": {"fakeredis"},
}
STORES = r"(?i)boto|\bmoto\b|psycopg|postgres|sqlite|sqlalchemy|\bs3\b|\baws\b|bucket|redis|django"
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for path in sorted(ROOT.glob("holdback/**/*.py"))
}


def imported_by(tree):
    """Wherever the import stands: in a function, or for annotations only."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(module):
    for name in imported_by(MODULES[module]):
        parent = name.rpartition(".")[0]
        known = [name, f"{name}.__init__", parent, f"{parent}.__init__"]
        if name.startswith("holdback"):
            yield next(each for each in known if each in MODULES)


def in_layers(*layers):
    return [module for module in MODULES if module.split(".")[1] in layers]


def test_imports_point_down_and_form_no_cycle():
    graph = {module: set(own_imports(module)) - {module} for module in MODULES}
    for module, others in graph.items():
        for other in others:
            assert HEIGHT[other.split(".")[1]] <= HEIGHT[module.split(".")[1]], (module, other)
    graphlib.TopologicalSorter(graph).prepare()


def test_a_store_uses_only_the_adapter_and_its_own_library():
    for module in in_layers("stores"):
        store = module.split(".")[2]
        allowed = {"holdback.adapter"}
        allowed |= {f"holdback.private.{name}" for name in LIBRARY_FILES.get(store, ())}
        own = "holdback.stores." + ("" if store == "__init__" else f"{store}.")
        assert {each for each in own_imports(module) if not each.startswith(own)} <= allowed, module


@pytest.mark.parametrize("name", ["Task", "Scheduler", "Process"])
def test_a_store_keeps_to_the_narrow_view(name):
    used = {
        node.attr
        for module in in_layers("stores")
        for node in ast.walk(MODULES[module])
        if isinstance(node, ast.Attribute)
        and re.search(rf"(?<![a-z]){name.lower()}$", ast.unparse(node.value))
    }
    assert used
    assert used <= set(vars(getattr(view, name)))
    assert getattr(view, name) is not getattr(scheduler, name)


def test_the_core_and_the_engine_name_no_store_and_use_none():
    for module in in_layers("core", "engine"):
        source = (ROOT / f"{module.replace('.', '/')}.py").read_text()
        assert not re.findall(STORES, source), module
        assert not [each for each in own_imports(module) if ".stores." in each], module
        assert ".core." not in module or "hypothesis" not in source.lower(), module


def test_nothing_takes_the_text_of_a_step_apart():
    for module in in_layers("core", "process", "engine", "search", "report", "runner"):
        source = ast.unparse(MODULES[module])
        parsing = r"\.(?:what|text|result)\.(?:starts|ends|r?partition|r?split|remove)|\.what == '"
        assert not re.findall(parsing, source), module


def test_the_models_do_not_import_the_library():
    for path in ROOT.glob("model/**/*.py"):
        assert not any(
            name.startswith("holdback") for name in imported_by(ast.parse(path.read_text()))
        ), path
