"""The rules that let a copy of capture/ run in any Python, and keep it easy to follow."""

import ast
import graphlib
import importlib.util
import sys

from tests.parts import ROOT
from whyidle.capture.frameworks import FRAMEWORKS
from whyidle.capture.launcher.shipping import sources

FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in (ROOT / "capture").rglob("*.py")
    if file.parent.name != "attach"  # it runs in whyidle's own process
}


def own_imports(module):
    """The modules of capture/ that this one imports, also inside a function or only for its types."""
    file = FILES[module]
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in FILES else base


def test_there_is_no_import_cycle():
    graph = {module: set(own_imports(module)) for module in FILES}
    assert "capture.in_process.observer" in graph["capture.in_process.agent"]
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(FILES)


def test_it_is_python_3_8_and_loads_only_the_standard_library():
    for file in FILES.values():
        for node in ast.parse(file.read_bytes(), feature_version=(3, 8)).body:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
            assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names, file


def test_every_file_is_shipped():
    assert set(sources()) == {f"whyidle/{file.relative_to(ROOT).as_posix()}" for file in FILES.values()}


def test_every_frameworks_folder_is_listed():
    assert {file.parent.name for file in ROOT.glob("capture/frameworks/*/__init__.py")} == set(FRAMEWORKS)
