"""Describes an exception from a student's code in one sentence, with its line number."""

import re
import traceback
from collections.abc import Iterable
from types import FrameType, ModuleType

from experiments.errors import InputError, MissingExtraError
from experiments.grading.grades import SKIPPED_LAMBDARANK_HINT, StepResult

SUBMISSION_MODULE = "submission"  # The name under which a submission is imported.
PYTHON_2_BUILTINS = ("xrange", "unicode", "basestring", "raw_input", "long", "reduce")
LAMBDARANK_STEP = 6
# A failure whose reason contains this is due to the grader's environment, and needs manual review.
UNAVAILABLE = "which the grader does not have"
# By name, why the submission's top-level statement that defines it failed. The loader fills it.
failed_definitions: dict[str, str] = {}


class Unfinished(InputError, NotImplementedError):
    """Raised by a TODO of the starter.

    Args:
        step: The assignment's step number.
        function: The name of the function that contains the TODO.
    """

    def __init__(self, step: int, function: str) -> None:
        super().__init__(step, function)
        self.step, self.function = step, function

    def __str__(self) -> str:
        message = f"step {self.step} is not done yet: fill the TODO in `{self.function}`"
        return f"{message}; {SKIPPED_LAMBDARANK_HINT}" if self.step == LAMBDARANK_STEP else message


def format_location(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Return " (line N)" for the innermost of `frames` that is in the submission, or ""."""
    lines = [line for frame, line in frames if _get_module_name(frame) == SUBMISSION_MODULE]
    return f" (line {lines[-1]})" if lines else ""


def describe_timeout(time_limit: float, location: str = "") -> str:
    """Return the reason for a submission that exceeded `time_limit` seconds at `location`."""
    return f"it exceeded the time limit of {time_limit:g} s{location}; check for an infinite loop"


def create_exception_result(error: BaseException) -> StepResult:
    """Return the result of a step that raised `error`."""
    reason = describe_exception(error)
    # A call to a TODO in the imported hw3, which has another reason, is an attempt.
    is_todo = isinstance(error, Unfinished) and reason == str(error)
    return StepResult(False, reason, attempted=not is_todo)


def describe_exception(error: BaseException) -> str:
    """Return the reason for a submission that raised `error`."""
    frames = list(traceback.walk_tb(error.__traceback__))
    location = format_location(frames)
    if isinstance(error, Unfinished):
        if _get_module_name(frames[-1][0]) == "hw3":
            return f"it calls hw3's own `{error.function}`{location}, which earns no points"
        return str(error)
    if isinstance(error, SystemExit):
        return f"it calls sys.exit{location}"
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return f"it needs more memory than the limit allows{location}"
    if reason := _find_failed_definition(error):
        return reason
    if isinstance(error, OSError):
        resource = f"the file {error.filename}" if error.filename else f"a resource ({error})"
        return f"it needs {resource:.240}{location}, {UNAVAILABLE}"
    if isinstance(error, MissingExtraError) and isinstance(error.__cause__, ImportError):
        error = error.__cause__
    if isinstance(error, ModuleNotFoundError):
        prefix = f"it imports {error.name}{location}"
        if str(error.name).split(".")[0] in ("theano", "lasagne"):
            return f"{prefix}, but this homework runs on JAX, not Theano or Lasagne"
        return f"{prefix}, {UNAVAILABLE}"
    if isinstance(error, NameError) and error.name in PYTHON_2_BUILTINS:
        return f"it is Python 2: Python 3 has no {error.name}{location}"
    first_line = re.sub(r"\s+", " ", str(error).strip().split("\n")[0])
    reason = f"it raised {type(error).__name__}: {first_line:.240}".rstrip(": .") + location
    if type(error).__module__ == "jax.errors":
        if any(frame.f_code.co_name == "lambda_loss" for frame, _ in frames):
            return (
                f"`lambda_loss` applies NumPy or a Python conversion to a JAX array{location}, "
                "which JAX cannot differentiate; use arithmetic or `jnp`"
            )
        return f"{reason}; plain loops and NumPy need a function without @jax.jit"
    return reason


def _find_failed_definition(error: BaseException) -> str | None:
    """If `error` is about an undefined name, return why the statement that defines it failed."""
    match error:
        case NameError(name=name) if name not in PYTHON_2_BUILTINS:
            return failed_definitions.get(str(name)) or failed_definitions.get("*")
        case ImportError(name_from=name) | AttributeError(name=name, obj=ModuleType()):
            return failed_definitions.get(str(name))
    return None


def _get_module_name(frame: FrameType) -> str | None:
    return frame.f_globals.get("__name__")
