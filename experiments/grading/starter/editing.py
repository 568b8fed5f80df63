"""Edits Python source code by statement, and preserves the comments elsewhere."""

import ast
import re
from collections.abc import Mapping


def replace_statements(source: str, replacements: Mapping[ast.stmt, str]) -> str:
    """Return `source` with the lines of each statement, including its decorators, replaced."""
    lines = source.split("\n")
    for node in sorted(replacements, key=lambda node: -node.lineno):
        first_line = min(item.lineno for item in [node, *getattr(node, "decorator_list", ())])
        lines[first_line - 1 : node.end_lineno] = [replacements[node]]
    return re.sub(r"\n{4,}", "\n\n\n", "\n".join(lines))


def format_import_without(node: ast.ImportFrom, name: str) -> str:
    """Return the import statement without `name`, or "" if it imports nothing else."""
    aliases = [alias for alias in node.names if alias.name != name]
    statement = ast.unparse(ast.ImportFrom(node.module, aliases, node.level))
    return " " * node.col_offset + statement if aliases else ""


def remove_function(source: str, name: str) -> str:
    """Return a module without the definition, the import and the `__all__` entry of `name`."""
    if name not in source:
        return source
    replacements: dict[ast.stmt, str] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef) and node.name == name:
            replacements[node] = ""
        elif isinstance(node, ast.ImportFrom) and any(alias.name == name for alias in node.names):
            replacements[node] = format_import_without(node, name)
    return re.sub(rf'\s*"{name}",', "", replace_statements(source, replacements))
