"""Reduces code to a form that ignores names, comments, imports and the order of definitions."""

import ast
from collections.abc import Iterator

# For each type of node, the field that holds an identifier that a student is free to choose.
_NAME_FIELDS: dict[type[ast.AST], str] = {
    ast.Name: "id",
    ast.arg: "arg",
    ast.keyword: "arg",
    ast.Attribute: "attr",
    ast.FunctionDef: "name",
    ast.ClassDef: "name",
    ast.alias: "asname",
    ast.ExceptHandler: "name",
}
_IGNORED_FIELDS = ("annotation", "returns", "type_comment", "ctx", "kind", "type_params")
_BINDING_NODES = (ast.arg, ast.FunctionDef, ast.ClassDef, ast.alias, ast.ExceptHandler)


class NormalizedModule:
    """A module in which the identifiers that it defines itself are replaced by numbers.

    Args:
        tree: The module's syntax tree.

    Attributes:
        statements: Its normalized top-level statements and methods, sorted.
    """

    def __init__(self, tree: ast.Module) -> None:
        nodes = list(ast.walk(tree))
        targets = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
        bindings = [node for node in nodes if isinstance(node, _BINDING_NODES)]
        members = [item for node in nodes if isinstance(node, ast.ClassDef) for item in node.body]
        self._variable_names = {_get_name(node) for node in (*targets, *bindings)}
        self._attribute_names = {
            _get_name(node) for node in (*members, *targets) if not isinstance(node, ast.Name)
        }
        self.statements = tuple(sorted(self._normalize_body(tree.body)))

    def normalize_statement(self, statement: ast.stmt) -> str:
        """Return one of its statements as text, with identifiers numbered by first occurrence."""
        numbers: dict[tuple[bool, str], int] = {}

        def serialize_node(node: object) -> str:
            if isinstance(node, list):
                items = [serialize_node(item) for item in node if not _is_docstring(item)]
                return f"[{','.join(items)}]"
            if not isinstance(node, ast.AST):
                return repr(node)
            fields = {
                key: value for key, value in ast.iter_fields(node) if key not in _IGNORED_FIELDS
            }
            is_attribute, name = isinstance(node, ast.Attribute), _get_name(node)
            if isinstance(node, ast.keyword):
                fields["arg"] = None  # The parameter may belong to this module or to a library.
            elif name and name in (self._attribute_names if is_attribute else self._variable_names):
                number = numbers.setdefault((is_attribute, name), len(numbers))
                fields[_NAME_FIELDS[type(node)]] = number
            return f"{type(node).__name__}({','.join(map(serialize_node, fields.values()))})"

        return serialize_node(statement)

    def _normalize_body(self, body: list[ast.stmt]) -> Iterator[str]:
        for node in body:
            if isinstance(node, ast.ClassDef):
                yield from self._normalize_body(node.body)
            elif not _is_docstring(node) and not isinstance(node, ast.Import | ast.ImportFrom):
                yield self.normalize_statement(node)


def _get_name(node: ast.AST) -> str | None:
    return getattr(node, _NAME_FIELDS.get(type(node), ""), None)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
