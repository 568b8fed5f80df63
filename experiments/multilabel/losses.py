"""The losses of one item, and their mean over a block of items.

Each loss maps one item's (m,) scores, its (m,) boolean labels and (2, m) uniform noise in (0, 1) to
a scalar. Only WARP uses the noise. P is the set of true labels, and N that of the others. If either
is empty, only BCE is not 0.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from experiments.training import Batch, lists

type ItemLoss = Callable[[Array, Array, Array], Array]

MASKED_SCORE = -1e9  # Finite, because the gradient of a logsumexp over only -inf is NaN.


def compute_bce_loss(scores: Array, is_true: Array, noise: Array) -> Array:
    """Binary cross-entropy: the mean of log(1 + exp(-s)) in P and log(1 + exp(s)) in N."""
    return optax.sigmoid_binary_cross_entropy(scores, is_true).mean()


def compute_pairwise_loss(scores: Array, is_true: Array, noise: Array) -> Array:
    """BP-MLL (Zhang and Zhou, 2006): the mean over P x N of exp(s_n - s_p)."""
    pair_count = jnp.maximum(is_true.sum() * (~is_true).sum(), 1)
    return jnp.exp(_compute_pair_logsumexp(scores, is_true)) / pair_count


def compute_lsep_loss(scores: Array, is_true: Array, noise: Array) -> Array:
    """LSEP (Li, Song and Luo, 2017): log(1 + the sum over P x N of exp(s_n - s_p))."""
    return jax.nn.softplus(_compute_pair_logsumexp(scores, is_true))


def compute_warp_loss(scores: Array, is_true: Array, noise: Array) -> Array:
    """WARP (Weston, Bengio and Usunier, 2011): the mean over P of H(|N| // t) (1 - s_p + s_n).

    Labels are drawn from N until one, n, violates the margin. That takes t draws, and H(k) is
    1 + 1/2 + ... + 1/k. No loop is needed: if v labels violate the margin, t is geometric with
    probability v / |N|, and n is uniform over the v highest scores in N.
    """
    order = lists.argsort_descending(scores, ~is_true)
    negative_scores = jnp.where(is_true, MASKED_SCORE, scores)[order]
    violator_counts = jnp.searchsorted(-negative_scores, 1 - scores)
    negative_count = jnp.maximum((~is_true).sum(), 1)

    count_noise, label_noise = noise
    violation_probability = jnp.maximum(violator_counts, 1) / negative_count
    draw_counts = 1 + jnp.floor(jnp.log(count_noise) / jnp.log1p(-violation_probability))
    drawn_scores = negative_scores.take((label_noise * violator_counts).astype(int), mode="clip")

    harmonic_numbers = np.cumsum([0, *(1 / np.arange(1, len(scores) + 1))], dtype=np.float32)
    weights = jnp.take(harmonic_numbers, negative_count // draw_counts.astype(int))
    hinges = jnp.where(is_true & (violator_counts > 0), weights * (1 - scores + drawn_scores), 0)
    return hinges.sum() / jnp.maximum(is_true.sum(), 1)


LOSSES: dict[str, ItemLoss] = {
    "pairwise": compute_pairwise_loss,
    "lsep": compute_lsep_loss,
    "warp": compute_warp_loss,
    "bce": compute_bce_loss,
}


def compute_block_loss(item_loss: ItemLoss, scores: Array, batch: Batch) -> Array:
    """Return the mean of `item_loss` over a padded block, whose scores and labels are (n, m)."""
    assert batch.key is not None
    # XLA unrolls the generator along a short last axis, which takes eight times as long to compile.
    noise = jax.random.uniform(batch.key, (2 * scores.size,), jnp.float32, minval=1e-9)
    noise = noise.reshape(2, *scores.shape)
    losses = jax.vmap(item_loss, in_axes=(0, 0, 1))(scores, batch.labels, noise)
    return losses.mean(where=batch.mask)


def _compute_pair_logsumexp(scores: Array, is_true: Array) -> Array:
    """Return log(sum_N exp(s_n)) + log(sum_P exp(-s_p)), which has m terms instead of m^2."""
    negative_term = jax.nn.logsumexp(jnp.where(is_true, MASKED_SCORE, scores))
    return negative_term + jax.nn.logsumexp(jnp.where(is_true, -scores, MASKED_SCORE))
