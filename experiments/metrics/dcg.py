"""Discounted cumulative gain, of a ranking and of the ideal order."""

from typing import NamedTuple

import numpy as np

from experiments.metrics.conventions import Convention
from experiments.metrics.segments import QuerySegments
from experiments.metrics.ties import TieGroups


class RankedGains(NamedTuple):
    """The ranks that have a positive gain, sorted by query. All three arrays are (n,)."""

    query_indices: np.ndarray
    ranks: np.ndarray
    gains: np.ndarray


def compute_gains(labels: np.ndarray, convention: Convention) -> np.ndarray:
    """Return 2^label - 1, or the labels themselves if `convention` has linear gains."""
    return np.exp2(labels) - 1 if convention.exponential_gain else labels


def rank_gains_by_score(
    segments: QuerySegments,
    labels: np.ndarray,
    scores: np.ndarray,
    depth: int,
    convention: Convention,
) -> RankedGains:
    """Return the expected gain at each query's first `depth` ranks, sorting only the candidates."""
    rows = segments.find_top_candidates(scores, depth)
    query_indices, query_starts = segments.query_indices[rows], rows.searchsorted(segments.starts)
    rows = rows[segments.argsort_descending(scores, not convention.average_ties, rows)]
    positions = np.arange(len(rows)) - query_starts[query_indices]
    gains = compute_gains(labels[rows], convention)
    if convention.average_ties:
        gains = TieGroups.from_sorted(scores[rows], query_starts).average_values(gains)
    is_counted = (positions < depth) & (gains > 0)
    return RankedGains(query_indices[is_counted], positions[is_counted] + 1, gains[is_counted])


def rank_gains_by_label(
    segments: QuerySegments, labels: np.ndarray, convention: Convention
) -> RankedGains:
    """Return the gains of the ideal order, at any depth."""
    rows = np.flatnonzero(labels > 0)
    query_indices = segments.query_indices[rows]
    ranks = np.arange(1, len(rows) + 1) - rows.searchsorted(segments.starts)[query_indices]
    sorted_labels = labels[rows[segments.argsort_descending(labels, False, rows)]]
    return RankedGains(query_indices, ranks, compute_gains(sorted_labels, convention))


def compute_dcg(
    segments: QuerySegments, ranked: RankedGains, k: int, convention: Convention
) -> np.ndarray:
    """Return (queries,): the sum of gain / log2(1 + rank) over the ranks 1 to `k`."""
    query_indices, ranks, gains = ranked
    divisors = np.log2(np.maximum(ranks, 2) if convention.letor_discount else ranks + 1)
    return segments.sum_by_query(query_indices, gains / divisors * (ranks <= k))
