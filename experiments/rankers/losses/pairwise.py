"""Objectives that sum over the pairs (i, j) with y_i > y_j."""

import jax
import jax.numpy as jnp
from jax import Array

from experiments.rankers.losses.reductions import mask_padding, sum_pair_losses
from experiments.training import Batch, lists

LAMBDALOSS_MU = 5.0


@lists.mark_pairwise
@jax.jit
def ranksvm_loss(scores: Array, batch: Batch) -> Array:
    """Return the sum over pairs of max(0, 1 - (s_i - s_j)), for (n,) `scores`."""
    scores, labels = mask_padding(scores, batch)
    return sum_pair_losses(lambda margins, i: jax.nn.relu(1 - margins), scores, labels, batch.mask)


@lists.mark_pairwise
@jax.jit
def lambdaloss(scores: Array, batch: Batch) -> Array:
    """Return NDCG-Loss2++, for (n,) `scores`.

    It is the sum over pairs of (rho + mu delta) (G_i - G_j) log2(1 + exp(s_j - s_i)).
    rho = |D(r_i) - D(r_j)| is LambdaRank's weight, and delta = D(|r_i - r_j|) - D(|r_i - r_j| + 1)
    is largest for adjacent ranks.
    """
    scores, labels = mask_padding(scores, batch)
    gains = lists.normalised_gains(labels, batch.mask)
    ranks = lists.compute_ranks(scores, batch.mask)

    def compute_discount(rank: Array) -> Array:
        return 1 / jnp.log2(1 + rank)

    def compute_pair_loss(margins: Array, i: Array) -> Array:
        distance = jnp.maximum(jnp.abs(ranks[i, None] - ranks[None]), 1)
        rho = jnp.abs(compute_discount(ranks[i, None]) - compute_discount(ranks[None]))
        delta = compute_discount(distance) - compute_discount(distance + 1)
        weights = (rho + LAMBDALOSS_MU * delta) * jnp.abs(gains[i, None] - gains[None])
        return weights * jax.nn.softplus(-margins) / jnp.log(2)

    return sum_pair_losses(compute_pair_loss, scores, labels, batch.mask)
