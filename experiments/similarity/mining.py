"""Batch losses, and the mining of triplets within a batch."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.errors import InputError
from experiments.similarity import losses
from experiments.similarity.settings import MINING_STRATEGIES


class BatchLoss(NamedTuple):
    """The loss of one batch, and how many of its comparisons contribute to it.

    Attributes:
        value: The scalar loss.
        active_count: The number of comparisons that violate their margin.
        comparison_count: The number of comparisons in the batch.
    """

    value: Array
    active_count: Array
    comparison_count: Array


def sum_batch_losses(*terms: BatchLoss) -> BatchLoss:
    """Return the sum of several loss terms, and of their counts."""
    return BatchLoss(*(sum(values[1:], values[0]) for values in zip(*terms, strict=True)))


def average_losses(values: Array) -> BatchLoss:
    """Return the mean of (examples,) losses, without mining."""
    return BatchLoss(values.mean(), jnp.sum(values > 0), jnp.asarray(values.size))


def compute_softmax_loss(positive_scores: Array, scores: Array, is_negative: Array) -> BatchLoss:
    """Compute the mean softmax loss of n anchors against in-batch negatives.

    Args:
        positive_scores: (n,): the score of each anchor's match.
        scores: (n, m): the scores of m candidates.
        is_negative: (n, m): which candidates are negatives.

    Returns:
        The loss. An anchor is active if a negative scores at least as high as its positive.
    """
    is_active = jnp.any(is_negative & (scores >= positive_scores[:, None]), axis=1)
    value = losses.softmax(positive_scores, scores, is_negative).mean()
    return BatchLoss(value, is_active.sum(), is_negative.any(axis=1).sum())


def mine_triplets(
    positive_distances: Array, distances: Array, is_negative: Array, margin: float, mining: str
) -> BatchLoss:
    """Compute the triplet loss of n (anchor, positive) pairs, over the mined negatives.

    Args:
        positive_distances: (n,): the distance from each anchor to its positive.
        distances: (n, m): the distances from each anchor to m candidates.
        is_negative: (n, m): which candidates are negatives.
        margin: The triplet margin.
        mining: Which negatives of row i to select.
            "fixed": the first from column i on, cyclically, whatever its distance.
            "all": those that violate the margin, so that satisfied ones do not dilute the mean.
            "semi-hard": those of them that are no nearer than the positive, as in FaceNet.
            "hardest": the nearest.

    Returns:
        The mean loss of the selected triplets. The counts cover all triplets.
    """
    values = losses.margin_ranking(distances, positive_distances[:, None], 1, margin)
    is_active = is_negative & (values != 0)  # NaN is active, so that divergence reaches the loss.
    row, column = jnp.indices(distances.shape)

    def select_minimum(keys: Array) -> Array:
        minimum_column = jnp.where(is_negative, keys, jnp.inf).argmin(axis=1, keepdims=True)
        return is_negative & (column == minimum_column)

    match mining:
        case "fixed":
            is_selected = select_minimum((column - row) % distances.shape[1])
        case "all":
            is_selected = is_active
        case "semi-hard":
            is_selected = is_active & ~(distances < positive_distances[:, None])
        case "hardest":
            is_selected = select_minimum(distances)
        case _:
            raise InputError(
                f"mining must be one of {', '.join(MINING_STRATEGIES)}, got {mining!r}"
            )
    value = jnp.sum(values, where=is_selected) / jnp.maximum(is_selected.sum(), 1)
    return BatchLoss(value, is_active.sum(), is_negative.sum())


def find_positive_pairs(classes: np.ndarray) -> np.ndarray:
    """Return (pairs, 2): every ordered pair of different indices whose `classes` are equal."""
    return np.argwhere((classes[:, None] == classes[None, :]) & ~np.eye(len(classes), dtype=bool))


def mine_class_triplets(
    embeddings: Array,
    classes: Array | np.ndarray,
    pairs: np.ndarray,
    margin: float,
    mining: str,
    squared: bool = True,
) -> BatchLoss:
    """Apply `mine_triplets` to a batch in which every row of another class is a negative.

    Args:
        embeddings: (n, embedding_dim).
        classes: (n,).
        pairs: (pairs, 2): the rows of each anchor and positive. A pair of two different classes is
            ignored, so that every batch can have the same shape.
        margin: The triplet margin.
        mining: See `mine_triplets`.
        squared: Whether the margin applies to the squared or to the plain Euclidean distance.

    Returns:
        The loss.
    """
    distances = losses.compute_squared_distances(embeddings, embeddings)
    distances = distances if squared else jnp.sqrt(jnp.maximum(distances, 1e-16))
    anchors, positives = pairs.T
    is_match = classes[anchors] == classes[positives]
    is_negative = is_match[:, None] & (classes[anchors][:, None] != classes[None, :])
    positive_distances = distances[anchors, positives]
    return mine_triplets(positive_distances, distances[anchors], is_negative, margin, mining)
