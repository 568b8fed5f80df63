"""Estimates each rank's examination probability from documents that were shown at several ranks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from experiments.clicks.counts import ClickCounts
from experiments.errors import InputError

PRIOR_PRECISION = 1.0  # A weak prior: the log examination of adjacent ranks differs by about 1.
MAX_ITERATIONS = 100
BLOCK_ROWS = 2**14  # Limits the temporary (documents, ranks) arrays.
Z_95 = 1.96
# Of a rank's log examination: above these, the estimate is unreliable, and has no interval.
MAX_STANDARD_ERROR, MAX_FINITE_ERROR = 0.5, 3.0
TWO_SOURCES_ERROR = "pass either --propensities or the column --propensity, not both"
FEW_CLICKS_MESSAGE = "too few clicked documents change position to separate it from relevance"
FIXED_ORDER_MESSAGE = (
    "no document ever changes position, so the log cannot separate position from relevance"
)


class PropensityEstimate(NamedTuple):
    """The result of `estimate`."""

    examination: np.ndarray  # (ranks,), relative to the first rank.
    standard_error: np.ndarray  # (ranks,), of the logarithm. It is huge for an undetermined rank.
    document_count: int  # The documents that were clicked, and shown at several ranks.
    covariance: np.ndarray  # (ranks, ranks), of the logarithms, with the prior.
    impressions: np.ndarray  # (ranks,).

    @property
    def intervals(self) -> list[list[float] | None]:
        """Each rank's 95% interval as [low, high], or None if the log does not determine it."""
        pairs = zip(self.examination.tolist(), self.standard_error.tolist(), strict=True)
        return [
            [value * math.exp(-Z_95 * error), value * math.exp(Z_95 * error)]
            if error <= MAX_FINITE_ERROR
            else None
            for value, error in pairs
        ]

    @property
    def first_imprecise_rank(self) -> int | None:
        """The first rank, from 1, whose interval exceeds a factor of 1.5 on each side; or None."""
        is_imprecise = (Z_95 * self.standard_error > math.log(1.5)) & (self.impressions > 0)
        return int(is_imprecise.argmax()) + 1 if is_imprecise.any() else None

    @property
    def unreliable_reason(self) -> str | None:
        """Why most impressions below the first rank have no usable estimate, or None."""
        imprecise_count = self.impressions[self.standard_error > MAX_STANDARD_ERROR].sum()
        if imprecise_count <= self.impressions[1:].sum() / 2:
            return None
        return FEW_CLICKS_MESSAGE if self.document_count else FIXED_ORDER_MESSAGE


def estimate(clicks: np.ndarray, impressions: np.ndarray) -> PropensityEstimate:
    """Apply `estimate_from_counts` to (documents, ranks) counts of clicks and of impressions."""
    return estimate_from_counts(ClickCounts.from_dense(clicks, impressions))


def estimate_from_counts(counts: ClickCounts) -> PropensityEstimate:
    """Estimate the examination e of the position-based model by conditional maximum likelihood.

    If clicks[d, r] is Poisson with mean impressions[d, r] a[d] e[r], a click on d is at rank r with
    a probability proportional to impressions[d, r] e[r]. The attractiveness a cancels, so the
    estimate is consistent even if each document is shown only twice.

    Args:
        counts: Each document's clicks and impressions, by rank.

    Returns:
        The estimate.
    """
    is_informative = ((counts.impressions > 0).sum(axis=1) > 1) & counts.clicks.any(axis=1)
    rows, rank_count = np.flatnonzero(is_informative), counts.rank_count
    differences = np.diff(np.eye(rank_count), axis=0)
    prior, log_examination = PRIOR_PRECISION * differences.T @ differences, np.zeros(rank_count)
    for _ in range(MAX_ITERATIONS):  # Newton's method, with the first rank fixed at 0.
        information, gradient = np.zeros((rank_count, rank_count)), -prior @ log_examination
        for block in np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS)):
            clicks, impressions = _densify_rows(counts, block, rank_count)
            probabilities = impressions * np.exp(log_examination)
            probabilities /= probabilities.sum(axis=1, keepdims=True)
            expected = clicks.sum(axis=1, keepdims=True) * probabilities
            information += np.diag(expected.sum(axis=0)) - expected.T @ probabilities
            gradient += (clicks - expected).sum(axis=0)
        step = np.linalg.solve((information + prior)[1:, 1:], gradient[1:])
        step_size = np.abs(step).max(initial=0)
        log_examination[1:] += step / max(step_size, 1)
        if step_size < 1e-8:
            break
    variances = np.linalg.inv((information + 1e-6 * prior)[1:, 1:]).diagonal()
    standard_error = np.sqrt(np.r_[0, np.abs(variances)])
    covariance = np.pad(np.linalg.inv((information + prior)[1:, 1:]), (1, 0))
    rank_impressions = counts.sum_by_rank(counts.impressions)
    return PropensityEstimate(
        np.exp(log_examination), standard_error, len(rows), covariance, rank_impressions
    )


def select_given_examination(propensities: Sequence[float], rank_count: int) -> np.ndarray:
    """Return the first `rank_count` of a user's `propensities`, or raise if there are fewer."""
    if len(propensities) < rank_count:
        raise InputError(
            f"expected {rank_count} propensities, one for each rank of a page, "
            f"got {len(propensities)}"
        )
    return np.array(propensities[:rank_count])


def _densify_rows(counts: ClickCounts, rows: np.ndarray, rank_count: int) -> list[np.ndarray]:
    """Return the (rows, rank_count) clicks and impressions of `rows`, in float64."""
    cells = (np.arange(len(rows))[:, None] * rank_count + counts.ranks[rows]).ravel()
    return [
        np.bincount(cells, values[rows].ravel(), len(rows) * rank_count).reshape(-1, rank_count)
        for values in (counts.clicks, counts.impressions)
    ]
