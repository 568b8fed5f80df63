"""The import rules of docs/layout.md that import-linter does not check."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT_HW3 = {"benchmarks", "estimator", "clicks", "diversity", "multilabel"}
BELOW_QUERY = {"errors", "extras", "version", "storage", "console", "data", "io"}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in [*ROOT.glob("*.py"), *ROOT.glob("experiments/**/*.py")]
}


def find_imports(path):
    """Return the project's modules that a file imports anywhere, including under TYPE_CHECKING."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            submodules = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {name if name in MODULES else node.module for name in submodules}
    return names & MODULES.keys()


def get_layer(module):
    return module.removeprefix("experiments.").split(".")[0]


IMPORTS = {module: find_imports(path) for module, path in MODULES.items()}


def test_modules_have_no_import_cycle():
    order = list(TopologicalSorter(IMPORTS).static_order())  # Raises CycleError.
    assert order.index("query") < order.index("hw3")


def test_experiments_import_top_level_modules_only_from_above():
    for module, imports in IMPORTS.items():
        assert get_layer(module) in MAY_IMPORT_HW3 or "hw3" not in imports, module
        assert get_layer(module) not in BELOW_QUERY or not {"query", "document"} & imports, module


def test_hw3_imports_no_optional_system():
    assert not set(map(get_layer, IMPORTS["hw3"])) & MAY_IMPORT_HW3


@pytest.mark.parametrize("module", ["query", "document"])
def test_course_containers_import_only_lower_layers(module):
    assert set(map(get_layer, IMPORTS[module])) <= BELOW_QUERY | {"document"}
