"""Distances between embeddings, and the losses that rank them.

RankNet requires one score to exceed another; these losses require one distance to be below another.
Embeddings have the shape (..., embedding_dim). Every distance and loss has the shape (...).
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.nn import logsumexp, relu, softplus

from experiments.errors import InputError

type Distance = Callable[[Array, Array], Array]


def l2_normalize(vectors: Array) -> Array:
    """Return v / |v| along the last axis. A zero vector stays zero."""
    return vectors / optax.safe_norm(vectors, 1e-12, axis=-1, keepdims=True)


def _validate_shapes(a: Array, b: Array) -> None:
    if a.shape != b.shape:
        raise InputError(f"expected embeddings of the same shape, got {a.shape} and {b.shape}")


def squared(a: Array, b: Array) -> Array:
    """Return the squared Euclidean distance, sum((a - b)^2), along the last axis."""
    _validate_shapes(a, b)
    return jnp.sum((a - b) ** 2, axis=-1)


def euclidean(a: Array, b: Array) -> Array:
    """Return the Euclidean distance, |a - b|, along the last axis. At a = b its gradient is 0."""
    _validate_shapes(a, b)
    return optax.safe_norm(a - b, 0.0, axis=-1)


def manhattan(a: Array, b: Array) -> Array:
    """Return the L1 distance, sum(|a - b|), along the last axis."""
    _validate_shapes(a, b)
    return jnp.sum(jnp.abs(a - b), axis=-1)


def compute_squared_distances(a: Array, b: Array) -> Array:
    """Return the (n, m) squared distances between the n rows of `a` and the m rows of `b`."""
    squared_norms = jnp.sum(a**2, axis=1)[:, None] + jnp.sum(b**2, axis=1)[None, :]
    return relu(squared_norms - 2 * a @ b.T)


def margin_ranking(first: Array, second: Array, sign: Array | float, margin: float) -> Array:
    """Compute max(0, margin - sign (first - second)), as PyTorch's `margin_ranking_loss` does.

    The triplet and quadruplet losses apply this to distances.

    Args:
        first: (...) scores.
        second: (...) scores.
        sign: 1 where `first` should be higher, and -1 where `second` should.
        margin: The difference at which the loss becomes 0.

    Returns:
        (...): the loss of each pair of scores.
    """
    return relu(margin - sign * (first - second))


def contrastive(a: Array, b: Array, same: Array | np.ndarray, margin: float = 1.0) -> Array:
    """Compute d^2 / 2 for a match, and max(0, margin - d)^2 / 2 otherwise, with d = |a - b|.

    From Hadsell, Chopra and LeCun, 2006.

    Args:
        a: (..., embedding_dim).
        b: (..., embedding_dim).
        same: (...): whether `a` and `b` match.
        margin: The distance at which a non-match's loss becomes 0.

    Returns:
        (...): the loss of each pair.
    """
    return jnp.where(same, squared(a, b), relu(margin - euclidean(a, b)) ** 2) / 2


def triplet(
    anchor: Array,
    positive: Array,
    negative: Array,
    margin: float = 0.2,
    distance: Distance = squared,
) -> Array:
    """Compute max(0, d(anchor, positive) - d(anchor, negative) + margin).

    From Schroff, Kalenichenko and Philbin, 2015.

    Args:
        anchor: (..., embedding_dim).
        positive: (..., embedding_dim): a match of the anchor.
        negative: (..., embedding_dim): a non-match of the anchor.
        margin: The difference in distance at which the loss becomes 0.
        distance: d. PyTorch's `triplet_margin_loss` uses `euclidean`.

    Returns:
        (...): the loss of each triplet.
    """
    return margin_ranking(distance(anchor, negative), distance(anchor, positive), 1, margin)


def quadruplet(
    anchor: Array,
    positive: Array,
    negative: Array,
    other: Array,
    margins: tuple[float, float] = (2.0, 1.0),
) -> Array:
    """Compute max(0, d(a,p)^2 - d(a,n)^2 + m1) + max(0, d(a,p)^2 - d(n,other)^2 + m2).

    The second term compares disjoint pairs, so that one threshold suits all anchors. From Chen,
    Chen, Zhang and Huang, 2017.

    Args:
        anchor: (..., embedding_dim).
        positive: (..., embedding_dim): a match of the anchor.
        negative: (..., embedding_dim): a non-match of the anchor.
        other: (..., embedding_dim): a non-match of `negative`.
        margins: m1 and m2.

    Returns:
        (...): the loss of each quadruplet.
    """
    pair_term = margin_ranking(squared(negative, other), squared(anchor, positive), 1, margins[1])
    return triplet(anchor, positive, negative, margins[0]) + pair_term


def softmax(positive: Array, scores: Array, negative: Array) -> Array:
    """Compute -log(e^positive / (e^positive + the sum of e^score over the negatives)).

    This is a smooth triplet loss against all negatives at once (Sohn, 2016).

    Args:
        positive: (...): the score of each anchor's match.
        scores: (..., m): the scores of m candidates.
        negative: (..., m): whether each candidate is a negative. The others are ignored.

    Returns:
        (...): the loss of each anchor.
    """
    return softplus(logsumexp(jnp.where(negative, scores, -1e9), axis=-1) - positive)


def cosine_embedding(a: Array, b: Array, same: Array | np.ndarray, margin: float = 0.0) -> Array:
    """Compute 1 - cos(a, b) for a match, and max(0, cos(a, b) - margin) otherwise.

    This is PyTorch's `cosine_embedding_loss`.

    Args:
        a: (..., embedding_dim).
        b: (..., embedding_dim).
        same: (...): whether `a` and `b` match.
        margin: The cosine at which a non-match's loss becomes 0.

    Returns:
        (...): the loss of each pair.
    """
    _validate_shapes(a, b)
    cosine = jnp.sum(l2_normalize(a) * l2_normalize(b), axis=-1)
    return jnp.where(same, 1 - cosine, relu(cosine - margin))
