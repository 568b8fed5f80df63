"""Grades each submission in its own process and temporary directory."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory

from experiments.console.options import Options, integer, number, option
from experiments.grading.checks.fixture_folds import write_fixtures
from experiments.grading.errors import SUBMISSION_MODULE, describe_timeout
from experiments.grading.execution.worker import (
    CODE_DIRECTORY,
    EXIT_TIMEOUT,
    IMPORT_STAGE,
    STATEMENT_MESSAGE,
    Request,
)
from experiments.grading.grades import Grade, StepResult
from experiments.grading.paths import PROJECT_ROOT, is_starter_directory
from experiments.grading.rubric import STEPS, Rubric
from experiments.grading.submissions.selection import Submission
from experiments.storage.atomic import annotate_write_errors

SERVER_MODULE = "experiments.grading.execution.server"
MAX_ABORTED_STATEMENTS = 3
MIN_FREE_BYTES = 2**20
WORKER_ENVIRONMENT = {
    **dict.fromkeys(("NPROC", "PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # Cache entries are executable code, so no submission may leave one for a later run. The
    # workers of one server share a temporary cache, because most submissions have the same network.
    "HW3_CACHE": "off",
    "JAX_ENABLE_COMPILATION_CACHE": "1",
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none",
    "JAX_PLATFORMS": "cpu",
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",  # On queries this small, compile time dominates.
    "MPLBACKEND": "Agg",
    "PYTHONSAFEPATH": "1",
    "PYTHONWARNINGS": "ignore",
}
_IMPORTS_JAX = re.compile(r"(from|import) +(jax|optax|hw3|experiments)")

type Server = subprocess.Popen[str]


@dataclass(frozen=True, kw_only=True)
class Limits(Options):
    """The resources that one submission may use."""

    time_limit: float = option(
        8.0,
        number(0.1, 3600),
        "seconds of CPU time for each top-level statement, step and long list",
        "SECONDS",
    )
    memory_limit: int = option(
        2000, integer(500, 10**6), "megabytes for one submission, on Linux", "MB"
    )

    @property
    def wall_timeout(self) -> float:
        """Seconds of wall-clock time for one step, which stops a submission that is blocked."""
        return 16 + 3 * self.time_limit


@dataclass(frozen=True)
class Grader:
    """The settings that all submissions are graded with.

    Attributes:
        limits: For one submission.
        rubric: It converts results to points.
        seed: Selects the cases; None selects the public ones.
        step_names: The steps to check.
    """

    limits: Limits
    rubric: Rubric
    seed: int | None = None
    step_names: Sequence[str] = tuple(STEPS)

    def grade(self, submissions: Sequence[Submission], job_count: int = 1) -> Iterator[Grade]:
        """Yield each submission's grade, in order, running `job_count` processes at a time.

        Raises:
            OSError: The grader itself failed, for example because its temporary directory is full.
        """
        shared_files = {}  # In a starter directory, `import hw3` finds the student's own file.
        if not is_starter_directory():
            from experiments.grading.starter.template import create_hw3_stub

            shared_files["hw3.py"] = create_hw3_stub()
        idle_servers = SimpleQueue[Server]()

        def grade_with_idle_server(submission: Submission) -> Grade:
            server = idle_servers.get()
            try:
                return self._grade_submission(submission, shared_files, server)
            finally:
                idle_servers.put(server)

        with ExitStack() as stack:
            for _ in range(min(job_count, len(submissions))):
                idle_servers.put(stack.enter_context(_start_server()))
            pool = stack.enter_context(ThreadPoolExecutor(job_count))
            yield from pool.map(grade_with_idle_server, submissions)

    def _grade_submission(
        self, submission: Submission, shared_files: dict[str, str], server: Server
    ) -> Grade:
        results: dict[str, StepResult] = {}
        if submission.error_message:
            results = dict.fromkeys(self.step_names, StepResult(False, submission.error_message))
        files = submission.helpers | shared_files | {f"{SUBMISSION_MODULE}.py": submission.source}
        request = Request(
            directory="",
            step_names=[],
            seed=self.seed,
            time_limit=self.limits.time_limit,
            wall_timeout=self.limits.wall_timeout,
            memory_limit=self.limits.memory_limit,
            imports_jax=any(map(_IMPORTS_JAX.search, submission.sources.values())),
            aborted_statements={},
        )
        while remaining_steps := [name for name in self.step_names if name not in results]:
            with _create_directory(files, self.seed) as directory:
                request = replace(request, directory=directory, step_names=remaining_steps)
                results |= _check_steps(server, request)
        import_remarks = results[IMPORT_STAGE].remarks if IMPORT_STAGE in results else []
        return Grade(
            submission.file,
            {name: results[name] for name in self.step_names},
            self.rubric,
            submission.submitter,
            submission.conclusions,
            [*submission.notes, *import_remarks],
            sources=submission.sources,
        )


def _check_steps(server: Server, request: Request) -> dict[str, StepResult]:
    """Run one worker. Return at least the first step's result, or add to `aborted_statements`."""
    assert server.stdin and server.stdout
    with suppress(BrokenPipeError):  # The next check reports it.
        os.write(server.stdin.fileno(), f"{json.dumps(asdict(request))}\n".encode())
    if not (response := server.stdout.readline()):
        raise OSError(f"the grader's own process exited with status {server.wait()}")
    message_list, exit_status = json.loads(response)
    messages = dict(message_list)  # The last of each name.
    last_statement = messages.pop(STATEMENT_MESSAGE, None)
    if last_statement is None and IMPORT_STAGE not in messages:
        raise OSError(f"the grader's worker exited with status {exit_status} before it started")
    results = {name: StepResult(**fields) for name, fields in messages.items()}
    reason = f"its process exited with status {exit_status}"
    if exit_status == EXIT_TIMEOUT:
        reason = describe_timeout(request.time_limit)
    aborted = request.aborted_statements
    can_retry = len(aborted) < MAX_ABORTED_STATEMENTS and last_statement not in aborted
    if IMPORT_STAGE not in results and can_retry:
        aborted[last_statement] = reason
        return {}
    import_result = results.get(IMPORT_STAGE, StepResult(False, reason))
    if not import_result.passed:
        return dict.fromkeys(request.step_names, import_result)
    # If a later step ended the process, it is the first step of the next worker.
    return {request.step_names[0]: StepResult(False, reason)} | results


