"""Collects the project's modules that a starter directory or an autograder needs."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from experiments.grading.paths import PROJECT_ROOT
from experiments.grading.starter.editing import remove_function

PROJECT_PACKAGES = ("experiments", "query", "document")
# As in the project's pyproject.toml, which an installed copy does not have. A test compares them.
REQUIREMENTS = ("jax>=0.12.2", "jaxlib>=0.12.2", "optax>=0.2.9", "numpy>=2.6", "tqdm>=4.70")
OPTIONAL_REQUIREMENTS = {
    "plot": ["matplotlib>=3.11"],
    "tables": ["pyarrow>=27", "python-calamine>=0.12"],
    "dask": ["dask[distributed]>=2027.1"],
}
EXCLUDED_PREFIXES = ("experiments.rankers.", "experiments.retrieval")
EXCLUDED_FUNCTION = "select_best_stage"  # The loop of step 5, which other systems use.
STUB_MODULES = {
    "experiments.rankers": '''\
"""This directory has no rankers beyond the homework."""


def derive_learners(*homework: object) -> dict:
    return {}


def create_legacy_scorers(*homework: object) -> dict:
    return {}
''',
    "experiments.settings.rankers": '''\
"""This directory has no rankers beyond the homework."""

RANKER_SETTINGS = ()
''',
}


def collect_modules(
    script: str, module_names: Iterable[str], excluded_prefixes: tuple[str, ...] = ()
) -> dict[str, str]:
    """Return the source of each module that is imported, directly or not, by its relative path.

    Args:
        script: Source code whose imports are collected.
        module_names: Further modules to collect.
        excluded_prefixes: These modules are omitted even if they are imported, like the rankers.
    """
    files: dict[str, str] = {}
    pending_names = [*_list_imported_names(script), *module_names]
    while pending_names:
        name = pending_names.pop()
        pending_names += name.rsplit(".", 1)[:-1]  # Its package, if it has one.
        is_excluded = name.startswith((*EXCLUDED_PREFIXES, *excluded_prefixes))
        path = None if is_excluded else _find_module_path(name)
        if path and get_relative_path(path) not in files:
            source = STUB_MODULES.get(name) or path.read_text("utf-8")
            files[get_relative_path(path)] = source = remove_function(source, EXCLUDED_FUNCTION)
            pending_names += _list_imported_names(source)
    return files


def get_relative_path(path: Path) -> str:
    """Return the path of one of the project's files within the project."""
    return path.relative_to(PROJECT_ROOT).as_posix()


def _find_module_path(name: str) -> Path | None:
    """Return the file of one of the project's modules, or None for any other name."""
    # On a case-insensitive file system, the class `training.Batch` would match batch.py.
    if name.split(".")[0] not in PROJECT_PACKAGES or not name.islower():
        return None
    stem = PROJECT_ROOT.joinpath(*name.split("."))
    return next(filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")), None)


@cache
def _list_imported_names(source: str) -> tuple[str, ...]:
    return tuple(_iter_imported_names(source))


def _iter_imported_names(source: str) -> Iterator[str]:
    """Yield each dotted name that a module imports anywhere, including by a string literal."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases):
                yield from (f"{module}.{alias.name}" for alias in aliases)
            case ast.Constant(value=str(text)) if re.fullmatch(r"experiments\.[\w.]+", text):
                yield text
