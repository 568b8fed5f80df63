"""The answer key, in plain NumPy. It shares no code with hw3.py, and no starter contains it.

The formulas are those of Burges (2010), "From RankNet to LambdaRank to LambdaMART: An Overview".
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from experiments.grading.checks.known_errors import KNOWN_ERRORS, NO_ERROR

type LabelsAndScores = tuple[np.ndarray, np.ndarray]

# The number of documents with each label, from 0. The course's lists have 1,000, with one relevant.
# Each list has few pairs, because students' loops may recompute NDCG for every pair.
_SHORT_LABEL_COUNTS = ((11, 13), (8, 4, 4, 4, 4))
_LONG_LABEL_COUNTS = ((4, 116), (519, 1), (999, 1))
# (labels, scores), shortest first. No scores are tied, so every rule for ties passes.
_FIXED_QUERIES: list[tuple[ArrayLike, ArrayLike]] = [
    ([1], [0.5]),
    ([1, 0], [0, 1]),
    ([0, 1], [0.2, 0.9]),
    ([1, 1], [0.3, -0.4]),
    ([0, 0], [0.3, -0.4]),
    ([1, 0], [-30, 30]),
    ([1, 0, 0], [0.1, 0.8, 0.4]),
    ([1, 0, 1], [0.4, 0.7, -0.5]),
    ([1, 0, 2], [0.5, 1, 0]),
    ([0, 1, 1, 0, 1], [0.3, -0.6, 1.1, 0.8, 0]),
    ([0, 2, 1, 0, 2], [0.9, -0.3, 0.4, 0.1, 0.6]),
    ([0] * 10 + [1], np.linspace(1, 0, 11)),
]


def iter_queries(seed: int | None) -> Iterator[LabelsAndScores]:
    """Yield float32 queries, shortest first. Only those for a `seed` of None are in a starter."""
    for labels, scores in _FIXED_QUERIES:
        yield np.asarray(labels, np.float32), np.asarray(scores, np.float32)
    rng = np.random.RandomState(0 if seed is None else [seed, 1])
    for label_counts in (*_SHORT_LABEL_COUNTS, *_LONG_LABEL_COUNTS):
        labels = rng.permutation(np.repeat(np.arange(len(label_counts)), label_counts))
        # The scores are evenly spaced with some noise, so that none are tied in float32.
        positions = (rng.permutation(len(labels)) + rng.uniform(0, 0.5, len(labels))) / len(labels)
        yield labels.astype(np.float32), (5 * positions - 2.5).astype(np.float32)


def compute_lambdas(
    algorithm: str, labels: ArrayLike, scores: ArrayLike, error: str = NO_ERROR
) -> np.ndarray:
    """Return one query's lambdas, with sigma = 1.

    Args:
        algorithm: "ranknet" or "lambdarank".
        labels: (n,).
        scores: (n,).
        error: A name in `KNOWN_ERRORS`, to compute what a student who made that error would.

    Returns:
        A float64 array of shape (n,).
    """
    assert error == NO_ERROR or error in KNOWN_ERRORS, error
    y, s = np.asarray(labels, float), np.asarray(scores, float)
    indices, order = np.arange(len(y)), np.argsort(-s, stable=True)
    # In each matrix, [i, j] compares document i with document j.
    is_better, is_tied = np.greater.outer(y, y), np.equal.outer(y, y)
    is_earlier, margin = np.less.outer(indices, indices), np.subtract.outer(s, s)
    is_first_best = indices == y.argmax()

    weight = {
        "ties_in_both_orders": is_better | is_tied,
        "ties_at_half_weight": is_better + is_tied / 2,
        "ties_in_list_order": is_better | (is_tied & is_earlier),
        "better_first_only": is_better & is_earlier,
        "better_last_only": is_better & is_earlier.T,
        "misordered_only": is_better & (margin < 0),
        "first_relevant_only": is_better & is_first_best[:, None],
        "first_relevant_against_all": np.outer(is_first_best & (y > 0), ~is_first_best),
    }.get(error, is_better).astype(float)
    if algorithm == "lambdarank":
        weight *= _compute_delta_ndcg(y, order, error)

    exponent = {
        "reversed_margin": -margin,
        "label_as_better_score": np.subtract.outer(y, s),
        "label_as_worse_score": np.subtract.outer(s, y),
        "labels_as_scores": np.subtract.outer(y, y),
    }.get(error, margin)
    better_terms = -weight / (1 + np.exp(exponent))
    worse_terms = {
        "better_document_only": np.zeros_like(better_terms),
        "same_sign_for_both": better_terms,
        "reversed_margin_for_worse": weight / (1 + np.exp(-margin)),
    }.get(error, -better_terms)
    if error in ("later_partners_only", "earlier_partners_only"):
        is_visited = is_earlier if error == "later_partners_only" else is_earlier.T
        better_terms, worse_terms = better_terms * is_visited, worse_terms * is_visited.T
    lambdas = better_terms.sum(axis=1) + worse_terms.sum(axis=0)
    return lambdas[order] if error == "sorted_output" else lambdas


def _compute_delta_ndcg(y: np.ndarray, order: np.ndarray, error: str) -> np.ndarray:
    """Return the (n, n) absolute changes in NDCG@max if two documents swapped ranks."""
    indices = np.arange(len(y))
    ranks = {
        "list_index_as_rank": indices,
        "argsort_as_rank": order,
        "argsort_as_rank_off_by_one": order + 1,
        "ascending_argsort_as_rank": order[::-1],
        "ascending_ranks": order[::-1].argsort(),
    }.get(error, order.argsort())  # From 0.
    all_ranks = np.arange(len(y) + 1)  # The last is for a rank that is off by one.
    discounts = 1 / np.log2(all_ranks + (3 if error == "rank_off_by_one" else 2))
    discounts_at_10 = discounts * (all_ranks < 10)
    gains = {"linear_gain": y, "gain_without_minus_one": 2**y}.get(error, 2**y - 1)
    ideal_discounts = (discounts_at_10 if error == "ndcg_at_10" else discounts)[:-1]
    ideal_dcg = np.sort(gains)[::-1] @ ideal_discounts or 1
    discount = (discounts_at_10 if error in ("ndcg_at_10", "dcg_at_10") else discounts)[ranks]
    delta_dcg = np.subtract.outer(gains, gains) * np.subtract.outer(discount, discount)
    divisor = {"unnormalized": 1, "times_ideal_dcg": 1 / ideal_dcg}.get(error, ideal_dcg)
    return (delta_dcg if error == "signed_delta" else np.abs(delta_dcg)) / divisor