@contextmanager
def _start_server() -> Iterator[Server]:
    import_paths = [PROJECT_ROOT, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    environment = os.environ | WORKER_ENVIRONMENT
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, map(str, import_paths)))
    with (
        _create_temporary_directory() as cache_directory,
        subprocess.Popen(
            [sys.executable, "-m", SERVER_MODULE],
            env=environment | {"JAX_COMPILATION_CACHE_DIR": os.path.abspath(cache_directory)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as server,
    ):
        try:
            yield server
        finally:
            server.kill()


@contextmanager
def _create_directory(files: dict[str, str], seed: int | None) -> Iterator[str]:
    """Yield a temporary directory with the code and the fixtures. A full disk raises `OSError`."""
    with _create_temporary_directory() as name:
        directory = Path(name)
        with annotate_write_errors(directory.parent):
            for relative_path, source in files.items():
                path = directory / CODE_DIRECTORY / relative_path
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(source, "utf-8", errors="replace")
            write_fixtures(directory, seed)
            (directory / "free-space").write_bytes(bytes(MIN_FREE_BYTES))
            (directory / "free-space").unlink()
        yield os.path.abspath(name)


def _create_temporary_directory() -> TemporaryDirectory[str]:
    parent = os.environ.get("TMPDIR") or None  # If it is full, `tempfile` would choose another one.
    return TemporaryDirectory(prefix="hw3-", dir=parent, ignore_cleanup_errors=True)
