"""Prints the seconds of one training epoch as JSON, without loading, compiling or validation.

python -m experiments.benchmarks.epoch_timer TRAIN_FILE ALGORITHM BATCH_QUERIES EPOCHS
"""

import json
import sys
from itertools import islice

import jax
import numpy as np

import hw3
from experiments.benchmarks.runner import time_call
from experiments.console.options import configured
from experiments.io.sources import read_dataset
from experiments.training.part import Part


def time_epoch(path: str, algorithm: str, batch_queries: int, epoch_count: int) -> float:
    """Return the mean seconds that each of `epoch_count` epochs adds to a training of one epoch."""
    dataset, learner = read_dataset(path), hw3.RANKERS[algorithm]
    scaling = learner.fit_scaling(dataset, np.arange(len(dataset)), dataset.feature_count)
    train = Part.of(dataset, scaling)
    vali = train.select(np.arange(0))

    def run_epochs(count: int) -> None:
        stages = configured(learner, {"batch_queries": batch_queries, "epochs": count}).stages(
            train, vali
        )
        *_, model = islice(stages, count)
        jax.block_until_ready(dict(model.params))

    # The first call compiles. Use the minimum: overestimating `setup_seconds` would favor hw3.
    setup_seconds = min(time_call(lambda: run_epochs(1))[0] for _ in range(3))
    seconds = time_call(lambda: run_epochs(1 + epoch_count))[0] - setup_seconds
    if seconds <= 0:
        raise ValueError(f"{epoch_count} epochs are too short to time: got {seconds:.3g} s")
    return seconds / epoch_count


if __name__ == "__main__":
    path, algorithm, *counts = sys.argv[1:]
    print(json.dumps({"timed_seconds": time_epoch(path, algorithm, *map(int, counts))}))
