import numpy as np
import pytest

pytest.importorskip("sklearn")

from scipy.sparse import csr_array
from sklearn.metrics import roc_auc_score

from experiments.similarity import metrics


def test_best_threshold_maximizes_accuracy():
    rng = np.random.default_rng(0)
    for _ in range(20):
        scores, labels = rng.integers(6, size=30) / 5, rng.permutation(30) < rng.integers(1, 30)
        correct_count = np.sum((scores > metrics.find_best_threshold(scores, labels)) == labels)
        assert correct_count == max(np.sum((scores > t) == labels) for t in [-1, *scores])


def test_class_retrieval_matches_definitions(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_BLOCK_SCORES", 200)
    rng = np.random.default_rng(0)
    classes = np.append(rng.integers(4, size=39), 4)  # The last is alone in its class: no query.
    embeddings = rng.normal(size=(40, 5)) + np.eye(5)[classes]
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    scores = np.array([np.delete(embeddings @ embeddings[k], k) for k in range(39)])
    is_match = np.array([np.delete(classes == classes[k], k) for k in range(39)])
    ranked_matches = np.take_along_axis(is_match, np.argsort(-scores), axis=1)
    match_ranks = [np.flatnonzero(row) + 1 for row in ranked_matches]
    expected = {
        "recall_at_1": np.mean([ranks[0] == 1 for ranks in match_ranks]),
        "map": np.mean([np.mean(np.arange(1, len(ranks) + 1) / ranks) for ranks in match_ranks]),
        "auc": roc_auc_score(is_match.ravel(), scores.ravel()),
    }
    actual = metrics.evaluate_class_retrieval(embeddings, classes)
    assert actual == pytest.approx(expected, abs=1e-4)


def test_duplicate_retrieval_matches_worked_example():
    scores = np.zeros((13, 13))
    scores[0, :5] = 9, 5, 7, 6, 1  # Without itself, its duplicates 1 and 3 rank third and second.
    scores[1, 0] = 1
    duplicates = csr_array((np.ones(4, bool), ([0, 0, 1, 3], [1, 3, 0, 0])), (13, 13))
    tied_reciprocal_rank = np.mean(1 / np.arange(1, 13))  # For text 3, all twelve others tie.
    expected = {
        "recall_at_1": (0 + 1 + 1 / 12) / 3,
        "recall_at_10": (1 + 1 + 10 / 12) / 3,
        "mrr": (1 / 2 + 1 + tied_reciprocal_rank) / 3,
    }
    actual = metrics.evaluate_duplicate_retrieval(scores.__getitem__, duplicates)
    assert actual == pytest.approx(expected)


def test_collapsed_embeddings_score_as_random_ranking():
    actual = metrics.evaluate_class_retrieval(np.ones((6, 1)), np.array([0, 0, 1, 1, 2, 2]))
    assert (actual["recall_at_1"], actual["auc"]) == pytest.approx((0.2, 0.5))
