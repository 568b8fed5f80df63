"""The process that checks one submission.

It sends a message before each top-level statement and after each step, so the earlier steps count
however it ends.
"""

import json
import os
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType

from experiments.grading.checks.lambda_step import NO_LIMITS, LongListLimits, check_lambda_step
from experiments.grading.errors import (
    SUBMISSION_MODULE,
    UNAVAILABLE,
    create_exception_result,
    describe_timeout,
    format_location,
)
from experiments.grading.execution.loader import SubmissionLoader
from experiments.grading.grades import StepResult
from experiments.training.course.discovery import find_course_classes

IMPORT_STAGE, STATEMENT_MESSAGE = "import", "statement"
CODE_DIRECTORY = "work"
MAX_FILE_MEGABYTES = 100
LONG_LIST_FRACTION = 0.2  # Of the time limit, for the longest list.
EXIT_TIMEOUT = 124


@dataclass(frozen=True)
class Request:
    """The arguments of one worker.

    Attributes:
        directory: It contains the fixture's folds, and the submission in `CODE_DIRECTORY`.
        step_names: The steps to check.
        seed: Selects the cases; None selects the public ones.
        time_limit: Seconds of CPU time for each top-level statement, step and long list.
        wall_timeout: Seconds of wall-clock time between two messages.
        memory_limit: Megabytes.
        imports_jax: Whether the submission needs JAX.
        aborted_statements: By "FILE:LINE", why that statement ended an earlier worker.
    """

    directory: str
    step_names: list[str]
    seed: int | None
    time_limit: float
    wall_timeout: float
    memory_limit: int
    imports_jax: bool
    aborted_statements: dict[str, str]


class StageRunner:
    """Runs the import and each step under a limit on CPU time, and sends the results.

    Args:
        connection: Receives each message as the JSON of [name, content].
        time_limit: Seconds for one stage. When they are exceeded, the process exits.
    """

    def __init__(self, connection: Connection, time_limit: float) -> None:
        self._connection, self._time_limit = connection, time_limit
        self._stage_name, self._start_time = IMPORT_STAGE, time.process_time()
        self._fallback: StepResult | None = None
        threading.Thread(target=self._enforce_time_limit, daemon=True).start()

    def run(self, stage_name: str, check: Callable[[], StepResult]) -> StepResult:
        """Send and return the result of `check`. Any exception is a failure."""
        self._start_time, self._stage_name, self._fallback = time.process_time(), stage_name, None
        try:
            result = check()
        except BaseException as error:  # This includes SystemExit.
            result = create_exception_result(error)
        self._send_result(result)
        return result

    def start_statement(self, key: str) -> None:
        """Announce the top-level statement at "FILE:LINE", and restart the timer."""
        self._start_time = time.process_time()
        self._send(STATEMENT_MESSAGE, key)

    def set_fallback(self, result: StepResult) -> None:
        """Restart the timer, and send the result that counts if the process ends in this stage."""
        self._start_time, self._fallback = time.process_time(), result
        self._send_result(result)

    def _send(self, name: str, content: object) -> None:
        self._connection.send_bytes(json.dumps([name, content]).encode())

    def _send_result(self, result: StepResult) -> None:
        self._send(self._stage_name, asdict(defer_environment_failure(result)))

    def _enforce_time_limit(self) -> None:
        """Exit when a stage exceeds the limit, or when the parent process has ended."""
        parent_pid = os.getppid()
        while (
            time.process_time() - self._start_time < self._time_limit and os.getppid() == parent_pid
        ):
            time.sleep(0.1)
        # This is the documented way to read the stacks of other threads.
        frames = sys._current_frames().values()
        stacks = [list(traceback.walk_stack(frame))[::-1] for frame in frames]
        location = next(filter(None, map(format_location, stacks)), "")
        timeout = StepResult(False, describe_timeout(self._time_limit, location))
        # The runner repeats an import, without the statement that took too long.
        if self._stage_name != IMPORT_STAGE and not self._fallback:
            self._send_result(timeout)
        os._exit(EXIT_TIMEOUT)


def defer_environment_failure(result: StepResult) -> StepResult:
    """Return `result`, or one for manual review if it failed for lack of a module or a file."""
    if result.passed is False and UNAVAILABLE in result.reason:
        return replace(result, passed=None, failing_case=[], error_name="", parts=[])
    return result


def _set_resource_limits(time_limit: float, megabytes: int) -> None:
    if sys.platform != "win32":
        import resource

        for resource_id, limit in (
            (resource.RLIMIT_DATA, megabytes << 20),
            (resource.RLIMIT_FSIZE, MAX_FILE_MEGABYTES << 20),
            (resource.RLIMIT_CPU, round(10 * time_limit) + 30),  # It holds without any thread.
            (resource.RLIMIT_CORE, 0),
        ):
            with suppress(ValueError, OSError):  # A lower limit is already in force.
                resource.setrlimit(resource_id, (limit, limit))


def check_step(
    name: str,
    module: ModuleType,
    source: str,
    fixture_directory: Path,
    seed: int | None,
    limits: LongListLimits = NO_LIMITS,
) -> StepResult:
    """Check the step `name` of an imported submission. See `check_lambda_step` for the rest."""
    if name != "experiment":
        return check_lambda_step(module, source, name, seed, limits)
    rankers, imported_hw3 = vars(module).get("RANKERS"), sys.modules.get("hw3")
    is_inherited = imported_hw3 is not module and rankers is getattr(imported_hw3, "RANKERS", None)
    if not isinstance(rankers, dict) or is_inherited:
        if find_course_classes(module, include_hw3=True) or "run_fold" in vars(module):
            return StepResult(None, "its experiment is not based on the starter")
        return StepResult(False, "it is not based on the starter, and has no class to train")
    from experiments.grading.checks.experiment_step import check_experiment_step  # It imports JAX.

    return check_experiment_step(module, fixture_directory, seed)


def run_worker(request: Request, connection: Connection) -> None:
    """Import the submission, check the requested steps, and exit."""
    directory = Path(request.directory)
    _isolate_process(directory / CODE_DIRECTORY)
    _set_resource_limits(request.time_limit, request.memory_limit)
    runner = StageRunner(connection, request.time_limit)
    loader = SubmissionLoader(
        directory / CODE_DIRECTORY, request.aborted_statements, runner.start_statement
    )
    if runner.run(IMPORT_STAGE, loader.import_submission).passed:
        limits = LongListLimits(request.time_limit * LONG_LIST_FRACTION, runner.set_fallback)
        for name in request.step_names:
            arguments = (loader.module, loader.source, directory, request.seed, limits)
            runner.run(name, partial(check_step, name, *arguments))
    os._exit(0)  # The submission may have left threads running.


def _isolate_process(working_directory: Path) -> None:
    """Give this process its own group, working directory and temporary files, and no streams."""
    if sys.platform != "win32":
        os.setsid()
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null_descriptor, descriptor)
    os.chdir(working_directory)
    os.environ["TMPDIR"] = tempfile.tempdir = str(working_directory)
    sys.path.insert(0, str(working_directory))  # Its hw3.py shadows the solution.
    sys.argv = [f"{SUBMISSION_MODULE}.py"]
