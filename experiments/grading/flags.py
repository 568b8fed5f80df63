"""Flags untouched starters, copied answers, and submissions that use the grader's own modules."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from experiments.errors import InputError
from experiments.grading.conclusions import extract_conclusions
from experiments.grading.normalization import NormalizedModule
from experiments.grading.starter.template import (
    find_answer_functions,
    follow_references,
    read_solution,
)
from experiments.grading.starter.todos import TODOS
from experiments.grading.submissions.notebooks import parse_python
from experiments.grading.submissions.selection import Submission, is_untouched_starter
from experiments.training.course.discovery import LAMBDA_METHODS

MAX_LISTED_FILES = 5
MIN_DISTINCTIVE_CALLS = 5  # Independent work can easily equal an answer with fewer calls.
# The modules and files that contain answers. The excluded names are public and contain none.
_ANSWER_REFERENCE = re.compile(
    r"experiments[./](rankers|grading[./](?!(errors|exercises|check_lambda_function|Verdict)\b)\S)\S*"
    r"|\S*(answer_key|recorded_cases)\S*"
)


@dataclass(frozen=True)
class _Reference:
    """What submissions are compared with.

    Attributes:
        answers: For each distinctive answer of the solution, its normalized function and helpers.
        conclusions: The solution's.
    """

    answers: dict[str, set[str]] = field(default_factory=dict)
    conclusions: str = ""


@dataclass(frozen=True)
class _Code:
    """A submission's code, with that of its helper modules.

    Attributes:
        statements: All normalized statements.
        answers: The normalized graded functions and methods, and the functions that they call.
        answer_references: The grader's modules and files that it refers to.
    """

    statements: tuple[str, ...] = ()
    answers: frozenset[str] = frozenset()
    answer_references: tuple[str, ...] = ()


def compute_flags(submissions: Sequence[Submission]) -> list[list[str]]:
    """Return, for each submission, what the teacher should review."""
    reference, codes = _load_reference(), list(map(_analyze_code, submissions))
    files_by_answers = defaultdict(list)
    for submission, code in zip(submissions, codes, strict=True):
        files_by_answers[code.answers].append(submission.file)
    return [
        _flag_submission(submission, code, files_by_answers[code.answers], reference)
        for submission, code in zip(submissions, codes, strict=True)
    ]


def find_answer_references(submission: Submission) -> list[str]:
    """Return a flag for each of the grader's modules or files that `submission` refers to."""
    return _format_references(_analyze_code(submission))


def _format_references(code: _Code) -> list[str]:
    return [f"uses the grader's {name:.80}" for name in code.answer_references]


def _flag_submission(
    submission: Submission, code: _Code, equal_files: list[str], reference: _Reference
) -> list[str]:
    flags = _format_references(code)
    if is_untouched_starter(submission.source):
        flags.append("untouched starter")
    elif code.answers:
        copied = [
            name for name, item in reference.answers.items() if item.issubset(code.statements)
        ]
        if copied and len(copied) == len(reference.answers):
            flags.append("copy of the solution")
        elif copied:
            flags.append(f"has the solution's {', '.join(copied)}")
        # The members of a group share one file.
        if other_files := [file for file in dict.fromkeys(equal_files) if file != submission.file]:
            listed = ", ".join(other_files[:MAX_LISTED_FILES])
            if len(other_files) > MAX_LISTED_FILES:
                listed += f" and {len(other_files) - MAX_LISTED_FILES} more"
            flags.append(f"same as {listed} in every answer, except for names and comments")
    if submission.conclusions and submission.conclusions == reference.conclusions:
        flags.append("has the solution's conclusions")
    return flags


def _analyze_code(submission: Submission) -> _Code:
    body: list[ast.stmt] = []
    for source in submission.sources.values():
        with suppress(SyntaxError, RecursionError, MemoryError, ValueError):
            body += parse_python(source).body
    tree = ast.Module(body, [])
    try:
        module = NormalizedModule(tree)
        answers = frozenset(map(module.normalize_statement, _find_submitted_answers(tree)))
        matches = filter(None, map(_ANSWER_REFERENCE.search, _iter_referenced_names(tree)))
        references = sorted({match[0] for match in matches})
    except RecursionError:
        return _Code()
    return _Code(module.statements, answers, tuple(references[:MAX_LISTED_FILES]))


def _find_submitted_answers(tree: ast.Module) -> list[ast.FunctionDef]:
    """Return the filled TODOs, the methods of the course's classes, and the functions they call."""
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    roots = [
        node
        for name, node in functions.items()
        if name in TODOS and not isinstance(node.body[-1], ast.Raise)
    ]
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            methods = [item for item in node.body if isinstance(item, ast.FunctionDef)]
            if any(method.name in LAMBDA_METHODS for method in methods):
                roots += methods
    return follow_references(roots, {n: f for n, f in functions.items() if n not in TODOS})


def _iter_referenced_names(tree: ast.Module) -> Iterator[str]:
    """Yield each imported name, attribute chain, and string that could be a module or a path."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (f"{alias.name}.*" for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases):
                names = (f"{module}.{alias.name}" for alias in aliases)
                yield from (re.sub(r"grading$", "grading.*", name) for name in names)
            case ast.Attribute(attr="grading" | "answer_key"):
                yield f"{ast.unparse(node)}.*"
            case ast.Constant(value=str(text)) if not re.search(r"\s", text):
                yield text


def _load_reference() -> _Reference:
    try:
        source = read_solution()
        answer_functions = find_answer_functions(tree := ast.parse(source))
    except InputError, SyntaxError, OSError:  # A teacher's edited hw3.py must not stop grading.
        return _Reference()
    solution = NormalizedModule(tree)
    answers = {
        name: set(map(solution.normalize_statement, functions))
        for name, functions in answer_functions.items()
        if _count_calls(functions) >= MIN_DISTINCTIVE_CALLS
    }
    return _Reference(answers, extract_conclusions(source))


def _count_calls(functions: list[ast.FunctionDef]) -> int:
    return sum(isinstance(node, ast.Call) for function in functions for node in ast.walk(function))
