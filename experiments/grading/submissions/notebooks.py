"""Converts notebooks, and scripts that were exported from them, to plain Python."""

import ast
import json
import re
import textwrap
import warnings
from collections.abc import Iterator

MAX_IPYTHON_LINES = 500  # Each one costs another parse.
NOTEBOOK_START = re.compile(r'\s*\{\s*"(cells|metadata|nbformat)"')
# The cell magics whose body is Python code.
_PYTHON_MAGICS = ("time", "timeit", "capture", "prun", "python", "python3")
_WRITE_MAGIC = re.compile(r"(?:writefile|file) +(?:-\w+ +)?(?:\S*/)?(\w+)\.py\b")
# `!ls`, `%matplotlib inline`, `files = !ls`, `np.sum?`, and `pip install x` by automagic.
_IPYTHON_LINE = re.compile(
    r"(\s*)(?:(?:[\w, ]+=\s*)?[!%?]|[\w.]+\?+$|(?:pip|conda|cd|ls) +[^\s=(])"
)


def parse_python(source: str) -> ast.Module:
    """Return the syntax tree of `source`, without printing its syntax warnings."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def convert_notebook(text: str) -> str:
    """Return the code cells of a notebook's JSON as a script, with its other cells as comments.

    Raises:
        ValueError: `text` is not a notebook in format 4.
    """
    try:
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
    except (KeyError, TypeError) as error:
        raise ValueError(f"expected cells with a type and a source: {error!r}") from None
    blocks = [
        _convert_cell(source) if kind == "code" else _comment(source) for kind, source in cells
    ]
    return "\n\n".join(blocks) + "\n"


def remove_ipython_syntax(source: str) -> str:
    """Return a script without IPython's syntax, and with the code of its cell magics inline."""
    lines = source.split("\n")
    # Only a line that fails to parse changes, so strings and operators stay intact.
    for _ in range(MAX_IPYTHON_LINES):
        try:
            tree = parse_python("\n".join(lines))
            break
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            if not (match := _IPYTHON_LINE.match(lines[index])):
                return "\n".join(lines)
            is_continued = lines[index].endswith("\\") and index + 1 < len(lines)
            lines[index] = match[1] + _convert_line_magic(lines[index].strip())
            if is_continued:
                lines[index + 1] = f"{match[1]}!{lines[index + 1]}"
    else:
        return source
    for node, code in reversed(list(_iter_exported_magics(tree))):
        lines[node.lineno - 1 : node.end_lineno] = [code]
    return "\n".join(lines)


def find_written_modules(source: str) -> list[str]:
    """Return the names of the modules whose `%%writefile` cells are inline in converted code."""
    return re.findall(f"^# %%{_WRITE_MAGIC.pattern}", source, re.MULTILINE)


def _convert_cell(source: str) -> str:
    first_line, _, body = source.lstrip().partition("\n")
    if first_line.startswith("%%"):
        magic = first_line[2:]
        is_python = magic.partition(" ")[0].strip() in _PYTHON_MAGICS or _WRITE_MAGIC.match(magic)
        return f"# {first_line}\n{_convert_cell(body) if is_python else _comment(body)}"
    code = remove_ipython_syntax(textwrap.dedent(source) if source[:1].isspace() else source)
    try:
        parse_python(code)
    except SyntaxError:  # Jupyter fails only this cell. In a definition, the error is reported.
        return code if re.search(r"^[ \t]*(def|class) ", code, re.MULTILINE) else _comment(code)
    return code


def _convert_line_magic(line: str) -> str:
    if match := re.fullmatch(r"%run +(?:-\w+ +)?(?:\./)?(\w+)(?:\.py|\.ipynb)?", line):
        return f"from {match[1]} import *"
    if match := re.fullmatch(r"%time +([^%!].*)", line):
        return match[1]
    return f"pass  # {line}"


def _iter_exported_magics(tree: ast.Module) -> Iterator[tuple[ast.stmt, str]]:
    """Yield each top-level call in which nbconvert has put code into a string, with that code."""
    for node in tree.body:
        match node:
            case ast.Expr(ast.Call(ast.Attribute(attr=method), args)) if all(
                isinstance(arg, ast.Constant) and isinstance(arg.value, str) for arg in args
            ):
                match method, [ast.literal_eval(arg) for arg in args]:
                    case "run_cell_magic", [name, line, body]:
                        yield node, _convert_cell(f"%%{name} {line}\n{body}")
                    case "run_line_magic", ["run" | "time" as name, line]:
                        yield node, _convert_cell(f"%{name} {line}")


def _comment(text: str) -> str:
    return "\n".join(f"# {line}".rstrip() for line in text.splitlines())
