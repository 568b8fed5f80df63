"""Imports a submission statement by statement, without its top-level experiment and plots.

A statement is skipped if no graded definition depends on it, and it either calls the student's or
hw3's code, or imports another library. If any other statement fails, the import continues.
"""

import ast
import importlib.abc
import importlib.machinery
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import ModuleType

from experiments.grading.errors import SUBMISSION_MODULE, describe_exception, failed_definitions
from experiments.grading.execution.dependencies import (
    Statement,
    find_required_statements,
    parse_statements,
)
from experiments.grading.grades import StepResult
from experiments.grading.starter.todos import TODOS
from experiments.grading.submissions.notebooks import find_written_modules
from experiments.grading.submissions.selection import PROJECT_MODULES
from experiments.training.course.discovery import find_course_classes

GRADED_NAMES = ("LambdaRankHW", "RANKERS", "WORKBENCH", "cross_validate", *TODOS)
MAX_REMARKS = 5
_ALWAYS_IMPORTED = {*sys.stdlib_module_names, "numpy", "jax", "optax"}


class _NullShell:
    """Stands in for IPython's shell in an exported notebook. Every method does nothing."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *args, **kwargs: None


class SubmissionLoader(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports a submission, and its helper modules in the same way.

    Args:
        directory: It contains the submission's module and its helpers, and is on `sys.path`.
        aborted_statements: By "FILE:LINE", why that statement cannot be run.
        on_statement: Called with "FILE:LINE" before each statement.

    Attributes:
        module: The submission's module.
        source: Its source code, and that of its helpers.
    """

    def __init__(
        self,
        directory: Path,
        aborted_statements: Mapping[str, str] = {},
        on_statement: Callable[[str], None] = lambda key: None,
    ) -> None:
        self._directory, self._on_statement = directory, on_statement
        self._aborted_statements = aborted_statements
        self._sources = {
            path: path.read_text("utf-8")
            for path in directory.rglob("*.py")
            if path != directory / "hw3.py"  # The grader's stub is imported normally.
        }
        helper_names = [path.relative_to(directory).parts[0] for path in self._sources]
        self._own_modules = {*PROJECT_MODULES, *(name.removesuffix(".py") for name in helper_names)}
        self._failures: list[tuple[str, str]] = []  # (location, reason)
        self.module = ModuleType(SUBMISSION_MODULE)
        self.module.__file__ = str(directory / f"{SUBMISSION_MODULE}.py")
        self.source = "\n".join(self._sources.values())

    def import_submission(self) -> StepResult:
        """Run the module. It fails only if it defines no class, and some statement failed."""
        failed_definitions.clear()
        sys.meta_path.insert(0, self)
        for name in (SUBMISSION_MODULE, *find_written_modules(self.source)):
            sys.modules[name] = self.module
        self._run_module(self.module, GRADED_NAMES)
        if self._failures and not find_course_classes(self.module):
            return StepResult(False, failed_definitions.get("LambdaRankHW", self._failures[0][1]))
        first_locations = {reason: location for location, reason in reversed(self._failures)}
        remarks = [
            f"the statement at {location} did not finish: {reason}"
            for reason, location in reversed(first_locations.items())
        ]
        return StepResult(True, remarks=remarks[:MAX_REMARKS])

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        """Return the spec of a helper module, or None for any other."""
        if fullname.partition(".")[0] not in self._own_modules:
            return None
        spec = importlib.machinery.PathFinder.find_spec(fullname, path or [str(self._directory)])
        if spec is None or Path(spec.origin or "") not in self._sources:
            return None
        spec.loader = self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        """Run a helper module. Any name that occurs in another of the student's files is needed."""
        others = [text for path, text in self._sources.items() if str(path) != module.__file__]
        self._run_module(module, set(re.findall(r"\w+", " ".join(others))))

    def _run_module(self, module: ModuleType, root_names: Collection[str]) -> None:
        path = Path(str(module.__file__))
        file = path.relative_to(self._directory).as_posix()
        statements = parse_statements(self._sources[path])
        required = find_required_statements(statements, root_names)
        skipped_names: set[str] = set()
        # They are not builtins, because JAX would then assume that it runs in IPython.
        vars(module).update(get_ipython=_NullShell, display=print)
        for statement in statements:
            node, key = statement.node, f"{file}:{statement.node.lineno}"
            if statement not in required and self._should_skip(statement, module, skipped_names):
                skipped_names |= statement.defines - vars(module).keys()
                continue
            location = f"line {node.lineno}" + (f" of {file}" if module is not self.module else "")
            is_exit = False
            if reason := self._aborted_statements.get(key):
                reason = re.sub(r"(?=;)|$", f" ({location})", reason, count=1)
            else:
                self._on_statement(key)
                try:
                    code = compile(ast.Module([node], []), path, "exec", dont_inherit=True)
                    exec(code, vars(module))
                    continue
                except (Exception, SystemExit) as error:
                    reason, is_exit = describe_exception(error), isinstance(error, SystemExit)
            self._failures.append((location, reason))
            failed_definitions.update(dict.fromkeys(statement.defines, reason))
            if _is_unconditional_end(node, is_exit):
                return

    def _should_skip(
        self, statement: Statement, module: ModuleType, skipped_names: set[str]
    ) -> bool:
        match statement.node:
            case ast.Import(names=[ast.alias(name=name)]) | ast.ImportFrom(module=str(name)):
                return name.partition(".")[0] not in _ALWAYS_IMPORTED | self._own_modules
            case ast.FunctionDef(decorator_list=[]):
                return False
        values = [vars(module).get(name) for name in statement.reads]
        return bool(statement.reads & skipped_names) or any(map(self._is_own_code, values))

    def _is_own_code(self, value: object) -> bool:
        """Whether `value` is a module, function, class or instance of the student or of hw3."""
        name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        return str(name).partition(".")[0] in self._own_modules


def _is_unconditional_end(node: ast.stmt, is_exit: bool) -> bool:
    """Whether a statement that failed would end the script on any machine."""
    is_infinite_loop = isinstance(node, ast.While) and isinstance(node.test, ast.Constant)
    return (
        is_infinite_loop or isinstance(node, ast.Raise) or (is_exit and isinstance(node, ast.Expr))
    )
