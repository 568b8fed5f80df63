"""Operations on the rows of a log by group. `groups` is always (rows,) indices from 0."""

import numpy as np


def factorize_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each row's index among the sorted distinct pairs. Runs of one pair sort as one row."""
    is_start = np.r_[True, (first[1:] != first[:-1]) | (second[1:] != second[:-1])]
    pairs = first[is_start].astype(np.int64) * (int(second.max()) + 1) + second[is_start]
    run_indices = is_start.cumsum(dtype=np.int32) - 1
    if (pairs[1:] > pairs[:-1]).all():
        return run_indices
    order = pairs.argsort()  # This takes half the memory of `np.unique`.
    pairs = pairs[order]
    indices = np.empty(len(pairs), np.int32)
    indices[order] = np.r_[False, pairs[1:] != pairs[:-1]].cumsum(dtype=np.int32)
    return indices[run_indices]


def count_by_group(groups: np.ndarray) -> np.ndarray:
    """Return (rows,): the size of each row's group."""
    return np.bincount(groups)[groups]


def average_by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return (rows,): the mean of (rows,) `values` over each row's group."""
    return np.bincount(groups, values)[groups] / count_by_group(groups)


def is_constant_by_group(values: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether the rows of each group have equal `values`."""
    last_values = np.zeros(groups.max() + 1, values.dtype)
    last_values[groups] = values
    return np.array_equal(values, last_values[groups])


def find_example_rows(groups: np.ndarray) -> np.ndarray:
    """Return (groups,): the index of one row of each group."""
    rows = np.zeros(groups.max() + 1, np.int32)
    rows[groups] = np.arange(len(groups), dtype=np.int32)
    return rows
