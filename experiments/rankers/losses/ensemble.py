"""The objective of `recommended`, for one query or for the packed rows of several."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from experiments.training import Batch, lists

POINTWISE_WEIGHT = 0.4
RHO_WEIGHT = 0.25
UNIFORM_WEIGHT = 2.0


class Segments(NamedTuple):
    """The queries of a batch. Each attribute has one entry for each row.

    Attributes:
        numbers: The row's query, ascending from 0.
        starts: That query's first row.
        lengths: Its number of real rows.
    """

    numbers: Array
    starts: Array
    lengths: Array

    @classmethod
    def from_batch(cls, batch: Batch) -> Self:
        """Return the segments of a `PackedRowSource`'s batch, or else one segment."""
        numbers = batch.extras.get("segment", jnp.zeros(len(batch.mask), jnp.int32))
        lengths = jax.ops.segment_sum(batch.mask.astype(jnp.int32), numbers, len(numbers))
        return cls(numbers, (jnp.cumsum(lengths) - lengths)[numbers], lengths[numbers])


def ensemble_loss(scores: Array, batch: Batch) -> Array:
    """Return the mean of -sum(G D(r)) for each query, with the gradient of a surrogate loss.

    A member minimizes the sum over pairs of w_ij (G_i - G_j) log(1 + exp(s_j - s_i)), with
    w_ij = |r_i - r_j|^-1.5 + `RHO_WEIGHT` |D(r_i) - D(r_j)| + `UNIFORM_WEIGHT` / n. The terms are
    the weights of LambdaLoss (approximated at a lower cost), LambdaRank and RankNet. It adds
    `POINTWISE_WEIGHT` times the mean cross-entropy between sigmoid(s) and the labels.

    Args:
        scores: (members, n).
        batch: Its labels lie in [0, 1], and `extras["gain"]` is G. It is one query, unless it has
            the extras of a `PackedRowSource`.

    Returns:
        A scalar. Its value is a mean over the members and the batch's queries, and its gradient is
        a weighted sum over them.
    """
    mask, gains, segments = batch.mask, batch.extras["gain"], Segments.from_batch(batch)
    scores = jnp.where(mask[None], scores, 0)
    compute_lambdas = jax.vmap(lambda s: _compute_lambdas(s, gains, mask, segments))
    dcgs, lambdas = compute_lambdas(lax.stop_gradient(scores))
    errors = (jax.nn.sigmoid(scores) - batch.labels[None]) / segments.lengths[None]
    gradient = lambdas + POINTWISE_WEIGHT * errors
    gradient *= jnp.where(mask, batch.extras.get("weight", 1), 0)[None]
    return lists.attach_gradient(-dcgs.mean() / (segments.numbers[-1] + 1), gradient, scores)


def _compute_lambdas(
    scores: Array, gains: Array, mask: Array, segments: Segments
) -> tuple[Array, Array]:
    """Return one member's sum(G D(r)), and the (n,) gradient of its pairwise loss."""
    order = lists.argsort_descending(scores, mask)
    order = order[lists.argsort_descending(-segments.numbers[order], mask)]  # Stable, so by query.
    sorted_ranks = (jnp.arange(1, len(scores) + 1) - segments.starts).astype(scores.dtype)
    ranks = jnp.zeros_like(scores).at[order].set(sorted_ranks)
    discounts, exp_scores = 1 / jnp.log2(1 + ranks), jnp.exp(scores.clip(-40, 40))
    uniform_weights = UNIFORM_WEIGHT / segments.lengths

    def compute_pair_lambda(i: int, j: int) -> Array:
        distance = jnp.maximum(jnp.abs(ranks[i] - ranks[j]), 1)
        rho = jnp.abs(discounts[i] - discounts[j])
        weight = lax.rsqrt(distance) ** 3 + RHO_WEIGHT * rho + uniform_weights[i]
        misorder_probability = exp_scores[j] / (exp_scores[i] + exp_scores[j])
        is_pair = (segments.numbers[i] == segments.numbers[j]) & (gains[i] > gains[j])
        return jnp.where(is_pair, (gains[j] - gains[i]) * weight * misorder_probability, 0)

    as_better, as_worse = lists.sum_over_pairs(compute_pair_lambda, mask & (gains > 0), mask)
    return gains @ discounts, as_better - as_worse
