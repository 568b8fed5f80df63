"""Objectives of the entire list."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from experiments.rankers.losses.reductions import MASKED_LOGIT, mask_padding, sum_row_losses
from experiments.settings.rankers import TemperatureSettings
from experiments.training import Batch, lists


@jax.jit
def listnet_loss(scores: Array, batch: Batch) -> Array:
    """Return the cross-entropy between y / sum(y) and softmax(s), for (n,) `scores`."""
    scores, labels = mask_padding(scores, batch)
    targets = labels / jnp.maximum(labels.sum(), 1e-30)
    return (targets * (jax.nn.logsumexp(scores, where=batch.mask) - scores)).sum()


@lists.mark_pairwise
@jax.jit
def listmle_loss(scores: Array, batch: Batch) -> Array:
    """Return the Plackett-Luce negative log-likelihood of the labels' order, for (n,) `scores`.

    It is the sum over i of log(sum of exp(s_j) for y_j <= y_i) - s_i. Ties follow Breslow's rule,
    so file order has no effect. Documents with the lowest label add no term.
    """
    scores, labels = mask_padding(scores, batch)

    def compute_row_loss(scores: Array, i: Array) -> Array:
        is_remaining = batch.mask[None] & (labels[None] <= labels[i, None])
        logits = jnp.where(is_remaining, scores[None], MASKED_LOGIT)
        return jax.nn.logsumexp(logits, axis=1) - scores[i]

    return sum_row_losses(compute_row_loss, scores, lists.above_lowest(labels, batch.mask))


@jax.jit
def rankcosine_loss(scores: Array, batch: Batch) -> Array:
    """Return (1 - cos(y, s)) / 2 for (n,) `scores`, or 0 if no document is relevant."""
    scores, labels = mask_padding(scores, batch)
    return labels.any() * optax.cosine_distance(scores, labels, epsilon=1e-12) / 2


@dataclass(frozen=True)
class ApproxNDCG(TemperatureSettings):
    """-NDCG, with r_i approximated by 1 + the sum over j != i of sigmoid((s_j - s_i) / T)."""

    def __call__(self, scores: Array, batch: Batch) -> Array:
        """Return the scalar loss of (n,) `scores`."""
        scores, labels = mask_padding(scores / self.temperature, batch)
        gains = lists.normalised_gains(labels, batch.mask)

        def compute_row_loss(scores: Array, i: Array) -> Array:
            above = jnp.where(batch.mask[None], jax.nn.sigmoid(scores[None] - scores[i, None]), 0)
            ranks = jnp.maximum(0.5 + above.sum(axis=1), 0.5)  # The term j = i adds another 0.5.
            return -gains[i] / jnp.log2(1 + ranks)

        return sum_row_losses(compute_row_loss, scores, labels > 0)
