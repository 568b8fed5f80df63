"""The cases that have a speed or memory target, on the CPU and on a GPU."""

import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row, format_status
from experiments.benchmarks.runner import (
    Command,
    SkipError,
    compare,
    create_baseline_command,
    create_hw3_command,
    create_python_command,
    run_process,
)
from experiments.benchmarks.studies import EPOCH_COUNT, NDCG_KEY, create_study_command

MAX_SECOND_READ_SECONDS = 1
MAX_PEAK_GIGABYTES = 1.4
_TIME_READING = """
import json, sys, time
{}
start = time.perf_counter()
data = read(sys.argv[1])
print(json.dumps(dict(timed_seconds=time.perf_counter() - start)))
"""
_PRINT_BACKEND = "import jax, json; print(json.dumps({'backend': jax.default_backend()}))"


def count_lines(path: Path) -> int:
    """Return the number of lines. Reading them also loads the file into the page cache."""
    with path.open("rb") as file:
        return sum(1 for _ in file)


@cache
def has_gpu() -> bool:
    """Return whether JAX uses a GPU. A subprocess checks, so this process holds no GPU memory."""
    return run_process(create_python_command(_PRINT_BACKEND)).report["backend"] == "gpu"


def create_epoch_command(
    path: Path, algorithm: str, batch_queries: int, epoch_count: int
) -> Command:
    """Return the command that reports the mean time of `epoch_count` epochs on a LETOR file."""
    module = "experiments.benchmarks.epoch_timer"
    return [sys.executable, "-m", module, path, algorithm, batch_queries, epoch_count]


def measure_reading(inputs: Inputs) -> Iterator[Row]:
    """Read a large LETOR file twice. Neither imports nor XGBoost's first, tiny call are timed."""
    path = inputs.get_web_fold() / "train.txt"
    reader = _TIME_READING.format("from experiments.io.sources import read_dataset as read")
    xgboost = _TIME_READING.format(
        "import numpy; from xgboost import DMatrix as read; read(numpy.eye(2))"
    )
    for row in compare(
        f"Read {count_lines(path):,} raw LETOR rows",
        create_python_command(reader, path),
        {"XGBoost": create_python_command(xgboost, f"{path}?format=libsvm")},
        repeats=inputs.repeats,
        run_counts=(2, 1),
        targets={"XGBoost": [2]},
    ):
        yield row._replace(values=row.values[:1])
        if row.values:
            yield row._replace(
                job="The same file again",
                values=row.values[1:],
                targets=f"under {MAX_SECOND_READ_SECONDS} s",
                status=format_status(row.values[1] < MAX_SECOND_READ_SECONDS),
                notes="",
            )


def measure_batched_epoch(inputs: Inputs) -> Iterator[Row]:
    """Train with mini-batches, on the device that JAX selects."""
    path = inputs.get_web_fold() / "train.txt"
    device, epoch_count = ("cuda", 30) if has_gpu() else ("cpu", 3)
    yield from compare(
        f"{path.parent.name}, an epoch with --batch-queries 64, {device}",
        create_epoch_command(path, "lambdarank", 64, epoch_count),
        {"PyTorch": create_baseline_command("batched_lambdarank", path, device, epoch_count)},
        repeats=inputs.repeats,
        targets={"PyTorch": [2]},
    )


def measure_peak_memory(inputs: Inputs) -> Iterator[Row]:
    """Compare a study's peak resident memory with the size of its features."""
    fold = inputs.get_web_fold()
    run = run_process(create_study_command(fold, epoch_count=2))
    row_count = sum(count_lines(fold / f"{role}.txt") for role in ("train", "vali", "test"))
    gigabytes = run.peak_bytes / 1e9
    yield Row(
        f"{fold.name}, peak memory of a study",
        [gigabytes],
        "Its features as float32",
        [4 * row_count * run.report["data"]["features"] / 1e9],
        f"at most {MAX_PEAK_GIGABYTES} GB",
        format_status(gigabytes <= MAX_PEAK_GIGABYTES),
        unit="GB",
    )


def measure_recommended(inputs: Inputs) -> Iterator[Row]:
    """Train `recommended` on many short queries, against LightGBM's defaults."""
    folds = inputs.get_folds("boatrace")
    yield from compare(
        "boatrace, one fold, recommended",
        create_hw3_command("--data", folds, "--fold", 1, "--algo", "recommended", "--json"),
        {"LightGBM": create_baseline_command("cross_validation", "lightgbm", folds, "--fold", 1)},
        repeats=inputs.repeats,
        run_counts=(2, 1),
        targets={"LightGBM": [1, 2]},
        metrics=[NDCG_KEY],
        higher_metric=NDCG_KEY,
    )


def measure_long_homework(inputs: Inputs) -> Iterator[Row]:
    """Run the homework on long queries."""
    folds = inputs.get_long_folds()
    yield from compare(
        f"{folds.name}, five folds, {EPOCH_COUNT} epochs",
        create_study_command(folds),
        {
            "PyTorch": create_baseline_command(
                "cross_validation", "torch", folds, "--epochs", EPOCH_COUNT
            ),
            "Theano": inputs.create_theano_command(folds, EPOCH_COUNT),
        },
        repeats=inputs.repeats,
        run_counts=(2, 1),
        targets={"PyTorch": [4, 5], "Theano": [12]},
        metrics=[NDCG_KEY],
    )


def measure_short_homework(inputs: Inputs) -> Iterator[Row]:
    """Run the homework on short queries."""
    folds = inputs.get_short_folds()
    yield from compare(
        f"{folds.name}, five folds, {EPOCH_COUNT} epochs",
        create_study_command(folds),
        {"Theano": inputs.create_theano_command(folds, EPOCH_COUNT)},
        repeats=inputs.repeats,
        run_counts=(2, 1),
        targets={"Theano": [6]},
        metrics=[NDCG_KEY],
    )


def measure_short_defaults(inputs: Inputs) -> Iterator[Row]:
    """Run hw3 and LightGBM with their defaults, including early stopping."""
    folds = inputs.get_short_folds()
    for row in compare(
        f"{folds.name}, five folds, defaults, second run",
        create_hw3_command("--data", folds, "--json"),
        {"LightGBM": create_baseline_command("cross_validation", "lightgbm", folds)},
        repeats=inputs.repeats,
        run_counts=(2, 1),
        targets={"LightGBM": [2]},
        metrics=[NDCG_KEY],
    ):
        yield row._replace(values=row.values[1:])


def measure_gpu_seeds(inputs: Inputs) -> Iterator[Row]:
    """Train 100 models, which may take at most three times as long as five."""
    if not has_gpu():
        raise SkipError("JAX has no GPU")
    for get_folds in (inputs.get_long_folds, inputs.get_short_folds):
        folds = get_folds()
        yield from compare(
            f"{folds.name}, 100 models (--seeds 20), {EPOCH_COUNT} epochs",
            create_study_command(folds, "--seeds", 20),
            {"hw3, five models": create_study_command(folds)},
            repeats=inputs.repeats,
            run_counts=(2, 2),
            targets={"hw3, five models": [1 / 3, 1 / 3]},
        )


def measure_gpu_epoch(inputs: Inputs) -> Iterator[Row]:
    """Train with mini-batches, against PyTorch on the same GPU."""
    if not has_gpu():
        raise SkipError("JAX has no GPU")
    yield from measure_batched_epoch(inputs)
