"""Cross-validation commands against other libraries, an earlier release, and larger inputs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from experiments.benchmarks.datasets import generate_queries, write_hp_shape, write_queries
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row
from experiments.benchmarks.runner import (
    Command,
    SkipError,
    compare,
    create_baseline_command,
    create_hw3_command,
    run_process,
)

EPOCH_COUNT = 30
NDCG_KEY = "mean_ndcg"  # The key in hw3's and the baselines' reports.


def create_study_command(data: Path, *arguments: object, epoch_count: int = EPOCH_COUNT) -> Command:
    """Return the command that cross-validates on `data`, without early stopping."""
    return create_hw3_command(
        "--data", data, "--epochs", epoch_count, "--patience", 0, "--json", *arguments
    )


def measure_studies(inputs: Inputs) -> Iterator[Row]:
    """Compare with the tree libraries under default settings, and with rax."""
    run = partial(compare, repeats=inputs.repeats, run_counts=(2, 1), metrics=[NDCG_KEY])
    for get_folds in (inputs.get_long_folds, inputs.get_short_folds):
        folds = get_folds()
        trees = {
            name: create_baseline_command("cross_validation", name.lower(), folds)
            for name in ("LightGBM", "XGBoost")
        }
        yield from run(
            f"{folds.name}, five folds, defaults",
            create_hw3_command("--data", folds, "--json"),
            trees,
        )
    rax = create_baseline_command("cross_validation", "rax", folds, "--epochs", EPOCH_COUNT)
    job = f"{folds.name}, five folds, {EPOCH_COUNT} epochs"
    yield from run(job, create_study_command(folds), {"rax": rax})


def measure_release(inputs: Inputs) -> Iterator[Row]:
    """Compare the cold and the second run with those of an earlier release."""
    if inputs.release is None:
        raise SkipError("needs --release")
    for get_folds, fold in (
        (inputs.get_long_folds, "all"),
        (inputs.get_long_folds, "1"),
        (inputs.get_short_folds, "all"),
    ):
        command = create_study_command(folds := get_folds(), "--fold", fold)
        yield from compare(
            f"{folds.name}, --fold {fold}, {EPOCH_COUNT} epochs",
            command,
            {"The release": [inputs.release_python, inputs.release / "hw3.py", *command[2:]]},
            repeats=inputs.repeats,
            run_counts=(2, 2),
            metrics=[NDCG_KEY],
        )


def measure_objectives(inputs: Inputs) -> Iterator[Row]:
    """Compare ten epochs of each objective with the same network under rax's loss, in one run."""
    folds = inputs.get_long_folds()
    for name in (
        "lambdarank+attention",
        "pointwise",
        "lambdarank",
        "listnet",
        "listmle",
        "approxndcg",
    ):
        seconds = run_process(create_study_command(folds, "--algo", name, epoch_count=10)).seconds
        row = Row(f"{folds.name}, {name}, ten epochs", [seconds])
        if "+" not in name:
            rax = run_process(
                create_baseline_command(
                    "cross_validation", "rax", folds, "--epochs", 10, "--objective", name
                )
            )
            ratio = (rax.seconds - rax.report["load_seconds"]) / seconds
            notes = f"{ratio:.1f}x without rax's loading"
            row = row._replace(baseline="rax", baseline_values=[rax.seconds], notes=notes)
        yield row


def measure_growth(inputs: Inputs) -> Iterator[Row]:
    """Measure time and memory with one very long query, and with ten times the queries."""
    for length in (20, inputs.scale_count(10_000)):
        path = write_queries(
            inputs.temporary_directory / "uneven.txt", generate_queries([20] * 199 + [length], 5)
        )
        job = f"199 queries of 20 documents and one of {length:,}, five grades"
        yield from compare(job, create_study_command(path), repeats=inputs.repeats)
    if not (inputs.large or inputs.all):
        raise SkipError("ten times the queries needs --large or --all")
    write = partial(write_hp_shape, query_count=inputs.scale_count(1500))
    folds = inputs.large or inputs.get_or_generate("hp-shape-x10", write)
    yield from compare(folds.name, create_study_command(folds), repeats=inputs.repeats)
