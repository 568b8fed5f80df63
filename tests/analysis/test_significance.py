"""Intervals and paired randomisation tests."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from experiments.analysis.significance import (
    add_comparison,
    compare_values,
    compute_interval,
    randomisation_test,
)
from experiments.harness.results import ExperimentResult
from experiments.harness.runs import AlgorithmResult, Run
from experiments.metrics.significance import apply_holm_correction


def compute_exact_p_value(differences):
    sums = np.array(list(product([1, -1], repeat=len(differences)))) @ differences
    return np.mean(np.abs(sums) >= abs(differences.sum()) - 1e-12)


def compare_array(values):
    """Compare the algorithms of `values[algorithm, fold, seed, query]`, named "0", "1", ..."""
    results = []
    for index, algorithm_values in enumerate(values):
        runs = [
            Run(str(index), fold, seed, "NDCG@10", {"NDCG@10": algorithm_values[fold, seed]})
            for fold, seed in np.ndindex(values.shape[1:3])
        ]
        results.append(AlgorithmResult.from_runs(runs, np.mean))
    return add_comparison(ExperimentResult(results, [], {})).comparison


@pytest.mark.parametrize("seed", range(5))
def test_p_value_matches_exact_enumeration(seed):
    differences = np.random.default_rng(seed).normal(0.3, 1, 16).round(1)
    few = differences[:9]
    assert randomisation_test(few) == pytest.approx(compute_exact_p_value(few))
    expected = compute_exact_p_value(differences)
    assert randomisation_test(differences) == pytest.approx(expected, abs=0.02)


def test_false_positive_rate_is_near_alpha():
    rng, false_positives = np.random.default_rng(0), []
    for _ in range(300):
        values = rng.beta(0.5, 0.5, (1, 2, 1, 12)) + rng.normal(0, 0.1, (3, 2, 1, 12))
        false_positives.append(any(pair.significant for pair in compare_array(values).pairs))
    assert 0.01 < np.mean(false_positives) < 0.08


def test_detects_real_difference_and_does_not_count_seeds_as_queries():
    values = np.random.default_rng(0).random((2, 5, 1, 20)) * [[[[0.6]]], [[[1.0]]]]
    one_seed, four_seeds = compare_array(values), compare_array(values.repeat(4, axis=2))
    assert (one_seed.pairs[0].first, one_seed.pairs[0].significant) == ("1", True)
    assert one_seed.pairs == four_seeds.pairs
    assert one_seed.intervals["1"] == pytest.approx(four_seeds.intervals["1"])


def test_identical_rankers_tie_on_every_query():
    [pair] = compare_array(np.ones((2, 5, 1, 20))).pairs
    assert (pair.p, pair.ties) == (1, 100)


def test_holm_correction_is_monotonic():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize("query_count", [2, 3, 5, 40, 100_000])
def test_interval_of_equal_folds_matches_scipy(query_count):
    stats = pytest.importorskip("scipy.stats")
    values = np.random.default_rng(0).normal(0.5, 0.02, query_count)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    folds = np.split(values, 1 if query_count < 5 else 5)
    assert compute_interval(folds) == pytest.approx(tuple(expected))


def test_p_values_of_many_rankers_are_exact_and_reproducible():
    """With 19 rankers, there are more resamples than sign assignments for 14 queries."""
    values = {str(k): [row] for k, row in enumerate(np.random.default_rng(0).random((19, 14)))}
    pairs = compare_values(values).pairs
    assert pairs == compare_values(values).pairs
    differences = values[pairs[5].first][0] - values[pairs[5].second][0]
    assert pairs[5].p_uncorrected == pytest.approx(compute_exact_p_value(differences))


def test_latex_table_marks_best_and_significant_means():
    base, noise = np.linspace(0.2, 0.4, 20), np.tile([0.01, -0.01], 10)
    values = {"best": base + 0.3, "tied": base + 0.299 + noise, "weak": base + 0.1, "bm25": base}
    comparison = compare_values({name: [fold] for name, fold in values.items()})
    table = replace(comparison, baseline_columns=("bm25",)).create_mean_table([1], "Test")
    rows = [line.split(" & ")[:2] for line in table.to_latex().splitlines() if " & " in line]
    assert dict(rows[1:]) == {
        "best": r"\textbf{0.6000}$^{\ddagger}$",
        "tied": r"0.5990$^{\ddagger}$",
        "weak": r"0.4000$^{\dagger\ddagger}$",
        "bm25": r"0.3000$^{\dagger}$",
    }
    assert "textbf" not in table.to_markdown() + table.to_csv() + table.to_text()
