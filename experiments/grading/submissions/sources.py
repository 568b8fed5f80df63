"""Decodes a submitted file to Python source code, and explains why it is invalid if it is."""

import ast
import builtins
import re
from importlib.util import decode_source
from typing import NamedTuple

from experiments.grading.submissions.notebooks import (
    NOTEBOOK_START,
    convert_notebook,
    parse_python,
    remove_ipython_syntax,
)

MAX_SOURCE_CHARACTERS = 500_000
_PYTHON_2_SYNTAX = re.compile(
    r"""^[ \t]*(print\s+["'\w%]|except\s+[\w.]+\s*,\s*\w+\s*:|raise\s+\w+\s*,)""", re.MULTILINE
)


class Source(NamedTuple):
    """A file's Python code, and why it cannot be run, or "" if it can."""

    code: str = ""
    error_message: str = ""


def decode_file(content: bytes) -> Source:
    """Return the code in a script or a notebook. Its syntax is not validated."""
    try:
        text = decode_source(content)
    except SyntaxError, ValueError, LookupError:
        text = "\0"
    if "\0" in text:  # UTF-16 without a byte order mark has NUL bytes.
        return Source(error_message="it is not UTF-8 text; save the Python file as UTF-8")
    if NOTEBOOK_START.match(text):
        try:
            text = convert_notebook(text)
        except (ValueError, RecursionError, MemoryError) as error:
            return Source(error_message=f"it is a corrupt notebook ({error})")
    if len(text) > MAX_SOURCE_CHARACTERS:
        return Source(error_message=f"its code exceeds {MAX_SOURCE_CHARACTERS:,} characters")
    return Source(text)


def validate_source(code: str) -> Source:
    """Return `code` without IPython's syntax, and with its syntax error if it has one."""
    try:
        code = remove_ipython_syntax(code)
        tree = parse_python(code)
    except SyntaxError as error:
        problem = "Python 2, not Python 3" if _PYTHON_2_SYNTAX.search(code) else "not valid Python"
        return Source(code, f"it is {problem}: {error.msg.split('. ')[0]} (line {error.lineno})")
    except RecursionError, MemoryError, ValueError:
        return Source(code, "Python cannot parse it; it may be nested too deeply")
    if handler := _find_python_2_handler(tree):
        clause = code.split("\n")[handler.lineno - 1].partition(":")[0].strip()
        reason = f"`{clause}` needs `as` instead of the comma (line {handler.lineno})"
        return Source(code, f"it is Python 2, not Python 3: {reason}")
    return Source(code)


def _find_python_2_handler(tree: ast.Module) -> ast.ExceptHandler | None:
    """Since Python 3.14, `except ValueError, e:` parses, as a tuple of two exception types."""
    nodes = list(ast.walk(tree))
    type_names = {*vars(builtins), *(node.name for node in nodes if isinstance(node, ast.ClassDef))}
    type_names |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    for node in nodes:
        match node:
            case ast.ExceptHandler(type=ast.Tuple(elts=[first, ast.Name(id=name)]) as types):
                has_parentheses = types.col_offset != first.col_offset
                if not has_parentheses and name not in type_names and not name[0].isupper():
                    return node
    return None
