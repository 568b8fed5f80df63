"""Measures whether a student's update follows the lambdas, by training on easy queries."""

from typing import NamedTuple

import numpy as np

from experiments.metrics.ranking import ndcg
from experiments.training.course.instances import CourseInstance
from query import Queries, Query

FEATURE_COUNT = 64  # As in the course's data.
MAX_EPOCHS = 30
MIN_CORRELATION = 0.3  # An update in a random direction stays below it.


class TrainingEffect(NamedTuple):
    """The change in the scores after a few epochs.

    Attributes:
        ndcg_before: The mean NDCG before training.
        ndcg_after: The mean NDCG after it.
        correlation: Between the labels and the changes in score, within queries.
    """

    ndcg_before: float
    ndcg_after: float
    correlation: float

    @property
    def decreases_loss(self) -> bool:
        """Whether the scores moved toward the labels, or the ranking became nearly ideal.

        A small learning rate may not change the ranking, and a large one may saturate tanh.
        """
        return self.correlation > MIN_CORRELATION or self.ndcg_after > max(self.ndcg_before, 0.95)

    @property
    def increases_loss(self) -> bool:
        """Whether the scores moved away from the labels."""
        return self.correlation < -MIN_CORRELATION

    @property
    def increases_ndcg(self) -> bool:
        """Whether the loss decreased, and the mean NDCG increased too."""
        return self.decreases_loss and self.ndcg_after > self.ndcg_before

    def __str__(self) -> str:
        return f"NDCG went from {self.ndcg_before:.2f} to {self.ndcg_after:.2f} on easy queries"


def measure_training_effect(instance: CourseInstance) -> TrainingEffect | None:
    """Train until NDCG has changed by 0.1. Return None if `instance` cannot train and score."""
    train_epoch = instance.find_epoch_function()
    if train_epoch is None:
        return None
    queries = _generate_easy_queries()
    labels = np.array(queries.get_labels())

    def compute_scores() -> np.ndarray:
        return np.array([instance.score_query(query) for query in queries], float)

    initial_scores = compute_scores()
    initial_ndcg = _compute_mean_ndcg(initial_scores, labels)
    for _ in range(MAX_EPOCHS):
        train_epoch(queries)
        scores = compute_scores()
        correlation = _compute_correlation(scores - initial_scores, labels)
        effect = TrainingEffect(initial_ndcg, _compute_mean_ndcg(scores, labels), correlation)
        if abs(effect.ndcg_after - initial_ndcg) > 0.1 and abs(correlation) > MIN_CORRELATION:
            break
    return effect


def _generate_easy_queries() -> Queries:
    """Eight queries of 16 documents. Eight features are higher for the four relevant ones."""
    rng, queries = np.random.RandomState(0), []
    for qid in range(1, 9):
        labels, features = rng.permutation(16) < 4, rng.uniform(0, 0.6, (16, FEATURE_COUNT))
        features[labels, :8] += 0.4
        queries.append(Query(qid, features.astype(np.float32), labels))
    return Queries.of(queries)


def _compute_mean_ndcg(scores: np.ndarray, labels: np.ndarray) -> float:
    """Both arrays are (queries, documents)."""
    return float(np.mean([ndcg(s, y, len(y)) for s, y in zip(scores, labels, strict=True)]))


def _compute_correlation(changes: np.ndarray, labels: np.ndarray) -> float:
    """Both arrays are (queries, documents), and are centered within each query."""
    a, b = (values - values.mean(axis=1, keepdims=True) for values in (changes, labels))
    return float(np.sum(a * b) / (np.linalg.norm(a) * np.linalg.norm(b) or 1))
