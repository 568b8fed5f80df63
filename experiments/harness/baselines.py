"""`--baseline`: columns of the data whose rankings are tested like those of the algorithms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from experiments.data.features import select_columns
from experiments.data.folds import FoldedDataset
from experiments.data.schema import ColumnIndex
from experiments.errors import InputError, format_names
from experiments.harness.experiment import Experiment
from experiments.harness.runs import Run

type BaselineScores = Mapping[str, np.ndarray]  # (rows,) for the entire dataset, by name.


def get_column_names(baselines: Sequence[str]) -> tuple[str, ...]:
    """Return the baselines' columns. A leading minus sign, which reverses the order, is removed."""
    return tuple(name.removeprefix("-") for name in baselines)


def extract_baseline_scores(
    data: FoldedDataset, baselines: Sequence[str], zero_based: bool = False
) -> tuple[FoldedDataset, BaselineScores]:
    """Find the raw values of each baseline's column.

    Args:
        data: Read with `get_column_names(baselines)` as its `extra_columns`.
        baselines: Column names or, for data without names, feature numbers.
        zero_based: Whether the first feature is number 0.

    Returns:
        `data` without those extras, and float64 scores in which missing values rank last.
    """
    if not baselines:
        return data, {}
    columns, scores = get_column_names(baselines), {}
    for name, column in zip(baselines, columns, strict=True):
        values = data.dataset.extras.get(column)
        values = _read_feature(data, column, zero_based) if values is None else values
        values = values.astype(np.float64) * (1 if name == column else -1)
        limit = float(np.abs(values[np.isfinite(values)]).max(initial=0))
        scores[name] = np.nan_to_num(
            values, nan=-2 * limit - 2, neginf=-2 * limit - 1, posinf=2 * limit + 1
        )
    extras = {name: values for name, values in data.dataset.extras.items() if name not in columns}
    return replace(data, dataset=data.dataset.replace_attributes(extras=extras)), scores


def create_baseline_runs(experiment: Experiment, scores: BaselineScores) -> list[Run]:
    """Evaluate each baseline in each fold. Its run is repeated for each seed of an algorithm."""
    evaluator, algo, runs = experiment.evaluator, next(iter(experiment.learners)), []
    reserved_names = {name.lower() for name in experiment.learners}
    for name, values in scores.items():
        if name.lower() in reserved_names:
            raise InputError(f"the baseline {name!r} has the name of an algorithm; rename it")
        for fold in experiment.fold_numbers:
            test = experiment.create_fold(algo, fold).test
            test_scores = values[test.dataset.get_rows(test.indices)]
            metrics = evaluator.compute_metrics(test, test_scores)
            runs += [
                Run(name, fold, job.seed, evaluator.metric.name, metrics, scores=test_scores)
                for job in experiment.list_jobs()
                if (job.algo, job.fold) == (algo, fold)
            ]
    return runs


def _read_feature(data: FoldedDataset, column: str, zero_based: bool) -> np.ndarray:
    dataset, first_number = data.dataset, 0 if zero_based else 1
    if schema := dataset.schema:
        name = ColumnIndex(schema.numeric_names).find(column)
        index, expected = (
            schema.names.index(name) if name else -1,
            format_names(schema.numeric_names),
        )
    else:
        index = int(column) - first_number if column.isdecimal() else -1
        expected = f"the numbers {first_number} to {dataset.feature_count - 1 + first_number}"
    if not 0 <= index < dataset.feature_count:
        raise InputError(
            f"{data.name}: has no numeric feature {column!r}, which --baseline needs; expected one "
            f"of {expected}"
        )
    return select_columns(dataset.features, np.array([index]))[:, 0]
