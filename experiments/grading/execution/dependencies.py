"""Finds the top-level statements that a module's graded definitions depend on."""

import ast
import symtable
from collections.abc import Collection, Iterator
from dataclasses import dataclass

_MUTATING_METHODS = ("append", "extend", "insert", "update", "setdefault", "add", "fill")


@dataclass(frozen=True, eq=False)
class Statement:
    """One top-level statement, and the module's global names that it uses.

    Attributes:
        node: Its syntax tree.
        reads: The names that it reads, including in the bodies of its functions.
        defines: The names that it binds.
        modifies: The names that it modifies in place, or that its functions assign to.
    """

    node: ast.stmt
    reads: set[str]
    defines: set[str]
    modifies: set[str]


def parse_statements(source: str) -> list[Statement]:
    """Return the top-level statements. `import a, b` counts as two."""
    nodes: list[ast.stmt] = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            nodes += [ast.copy_location(ast.Import([alias]), node) for alias in node.names]
        else:
            nodes.append(node)
    return list(map(_analyze_statement, nodes))


def find_required_statements(
    statements: list[Statement], root_names: Collection[str]
) -> set[Statement]:
    """Return the classes, and the statements that they or `root_names` depend on, transitively."""
    functions = {
        item.node.name: item for item in statements if isinstance(item.node, ast.FunctionDef)
    }
    writes = {
        item: item.defines
        if isinstance(item.node, ast.FunctionDef)
        else item.defines.union(
            item.modifies, *(functions[name].modifies for name in item.reads & functions.keys())
        )
        for item in statements
    }
    required: set[Statement] = set()
    added = {item for item in statements if isinstance(item.node, ast.ClassDef)}
    names = {"*", *root_names}.union(*(item.defines for item in added))
    while added := (added | {item for item in statements if writes[item] & names}) - required:
        required |= added
        names = names.union(*(item.reads for item in added))
    return required


def _analyze_statement(node: ast.stmt) -> Statement:
    try:
        table = symtable.symtable(ast.unparse(node), "<statement>", "exec")
    except SyntaxError, RecursionError:  # The loader reports it, when it compiles the statement.
        return Statement(node, set(), set(), set())
    symbols = list(_iter_global_symbols(table))
    reads = {symbol.get_name() for symbol in symbols if symbol.is_referenced()}
    defines = {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}
    if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
        defines.add("*")
    inner_symbols = [s for child in table.get_children() for s in _iter_global_symbols(child)]
    assigned = {symbol.get_name() for symbol in inner_symbols if symbol.is_assigned()}
    return Statement(node, reads, defines, assigned | (set(_iter_mutated_names(node)) & reads))


def _iter_global_symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from (symbol for symbol in table.get_symbols() if symbol.is_global())
    for child in table.get_children():
        yield from _iter_global_symbols(child)


def _iter_mutated_names(statement: ast.stmt) -> Iterator[str]:
    """Yield `x` for each `x.a = ...`, `x[i] = ...`, `x.append(...)` and `setattr(x, ...)`."""
    for node in ast.walk(statement):
        match node:
            case ast.Attribute(value=target, ctx=ast.Store()):
                pass
            case ast.Subscript(value=target, ctx=ast.Store()):
                pass
            case ast.Expr(ast.Call(ast.Attribute(target, method))) if method in _MUTATING_METHODS:
                pass
            case ast.Call(func=ast.Name(id="setattr"), args=[target, *_]):
                pass
            case _:
                continue
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name):
            yield target.id
