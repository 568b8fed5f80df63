"""Differentiable sums over one query's rows or pairs, in memory that is linear in its length."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from experiments.training import Batch, lists

MASKED_LOGIT = -1e30  # Unlike -inf, it keeps a softmax finite if all its entries are masked.


def mask_padding(scores: Array, batch: Batch) -> tuple[Array, Array]:
    """Return the (n,) scores and labels, with 0 in the padding rows."""
    return jnp.where(batch.mask, scores, 0), jnp.where(batch.mask, batch.labels, 0)


def sum_row_losses(row_loss: Callable[[Array, Array], Array], scores: Array, rows: Array) -> Array:
    """Sum a loss over rows, one block at a time.

    Args:
        row_loss: Maps the (n,) scores and (b,) row indices to (b,) losses. Only its first argument
            is differentiated.
        scores: (n,), finite.
        rows: (n,): the mask of the rows to sum over.

    Returns:
        The scalar sum, which is differentiable with respect to `scores`.
    """

    def sum_block(indices: Array, is_valid: Array) -> tuple[Array, Array]:
        def compute_block_loss(scores: Array) -> Array:
            return jnp.where(is_valid, row_loss(scores, indices), 0).sum()

        return jax.value_and_grad(compute_block_loss)(lax.stop_gradient(scores))

    return lists.attach_gradient(*lists.sum_over_rows(sum_block, rows), scores)


def sum_pair_losses(
    pair_loss: Callable[[Array, Array], Array], scores: Array, labels: Array, mask: Array
) -> Array:
    """Sum a loss over the pairs (i, j) with y_i > y_j.

    Args:
        pair_loss: Maps the (b, n) margins s_i - s_j and the (b,) indices i to (b, n) losses.
        scores: (n,), finite.
        labels: (n,).
        mask: (n,): True for real documents.

    Returns:
        The scalar sum, which is differentiable with respect to `scores`.
    """

    def compute_row_loss(scores: Array, i: Array) -> Array:
        is_pair = mask[None] & (labels[i, None] > labels[None])
        return jnp.where(is_pair, pair_loss(scores[i, None] - scores[None], i), 0).sum(axis=1)

    return sum_row_losses(compute_row_loss, scores, lists.above_lowest(labels, mask))
