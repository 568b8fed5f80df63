"""Times commands and function calls, and compares hw3 with baselines."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from experiments.benchmarks.results import Row

ROOT = Path(__file__).resolve().parents[2]
BASELINE_DIRECTORY = ROOT / "experiments/benchmarks/baselines"
OUTPUT_PLACEHOLDER = Path("{output}")  # In a command: replaced by a path that is new for each run.
TIME_BUDGET_SECONDS = 45  # A program that has run this long in total is not repeated.

# On Linux a child inherits its parent's peak memory, so a minimal process starts each command.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(f"\\n{time.perf_counter() - start} {peak_bytes}", end="")
sys.exit(os.waitstatus_to_exitcode(status))
"""

type Command = Sequence[object]
type Program = Command | Callable[[], object] | SkipError


class SkipError(Exception):
    """An input or a baseline is not available. As a `Program`, it yields a skipped row."""


class Measurement(NamedTuple):
    """One run of a program. A function call has no `peak_bytes` and no `report`.

    Attributes:
        seconds: The wall-clock time, or the report's "timed_seconds" if the program timed itself.
        peak_bytes: The peak resident memory.
        report: The JSON object on the last line of stdout, if there is one.
    """

    seconds: float
    peak_bytes: int = 0
    report: Mapping[str, Any] = {}


def create_hw3_command(*arguments: object) -> Command:
    """Return the command `python hw3.py ARGUMENTS`."""
    return [sys.executable, ROOT / "hw3.py", *arguments]


def create_python_command(code: str, *arguments: object) -> Command:
    """Return the command that runs `code` with `arguments` in `sys.argv[1:]`."""
    return [sys.executable, "-c", code, *arguments]


def create_baseline_command(module: str, *arguments: object) -> Command:
    """Return the command that runs a module of `baselines`."""
    return [sys.executable, "-m", f"experiments.benchmarks.baselines.{module}", *arguments]


