"""The additional rankers against tuned LightGBM, and against allRank's and PT-Ranking's code."""

import sys
from collections.abc import Iterator

from experiments.benchmarks.cli import main
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row
from experiments.benchmarks.runner import (
    BASELINE_DIRECTORY,
    compare,
    create_baseline_command,
    create_hw3_command,
    run_process,
)
from experiments.benchmarks.studies import NDCG_KEY
from experiments.benchmarks.targets import create_epoch_command

EPOCH_DATA_SETS = ("mq2008", "mq2007-85")
DATA_SETS = (*EPOCH_DATA_SETS, "yandex-pool", "robust03-old", "td2003", "mslr", "clueweb09")


def measure_rankers(inputs: Inputs) -> Iterator[Row]:
    """Time `recommended`; with --all, also the trees; with --libraries, single epochs."""
    variants = {"recommended": "views"} | (
        {"blend": "views", "lambdamart": "lightgbm"} if inputs.all else {}
    )
    for name in DATA_SETS:
        folds = inputs.get_folds(name)
        for algorithm, variant in variants.items():
            baseline = [
                sys.executable,
                BASELINE_DIRECTORY.with_name("peers") / "tree_peer.py",
                variant,
                folds,
            ]
            yield from compare(
                f"{name}, {algorithm}, five folds",
                create_hw3_command("--data", folds, "--algo", algorithm, "--json"),
                {f"tree_peer.py {variant}": baseline},
                repeats=inputs.repeats,
                metrics=[NDCG_KEY],
            )
        if name not in EPOCH_DATA_SETS:
            continue
        if inputs.libraries is None:
            yield Row(
                f"{name}, one epoch",
                (),
                "allRank, PT-Ranking",
                status="skipped",
                notes="needs --libraries",
            )
            continue
        train = folds / "Fold1/train.txt"
        report = run_process(
            create_baseline_command("ranking_libraries", inputs.libraries, train)
        ).report
        for algorithm, seconds_by_library in report.items():
            seconds = run_process(create_epoch_command(train, algorithm, 1, 3)).seconds
            for library, library_seconds in seconds_by_library.items():
                yield Row(f"{name}, {algorithm}, one epoch", [seconds], library, [library_seconds])


if __name__ == "__main__":
    main("rankers")
