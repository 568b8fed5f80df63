"""NeuralNDCG (Pobrotyn and Bialobrzeski, 2021): NDCG under a differentiable sort."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from experiments.rankers.losses.reductions import MASKED_LOGIT, mask_padding
from experiments.rankers.sampling import get_random_key, sample_rows
from experiments.settings.rankers import ListLengthSettings, TemperatureSettings
from experiments.training import Batch, lists

SINKHORN_ITERATIONS = 50

type ArrayPair = tuple[Array, Array]  # (n,) values for a matrix's rows, and for its columns.


@dataclass(frozen=True)
class NeuralNDCG(ListLengthSettings, TemperatureSettings):
    """-sum over r of D(r) (P G)_r, where P is a relaxed permutation matrix.

    Row r of P is the softmax over j of ((n + 1 - 2r) s_j - sum over k of |s_j - s_k|) / T, and
    Sinkhorn's algorithm then makes P doubly stochastic. P is n x n, so a longer list is sampled
    down to `list_length`, as in allRank. The sample includes a document with the highest label.
    """

    def __call__(self, scores: Array, batch: Batch) -> Array:
        """Return the scalar loss of (n,) `scores`."""
        (scores, labels), mask = mask_padding(scores, batch), batch.mask
        if len(mask) > self.list_length:
            is_best = mask & (labels == labels.max())
            rows = sample_rows(get_random_key(batch), mask, self.list_length, required=is_best)
            scores, labels, mask = scores[rows], labels[rows], mask[rows]
        # Without a relevant document the loss is 0, and the branch skips its computation.
        operands = scores / self.temperature, labels, mask
        return lax.cond(labels.any(), _compute_loss, lambda *_: jnp.float32(0), *operands)


def _compute_loss(scores: Array, labels: Array, mask: Array) -> Array:
    n, ranks = mask.sum(), jnp.arange(1, len(mask) + 1)
    scores -= lax.stop_gradient(scores.mean(where=mask))  # Reduces rounding error; P is unchanged.
    distances = jnp.where(mask[None], jnp.abs(scores[:, None] - scores[None]), 0).sum(axis=1)
    logits = (n + 1 - 2 * ranks)[:, None] * scores[None] - distances[None]
    permutation = jax.nn.softmax(jnp.where(mask[None], logits, MASKED_LOGIT), axis=1)
    row_factors, column_factors = _compute_sinkhorn_factors(
        permutation, jnp.float32(ranks <= n), jnp.float32(mask)
    )
    sorted_gains = permutation @ (column_factors * lists.normalised_gains(labels, mask))
    return -(lists.rank_discounts(len(mask)) * row_factors) @ sorted_gains


class _Iterates(NamedTuple):
    """The factors in one Sinkhorn iteration, each (n,); or in all, each (iterations, n)."""

    previous_rows: Array
    columns: Array
    rows: Array


@jax.custom_vjp
def _compute_sinkhorn_factors(matrix: Array, row_sums: Array, column_sums: Array) -> ArrayPair:
    """Return the factors that scale the rows and columns of `matrix` to the given (n,) sums."""
    return _run_sinkhorn_forward(matrix, row_sums, column_sums)[0]


def _run_sinkhorn_forward(
    matrix: Array, row_sums: Array, column_sums: Array
) -> tuple[ArrayPair, tuple[Array, _Iterates]]:
    def run_iteration(previous_rows: Array, _: None) -> tuple[Array, _Iterates]:
        columns = column_sums / (previous_rows @ matrix).clip(1e-10)
        rows = row_sums / (matrix @ columns).clip(1e-10)
        return rows, _Iterates(previous_rows, columns, rows)

    rows, iterates = lax.scan(run_iteration, row_sums, length=SINKHORN_ITERATIONS)
    return (rows, iterates.columns[-1]), (matrix, iterates)


def _run_sinkhorn_backward(
    residuals: tuple[Array, _Iterates], cotangents: ArrayPair
) -> tuple[Array, None, None]:
    """Each iteration adds two outer products to the gradient. Two matrix products sum them all."""
    matrix, iterates = residuals

    def reverse_iteration(cotangents: ArrayPair, iterate: _Iterates) -> tuple[ArrayPair, ArrayPair]:
        row_grads = -cotangents[0] * iterate.rows**2
        column_grads = -(cotangents[1] + row_grads @ matrix) * iterate.columns**2
        return (matrix @ column_grads, jnp.zeros_like(column_grads)), (row_grads, column_grads)

    _, sum_grads = lax.scan(reverse_iteration, cotangents, iterates, reverse=True)
    row_grads, column_grads = sum_grads
    return row_grads.T @ iterates.columns + iterates.previous_rows.T @ column_grads, None, None


_compute_sinkhorn_factors.defvjp(_run_sinkhorn_forward, _run_sinkhorn_backward)
