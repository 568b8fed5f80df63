"""Generates the starter's hw3.py from the solution."""

import ast
import re
from collections.abc import Iterable, Mapping

from experiments.errors import InputError
from experiments.grading.paths import SOLUTION_PATH
from experiments.grading.rubric import Rubric
from experiments.grading.starter.editing import format_import_without, replace_statements
from experiments.grading.starter.todos import INSTRUCTIONS, TODOS


def read_solution() -> str:
    """Return the source code of the finished hw3.py."""
    return SOLUTION_PATH.read_text("utf-8-sig")


def find_answer_functions(tree: ast.Module) -> dict[str, list[ast.FunctionDef]]:
    """Return, for each TODO, its function and the helpers that it calls, directly or not.

    A function is a helper only if nothing outside the answers refers to it.
    """
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    if missing_names := TODOS.keys() - functions.keys():
        names = ", ".join(sorted(missing_names))
        raise InputError(f"hw3.py must define {names} to generate a starter from it")
    other_functions = {name: node for name, node in functions.items() if name not in TODOS}
    answer_nodes = follow_references([functions[name] for name in TODOS], other_functions)
    other_nodes = [node for node in tree.body if node not in answer_nodes]
    provided_nodes = follow_references(other_nodes, other_functions)
    helpers = {name: node for name, node in other_functions.items() if node not in provided_nodes}
    return {name: follow_references([functions[name]], helpers) for name in TODOS}


def create_starter_source(bodies: Mapping[str, str] = {}, rubric: Rubric | None = None) -> str:
    """Return the solution with TODOs instead of its answers.

    Args:
        bodies: By function name, code to use instead of that TODO. Lines after the first must
            be indented.
        rubric: For the instructions. With None, the default one.
    """
    source = read_solution()
    tree = ast.parse(source)
    replacements: dict[ast.stmt, str] = {}
    for name, (function, *helpers) in find_answer_functions(tree).items():
        replacements[function] = _format_todo(function, bodies.get(name))
        replacements |= dict.fromkeys(helpers, "")
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module == "experiments.cli.workbench":
            starter_import = "from experiments.cli.unfinished import Unfinished, Workbench"
            other_imports = format_import_without(node, "Workbench")
            replacements[node] = f"{starter_import}\n{other_imports}".strip()
    if ast.get_docstring(tree):
        replacements[tree.body[0]] = ""
    code = re.sub(r" See docs/\S+", "", replace_statements(source, replacements)).lstrip("\n")
    items = "\n".join(f"    {line}" for line in (rubric or Rubric()).format_items())
    return f'"""{INSTRUCTIONS.format(rubric=items)}"""\n\n{code}'


def create_hw3_stub() -> str:
    """Return the module that `import hw3` finds in a submission: it trains, but has no lambdas."""
    try:
        body = "return output.reshape(-1) * lambdas.reshape(-1)"
        return create_starter_source({"lambda_loss": body})
    except (InputError, SyntaxError, OSError) as error:
        message = f"the grader's hw3.py is invalid: {error}"
        return f"raise ImportError({message!r})"


def _format_todo(function: ast.FunctionDef, body: str | None) -> str:
    step, docstring = TODOS[function.name]
    body = body or f'# TODO (step {step})\n    raise Unfinished({step}, "{function.name}")'
    return_type = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    signature = f"def {function.name}({ast.unparse(function.args)}){return_type}:"
    return f'{signature}\n    """{docstring}"""\n    {body}'


def follow_references[T: ast.stmt](
    roots: Iterable[T], functions: Mapping[str, ast.FunctionDef]
) -> list[T | ast.FunctionDef]:
    """Return `roots`, followed by those of `functions` that they refer to, directly or not."""
    reachable: list[T | ast.FunctionDef] = list(roots)
    for statement in reachable:  # The list grows during the loop.
        names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        reachable += [
            node for name, node in functions.items() if name in names and node not in reachable
        ]
    return reachable
