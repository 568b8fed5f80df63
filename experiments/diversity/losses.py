"""The objectives. Each takes one list's (n,) scores, and (n, subtopics) boolean labels."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from experiments.diversity.scorers import TOP_COUNT, compute_outrank_probabilities, mask_pairs
from experiments.diversity.settings import DaletorSettings, Mo4srdSettings
from experiments.training import Batch, lists

DALETOR_RELEVANCE_WEIGHT, MO4SRD_RELEVANCE_WEIGHT = 0.3, 1.0
VARIANCE_EPSILON = 1e-8  # Keeps the gradient finite if both variances underflow.


def compute_relevance_loss(scores: Array, batch: Batch) -> Array:
    """Return the mean of -log softmax(scores) over the documents that cover any subtopic."""
    is_relevant = batch.labels.any(axis=1) & batch.mask
    log_probabilities = jax.nn.log_softmax(jnp.where(batch.mask, scores, -1e9))
    return -log_probabilities.sum(where=is_relevant) / jnp.maximum(is_relevant.sum(), 1)


def compute_smooth_alpha_dcg(outranks: Array, coverage: Array, alpha: float) -> Array:
    """Return the sum over i and l of y_il (1 - alpha)^C_il / log2(1 + R_i) (Yan et al., 2021).

    R_i = 1 + sum_j b_ij is the expected rank of document i, and C_il = sum_j b_ij y_jl is the
    expected number of higher documents that cover subtopic l.

    Args:
        outranks: b, (n, n): the probability that j ranks above i.
        coverage: y, (n, subtopics), of 0 and 1.
        alpha: The redundancy penalty.

    Returns:
        A scalar.
    """
    gains = (coverage * max(1 - alpha, 1e-6) ** (outranks @ coverage)).sum(axis=1)
    return (gains / jnp.log2(2 + outranks.sum(axis=1))).sum()


def compute_diversity_loss(
    scores: Array,
    batch: Batch,
    compare_rows: Callable[[Array], Array],
    alpha: float,
    relevance_weight: float,
) -> Array:
    """Return minus the smooth alpha-DCG of the best `TOP_COUNT` documents, per subtopic.

    A weighted `compute_relevance_loss` is added, which gives the deeper ranks a gradient too.

    Args:
        scores: (n,).
        batch: The list.
        compare_rows: Maps (k,) row indices to the (k, k) `outranks` of `compute_smooth_alpha_dcg`.
        alpha: The redundancy penalty.
        relevance_weight: The weight of the relevance loss.
    """
    top = lists.argsort_descending(scores, batch.mask)[:TOP_COUNT]
    outranks = compare_rows(top)
    coverage = jnp.where(batch.mask[top, None], batch.labels[top], 0.0)
    alpha_dcg = compute_smooth_alpha_dcg(outranks, coverage, alpha)
    subtopic_count = jnp.maximum(batch.labels.any(axis=0, where=batch.mask[:, None]).sum(), 1)
    return relevance_weight * compute_relevance_loss(scores, batch) - alpha_dcg / subtopic_count


@dataclass(frozen=True, kw_only=True)
class DaletorLoss(DaletorSettings):
    """`compute_diversity_loss` with b_ij = sigmoid((s_j - s_i) / temperature)."""

    alpha: float

    def __call__(self, scores: Array, batch: Batch) -> Array:
        def compare_rows(rows: Array) -> Array:
            return compute_outrank_probabilities(scores, batch.mask, rows, rows, self.temperature)

        return compute_diversity_loss(
            scores, batch, compare_rows, self.alpha, DALETOR_RELEVANCE_WEIGHT
        )


@dataclass(frozen=True, kw_only=True)
class Mo4srdLoss(Mo4srdSettings):
    """`compute_diversity_loss` for Gaussian scores (Yu, 2022), with means m and variances v:

    b_ij = Phi((m_j - m_i) / sqrt(v_i + v_j)), the probability that j's score is above i's.
    """

    alpha: float

    def __call__(self, outputs: Array, batch: Batch) -> Array:
        """Return the scalar loss of the (n, 2) `outputs` of a `GaussianNetwork`."""
        means, variances = outputs[:, 0], self.max_variance * jax.nn.sigmoid(outputs[:, 1])

        def compare_rows(rows: Array) -> Array:
            m, v = means[rows], variances[rows]
            z = (m[None] - m[:, None]) * jax.lax.rsqrt(v[None] + v[:, None] + VARIANCE_EPSILON)
            return mask_pairs((1 + jax.lax.erf(z / 2**0.5)) / 2, batch.mask, rows, rows)

        return compute_diversity_loss(
            means, batch, compare_rows, self.alpha, MO4SRD_RELEVANCE_WEIGHT
        )