def run_process(command: Command, cache_directory: str | None = None) -> Measurement:
    """Run `command` until it exits, and return its time, peak memory and report.

    Args:
        command: The arguments, which are converted to strings. It runs in the repository's root.
        cache_directory: Its `XDG_CACHE_HOME`. By default, an empty temporary directory.

    Raises:
        ChildProcessError: If the exit status is not 0.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        environment = os.environ | {
            "XDG_CACHE_HOME": cache_directory or temporary_directory,
            "HW3_CACHE": "on",
        }
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        arguments = [
            str(argument).replace(str(OUTPUT_PLACEHOLDER), f"{temporary_directory}/output")
            for argument in command
        ]
        launcher = [sys.executable, "-S", "-c", _LAUNCHER, *arguments]
        process = subprocess.run(
            launcher, capture_output=True, text=True, env=environment, cwd=ROOT
        )
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2]
        raise ChildProcessError(f"exit status {process.returncode}: {last_line[:300]}")
    output, _, usage = process.stdout.rpartition("\n")
    last_line, (seconds, peak_bytes) = output.strip().rpartition("\n")[2], usage.split()
    report = json.loads(last_line) if last_line.startswith("{") else {}
    return Measurement(report.get("timed_seconds", float(seconds)), int(peak_bytes), report)


def time_call[T](function: Callable[[], T]) -> tuple[float, T]:
    """Return the seconds that one call takes, and its result."""
    start, result = time.perf_counter(), function()
    return time.perf_counter() - start, result


def _measure_repeatedly(program: Program, run_count: int) -> Iterator[list[Measurement]]:
    """Yield the `run_count` runs of a command on a new cache, or one call after a warm-up call."""
    if isinstance(program, SkipError):
        raise program
    if callable(program):
        program()
        while True:
            yield [Measurement(time_call(program)[0])]
    while True:
        with tempfile.TemporaryDirectory() as cache_directory:
            runs = [run_process(program, cache_directory) for _ in range(run_count)]
        yield runs


def measure_interleaved(
    programs: Sequence[tuple[Program, int]], repeat_count: int
) -> list[list[Measurement] | Exception]:
    """Run programs in rotation, so that a change in the machine's load affects all of them.

    Args:
        programs: Each program, and the number of its consecutive runs that share a cache.
        repeat_count: The maximum number of repetitions; see `TIME_BUDGET_SECONDS`.

    Returns:
        For each program, the median of each of its consecutive runs, or the error that it raised.
    """
    samplers = [_measure_repeatedly(*program) for program in programs]
    samples: list[list[list[Measurement]]] = [[] for _ in programs]
    elapsed_seconds, errors = [0.0] * len(programs), {}
    for index in [*range(len(programs))] * repeat_count:
        if index not in errors and elapsed_seconds[index] < TIME_BUDGET_SECONDS:
            try:
                seconds, runs = time_call(samplers[index].__next__)
            except Exception as error:
                errors[index] = error
            else:
                samples[index].append(runs)
                elapsed_seconds[index] += seconds
    return [
        errors.get(index) or [_select_median(runs) for runs in zip(*sample, strict=True)]
        for index, sample in enumerate(samples)
    ]


def _select_median(runs: Sequence[Measurement]) -> Measurement:
    median_seconds = statistics.median_low(run.seconds for run in runs)
    return next(run for run in runs if run.seconds == median_seconds)


def create_error_row(job: str, error: Exception) -> Row:
    """Return a skipped row if an input or an optional library is missing, or else a failed row."""
    is_missing = re.search(r"No module named '(?!experiments)|is not installed", str(error))
    if is_missing or isinstance(error, SkipError):
        return Row(job, status="skipped", notes=str(error).rpartition("Error: ")[2])
    return Row(job, status="failed", notes=f"{type(error).__name__}: {error}")


def compare(
    job: str,
    program: Program,
    baselines: Mapping[str, Program] = {},
    *,
    repeats: int,
    run_counts: tuple[int, int] = (1, 1),
    targets: Mapping[str, Sequence[float]] = {},
    metrics: Sequence[str] = (),
    higher_metric: str = "",
) -> Iterator[Row]:
    """Time hw3 and its baselines, and yield a row for each baseline, or one row without any.

    Args:
        job: The rows' description.
        program: hw3's command or function.
        baselines: Commands or functions, by name.
        repeats: The maximum number of repetitions.
        run_counts: For hw3 and for the baselines: 1 for a cold run, or 2 to add a second run.
        targets: The minimum ratios, by baseline.
        metrics: The keys of the programs' JSON reports to show in the notes.
        higher_metric: One of `metrics`. Unless hw3's value is higher, the targets are missed.
    """
    programs = [(program, run_counts[0]), *((item, run_counts[1]) for item in baselines.values())]
    runs, *all_baseline_runs = measure_interleaved(programs, repeats)
    if isinstance(runs, Exception):
        yield create_error_row(job, runs)
        return
    row = Row(job, [run.seconds for run in runs], notes=_describe_runs(runs[:1], metrics))
    if not baselines:
        yield row
    for name, baseline_runs in zip(baselines, all_baseline_runs, strict=True):
        row = row._replace(baseline=name, targets=targets.get(name, ()))
        if isinstance(baseline_runs, Exception):
            error_row = create_error_row(job, baseline_runs)
            yield row._replace(status=error_row.status, notes=error_row.notes)
            continue
        pair, status = (runs[0], baseline_runs[0]), ""
        if higher_metric and get_metric(pair[0], higher_metric) <= get_metric(
            pair[1], higher_metric
        ):
            status = f"missed: {higher_metric} is not higher"
        values, notes = [run.seconds for run in baseline_runs], _describe_runs(pair, metrics)
        yield row._replace(baseline_values=values, status=status, notes=notes)


def get_metric(run: Measurement, key: str) -> float:
    """Return `key` from `run.report`, or else from the first entry of its "results"."""
    return run.report[key] if key in run.report else run.report["results"][0][key]


def _describe_runs(runs: Sequence[Measurement], metrics: Sequence[str]) -> str:
    notes = [
        f"{key} " + " / ".join(f"{get_metric(run, key):.4f}" for run in runs) for key in metrics
    ]
    if all(run.peak_bytes for run in runs):
        notes.append(" / ".join(f"{run.peak_bytes / 1e6:,.0f}" for run in runs) + " MB")
    return ", ".join(notes)
