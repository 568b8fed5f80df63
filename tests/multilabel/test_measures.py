"""The multilabel metrics."""

import tracemalloc

import numpy as np
import pytest

from experiments.errors import InputError
from experiments.multilabel.measures import LabelRanking


@pytest.mark.parametrize("distinct_score_count", [1, 3, 1000])
@pytest.mark.parametrize("label_count", [2, 3, 11])
def test_metrics_equal_scikit_learn_with_ties_and_empty_items(distinct_score_count, label_count):
    metrics = pytest.importorskip("sklearn.metrics")
    rng = np.random.RandomState(distinct_score_count)
    labels = rng.rand(40, label_count) < rng.rand(40, 1)
    labels[0], labels[1] = False, True
    scores = rng.randint(distinct_score_count, size=labels.shape)
    expected = {
        "ranking_loss": metrics.label_ranking_loss(labels, scores),
        "average_precision": metrics.label_ranking_average_precision_score(labels, scores),
        "coverage": metrics.coverage_error(labels, scores),
    }
    actual = LabelRanking(labels, scores).means()
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


def test_memory_is_independent_of_item_count():
    rng = np.random.default_rng(0)
    labels, scores = rng.random((1000, 3993)) < 0.001, rng.random((1000, 3993), np.float32)
    tracemalloc.start()
    actual = LabelRanking(labels, scores).by_item.coverage
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1.5 * scores.nbytes
    lowest_true_scores = scores.min(axis=1, where=labels, initial=np.inf)
    np.testing.assert_array_equal(actual, (scores >= lowest_true_scores[:, None]).sum(axis=1))


def test_one_error_counts_false_label_tied_at_top():
    labels = [[1, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 0], [0, 0, 0], [1, 1, 1]]
    scores = [[3, 2, 1], [3, 2, 1], [2, 2, 1], [2, 2, 1], [3, 2, 1], [0, 0, 0]]
    assert LabelRanking(labels, scores).by_item.one_error.tolist() == [0, 1, 1, 0, 1, 0]


@pytest.mark.parametrize(
    ("labels", "scores", "message"),
    [
        ([1, 0], [1, 2], "same shape"),
        ([[1, 0]], [[1]], "same shape"),
        ([[2, 0]], [[1, 2]], "0 or 1"),
        ([[1, 0]], [[np.nan, 2]], "finite"),
    ],
)
def test_label_ranking_rejects_invalid_arrays(labels, scores, message):
    with pytest.raises(InputError, match=message):
        LabelRanking(labels, scores)
