"""Weights for a sum of several models' scores, from validation queries.

The candidates are each model alone, and the mean of each two. The result is their mean under

    P(candidate) exp(CONFIDENCE * S / sqrt(n + QUERY_COUNT_OFFSET)),

where P is the probability of drawing its two models from the prior weights, and S is the sum of its
metric over the n validation queries. The noise in S is proportional to sqrt(n). Candidates that
validation cannot distinguish are therefore averaged, and one that is clearly behind gets no weight.
"""

from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import ArrayLike

from experiments.training import Part

CONFIDENCE = 15.0
QUERY_COUNT_OFFSET = 6  # With very few queries, the weights stay close to the prior.
MIN_STD = 1e-6  # A model whose scores vary less within queries is constant.
CALIBRATION_QUERY_COUNT = 200  # Without validation, the scores' scale comes from about this many.


def select_calibration_queries(train: Part, vali: Part) -> Part:
    """Return `vali`, or evenly spaced training queries if it is empty."""
    stride = -(-len(train) // CALIBRATION_QUERY_COUNT)
    return vali if len(vali) else train.select(np.arange(0, len(train), stride))


def fit_coefficients(
    scores: np.ndarray, part: Part, prior: ArrayLike, uses_labels: bool
) -> np.ndarray:
    """Return the factors of the models' scores: each weight over the scores' standard deviation.

    Args:
        scores: (rows, models).
        part: The queries of those rows.
        prior: (models,) weights with a sum of 1.
        uses_labels: Whether to update `prior` by `part`'s metric. It must not be training data.

    Returns:
        (models,) in float32.
    """
    means = np.add.reduceat(scores, part.offsets[:-1], dtype=np.float64) / part.lengths[:, None]
    centered = scores - np.repeat(means, part.lengths, axis=0)
    stds = centered.std(axis=0)
    stds[stds < MIN_STD] = 1
    weights = np.asarray(prior, np.float64)
    if uses_labels:
        weights = _compute_posterior_weights(centered / stds, part, weights)
    return (weights / stds).astype(np.float32)


def sum_scores(scores: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return the (rows,) weighted sum of (rows, models) `scores`. Equal rows stay tied."""
    return (scores * np.asarray(coefficients, np.float64)).sum(axis=1).astype(np.float32)


def _compute_posterior_weights(scores: np.ndarray, part: Part, prior: np.ndarray) -> np.ndarray:
    pairs = np.array(list(combinations_with_replacement(np.flatnonzero(prior), 2)))
    candidates = np.eye(len(prior))[pairs].mean(axis=1)
    totals = np.array(
        [part.compute_query_metrics(sum_scores(scores, weights)).sum() for weights in candidates]
    )
    probabilities = prior[pairs].prod(axis=1) * np.where(pairs[:, 0] == pairs[:, 1], 1, 2)
    rate = CONFIDENCE / (len(part) + QUERY_COUNT_OFFSET) ** 0.5
    posterior = probabilities * np.exp(rate * (totals - totals.max()))
    return posterior @ candidates / posterior.sum()
