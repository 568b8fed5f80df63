"""Function calls within one process: the training step, and the course's Python interface."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np

import hw3
from experiments.benchmarks.datasets import generate_queries
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row
from experiments.benchmarks.runner import SkipError, compare, run_process
from experiments.benchmarks.studies import create_study_command
from query import Queries, Query, load_queries

PRODUCT_COUNT = 200


@jax.jit
def _multiply_repeatedly(features: jax.Array, weights: jax.Array) -> jax.Array:
    """Compute only a step's two matrix products, `PRODUCT_COUNT` times."""
    return jax.lax.fori_loop(
        0, PRODUCT_COUNT, lambda _, w: w - 1e-6 * (features.T @ (features @ w)), weights
    )


def _call_for_each(function: Callable[[Query], object], queries: Queries) -> None:
    for query in queries:
        function(query)


def _time_per_item(
    job: str, function: Callable[[], object], item_count: int, inputs: Inputs
) -> Row:
    (row,) = compare(job, function, repeats=inputs.repeats)
    return row._replace(values=[seconds / item_count for seconds in row.values])


def measure_step(inputs: Inputs) -> Iterator[Row]:
    """Time one training query of the long folds, through each interface."""
    folds = inputs.get_long_folds()
    train = load_queries(folds / "Fold1/train.txt")
    features = max(train.get_feature_vectors(), key=len)
    weights = np.full((features.shape[1], hw3.NUM_HIDDEN_UNITS), 0.01, np.float32)
    model = hw3.LambdaRankHW(features.shape[1], seed=0)

    def train_once(query: Query) -> None:
        model.train_once(query.get_feature_vectors(), query, query.get_labels())

    for job, function, step_count in (
        (
            "Only the two matrix products",
            lambda: _multiply_repeatedly(features, weights).block_until_ready(),
            PRODUCT_COUNT,
        ),
        ("train_with_queries", lambda: model.train_with_queries(train, 9), 9 * len(train)),
        ("A Python loop over train_once", partial(_call_for_each, train_once, train), len(train)),
    ):
        yield _time_per_item(job, function, step_count, inputs)
    short_run, long_run = (
        run_process(create_study_command(folds, "--fold", 1, epoch_count=count))
        for count in (1, 41)
    )
    row = Row(
        "The command line, with validation",
        [(long_run.seconds - short_run.seconds) / 40 / len(train)],
        "Theano",
    )
    if isinstance(theano := inputs.create_theano_command(folds, 3, 1), SkipError):
        yield row._replace(status="skipped", notes=str(theano))
    else:
        yield row._replace(
            baseline_values=[run_process(theano).report["epoch_seconds"] / len(train)]
        )


def measure_interfaces(inputs: Inputs) -> Iterator[Row]:
    """Time one call of each function, as the mean over queries of 20 different lengths."""
    model = hw3.LambdaRankHW(64, seed=0)
    functions: dict[str, Callable[[Query], object]] = {
        "train_once": lambda query: model.train_once(
            np.asarray(query.features), query, query.labels
        ),
        "score": model.score,
        "lambda_function": lambda query: model.lambda_function(
            query.labels, np.asarray(query.features)[:, 0]
        ),
        "ndcg": lambda query: hw3.ndcg(np.asarray(query.features)[:, 0], query.labels),
    }
    for bounds in ((5, 30), (50, 300), (600, 1000), (3000, 6000)):
        minimum, maximum = (inputs.scale_count(bound, 5) for bound in bounds)
        lengths = np.linspace(minimum, maximum, 20).astype(int)
        query_sets = [generate_queries(lengths, grade_count) for grade_count in (2, 5)]
        for name, function in functions.items():
            job = f"{name}, {minimum:,} to {maximum:,} documents, two; five grades"
            rows = [
                _time_per_item(
                    job, partial(_call_for_each, function, queries), len(queries), inputs
                )
                for queries in query_sets
            ]
            yield max(rows, key=lambda row: row.status)._replace(
                values=[*rows[0].values, *rows[1].values]
            )
