"""Precision and average precision, as expected values over the orders of tied documents."""

from typing import NamedTuple

import numpy as np

from experiments.metrics.segments import QuerySegments, enumerate_segments
from experiments.metrics.ties import TieGroups


class RelevantRanks(NamedTuple):
    """The ranks that hold a relevant document in some order of the ties. All arrays are (n,).

    Attributes:
        query_indices: The query of each rank, ascending.
        ranks: From 1.
        tie_sizes: The size of the tie group that the rank is in.
        tie_positions: The rank's position in that group, from 0.
        relevant_in_tie: The number of relevant documents in that group.
        relevant_above: The number of the query's relevant documents above that group.
    """

    query_indices: np.ndarray
    ranks: np.ndarray
    tie_sizes: np.ndarray
    tie_positions: np.ndarray
    relevant_in_tie: np.ndarray
    relevant_above: np.ndarray


def find_relevant_ranks(
    segments: QuerySegments, is_relevant: np.ndarray, ties: TieGroups
) -> RelevantRanks:
    """Locate the true values in (rows,) `is_relevant`, which is in rank order."""
    relevant_rows = np.flatnonzero(is_relevant)
    groups, relevant_counts = np.unique(ties.find_groups(relevant_rows), return_counts=True)
    starts, sizes = ties.starts[groups], ties.sizes[groups]
    query_indices = segments.query_indices[starts]
    relevant_before_query = relevant_rows.searchsorted(segments.starts)[query_indices]
    relevant_above = relevant_rows.searchsorted(starts) - relevant_before_query
    first_ranks = starts - segments.starts[query_indices] + 1
    group_indices, positions = enumerate_segments(sizes)
    return RelevantRanks(
        query_indices[group_indices],
        first_ranks[group_indices] + positions,
        sizes[group_indices],
        positions,
        relevant_counts[group_indices],
        relevant_above[group_indices],
    )


def count_relevant(
    segments: QuerySegments, relevant: RelevantRanks, cutoffs: int | np.ndarray
) -> np.ndarray:
    """Return (queries,): the expected number of relevant documents up to one or (n,) `cutoffs`."""
    return _sum_expected(segments, relevant, relevant.ranks <= cutoffs)


def sum_precisions(segments: QuerySegments, relevant: RelevantRanks) -> np.ndarray:
    """Return (queries,): the expected sum of the precisions at the relevant documents' ranks."""
    # Given a relevant document at this rank, this many of its tie group's others precede it.
    expected_in_tie = (
        relevant.tie_positions
        * (relevant.relevant_in_tie - 1)
        / np.maximum(relevant.tie_sizes - 1, 1)
    )
    precisions = (relevant.relevant_above + 1 + expected_in_tie) / relevant.ranks
    return _sum_expected(segments, relevant, precisions)


def _sum_expected(
    segments: QuerySegments, relevant: RelevantRanks, values: np.ndarray
) -> np.ndarray:
    """Weight each rank's value by the probability that its document is relevant."""
    weighted = values * relevant.relevant_in_tie / relevant.tie_sizes
    return segments.sum_by_query(relevant.query_indices, weighted)
