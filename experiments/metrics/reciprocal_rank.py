"""Reciprocal rank and ERR: the expected 1 / rank at which a user who reads from the top stops."""

import numpy as np

from experiments.metrics.precision import RelevantRanks
from experiments.metrics.segments import QuerySegments
from experiments.metrics.ties import TieGroups


def compute_reciprocal_rank(segments: QuerySegments, relevant: RelevantRanks) -> np.ndarray:
    """Return (queries,): the expected 1 / rank of the first relevant document, or 0."""
    is_first_group = relevant.relevant_above == 0
    first = RelevantRanks(*(array[is_first_group] for array in relevant))
    remaining_counts = first.tie_sizes - first.tie_positions
    continuation = np.maximum(1 - first.relevant_in_tie / remaining_counts, 0)
    return _compute_cascade(segments, first.query_indices, first.ranks, continuation)


def compute_err(
    segments: QuerySegments, ranked_labels: np.ndarray, ties: TieGroups, k: int, max_label: float
) -> np.ndarray:
    """Return (queries,) ERR@k. The user stops with probability (2^label - 1) / 2^max_label."""

    def compute_continuation(rows: np.ndarray | slice) -> np.ndarray:
        return 1 - (np.exp2(ranked_labels[rows]) - 1) / np.exp2(max_label)

    ranks = segments.ranks
    rows = np.flatnonzero(ranks <= k)
    continuation, groups = compute_continuation(rows), ties.find_mixed_groups(ranked_labels)
    groups = groups[ranks[ties.starts[groups]] <= k]
    for start, size in zip(ties.starts[groups], ties.sizes[groups], strict=True):
        tied = compute_continuation(slice(start, start + size))
        survival = _compute_mean_products(tied, k + 1 - ranks[start])
        conditional = survival[1:] / np.maximum(survival[:-1], 1e-300)
        index = rows.searchsorted(start)
        continuation[index : index + len(conditional)] = conditional
    rows, continuation = rows[continuation < 1], continuation[continuation < 1]
    return _compute_cascade(segments, segments.query_indices[rows], ranks[rows], continuation)


def _compute_cascade(
    segments: QuerySegments, query_indices: np.ndarray, ranks: np.ndarray, continuation: np.ndarray
) -> np.ndarray:
    """Return the expected 1 / rank of the stop, given the probability of passing each rank."""
    survival = np.append(1.0, continuation[:-1])[: len(ranks)]
    survival[1:][query_indices[1:] != query_indices[:-1]] = 1
    stride = 1  # A cumulative product within each query, in log2(length) steps.
    while (is_same_query := query_indices[stride:] == query_indices[:-stride]).any():
        survival[stride:] *= np.where(is_same_query, survival[:-stride], 1)
        stride *= 2
    return segments.sum_by_query(query_indices, survival * (1 - continuation) / ranks)


def _compute_mean_products(values: np.ndarray, max_count: int) -> np.ndarray:
    """For j = 0 to `max_count`, return the mean product of j `values` drawn without replacement."""
    means = np.zeros(min(len(values), max_count) + 1)
    one_count = int(np.count_nonzero(values == 1))
    means[: one_count + 1] = 1
    draw_counts = np.arange(1, len(means))
    for value_count, value in enumerate(values[values != 1], one_count + 1):
        means[1:] += draw_counts / value_count * (value * means[:-1] - means[1:])
    return means
