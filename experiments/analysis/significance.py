"""Confidence intervals and paired randomisation tests over the test queries.

Per-query values are averaged over the seeds first, so seeds never count as additional queries.
Every fold has the same weight.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from experiments.harness.comparison import Comparison
from experiments.harness.results import ExperimentResult
from experiments.harness.runs import FoldValues
from experiments.metrics.significance import ALPHA, randomisation_test, run_paired_tests

__all__ = [
    "add_comparison",
    "compare_values",
    "compute_interval",
    "compute_mean",
    "randomisation_test",
]


def add_comparison(result: ExperimentResult) -> ExperimentResult:
    """Return a copy of `result` with its `comparison`, whose means are each `mean_ndcg`."""
    values = {algorithm.algo: algorithm.per_query() for algorithm in result.results}
    comparison = compare_values(values, result.baselines)
    means = comparison.means | {algorithm.algo: algorithm.mean_ndcg for algorithm in result.results}
    columns = tuple(algorithm.algo for algorithm in result.results if algorithm.is_baseline)
    return replace(result, comparison=replace(comparison, means=means, baseline_columns=columns))


def compare_values(
    values: Mapping[str, FoldValues], baselines: Mapping[str, FoldValues] = {}
) -> Comparison:
    """Test every pair of algorithms, with Holm's correction for the number of pairs.

    Args:
        values: For each algorithm, one (queries,) array for each fold.
        baselines: The same for rankers that get a mean and an interval, but no tests.

    Returns:
        The comparison.
    """
    rows = {**values, **baselines}
    flat_values = {name: np.concatenate(folds) for name, folds in values.items()}
    return Comparison(
        means={name: compute_mean(folds) for name, folds in rows.items()},
        intervals={name: compute_interval(folds) for name, folds in rows.items()},
        fold_means={name: [float(fold.mean()) for fold in folds] for name, folds in rows.items()},
        pairs=run_paired_tests(flat_values, _compute_query_weights(next(iter(values.values())))),
    )


def compute_mean(folds: FoldValues) -> float:
    """Return the mean of the folds' means, from one (queries,) array for each fold."""
    return float(np.average(np.concatenate(folds), weights=_compute_query_weights(folds)))


def compute_interval(folds: FoldValues) -> tuple[float, float]:
    """Return Student's 95% interval for `compute_mean(folds)`, clipped to [0, 1]."""
    values = np.concatenate(folds)
    if len(values) < 2:
        return 0.0, 1.0
    standard_error = values.std(ddof=1) * np.linalg.norm(_compute_query_weights(folds))
    mean, margin = compute_mean(folds), float(_compute_t_quantile(len(values) - 1) * standard_error)
    return max(mean - margin, 0.0), min(mean + margin, 1.0)


def _compute_query_weights(folds: FoldValues) -> np.ndarray:
    return np.concatenate([np.full(len(fold), 1 / (len(fold) * len(folds))) for fold in folds])


def _compute_t_quantile(degrees_of_freedom: int) -> float:
    """Return the t with P(|T| > t) = ALPHA, by numerical integration, without SciPy.

    With n degrees of freedom and t = sqrt(n) tan(a), the density of a is cos(a)^(n - 1).
    """
    scale = np.sqrt(degrees_of_freedom)
    angles = np.linspace(0, min(np.pi / 2, 12 / scale), 50_001)
    cumulative = np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (degrees_of_freedom - 1))
    return float(scale * np.tan(np.interp((1 - ALPHA) * cumulative[-1], cumulative, angles[1:])))
