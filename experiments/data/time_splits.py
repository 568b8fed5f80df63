"""Folds in which every training query precedes the validation queries, and those the test ones."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from experiments.console.log import log_warning
from experiments.data.dataset import QueryDataset
from experiments.data.validation import as_vector
from experiments.errors import InputError

TIME_EXTRA = "<time>"  # The key of each row's time in `QueryDataset.extras`.
PERIOD_COUNT = 10

type Roles = dict[str, np.ndarray]  # Query indices, by role.


def attach_times(dataset: QueryDataset, times: ArrayLike) -> QueryDataset:
    """Return `dataset` with (rows,) `times`: numbers or dates, in the source's order."""
    values = np.asarray(times)
    if values.dtype.kind in "MOU":
        try:
            values = (values.astype("datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(
                1, "s"
            )
        except TypeError, ValueError:
            raise InputError("times must be numbers, dates, or text such as 2024-03-02") from None
    row_times = as_vector(values, "times", like=dataset.labels)[dataset.get_source_rows()]
    return dataset.replace_attributes(extras={**dataset.extras, TIME_EXTRA: row_times})


def compute_time_ranges(dataset: QueryDataset) -> np.ndarray | None:
    """Return (queries, 2): each query's earliest and latest time; None if the rows have none."""
    if (times := dataset.extras.get(TIME_EXTRA)) is None:
        return None
    starts = dataset.offsets[:-1]
    return np.stack([np.minimum.reduceat(times, starts), np.maximum.reduceat(times, starts)], 1)


def split_by_time(name: str, time_ranges: np.ndarray, max_fold_count: int) -> dict[int, Roles]:
    """Partition the queries into periods of equal size, and test on each of the last ones.

    A fold validates on the period before its test period, and trains on all earlier ones. Queries
    that start at the same time are in the same period, so there may be fewer periods and folds.

    Args:
        name: The data's name, for messages.
        time_ranges: From `compute_time_ranges`.
        max_fold_count: The number of folds, if there are enough periods.

    Returns:
        The roles of each fold, by its number. With only two periods, there is no "vali".
    """
    starts, ends = time_ranges.T
    if len(distinct_starts := np.unique(starts)) < 2:
        raise InputError(f"{name}: --split-by needs queries that start at two or more times")
    quantiles = np.sort(starts)[np.arange(1, PERIOD_COUNT) * len(starts) // PERIOD_COUNT]
    boundaries = np.unique(np.maximum(quantiles, distinct_starts[1]))
    first_test = max(len(boundaries) - max_fold_count, min(len(boundaries) - 1, 1))
    folds, is_dropped = {}, np.zeros(len(starts), bool)
    for number, index in enumerate(range(first_test, len(boundaries)), 1):
        test_start, test_stop = np.append(boundaries, np.inf)[index : index + 2]
        vali_start = boundaries[max(index - 1, 0)]
        masks = {
            "train": ends < vali_start,
            "vali": (starts >= vali_start) & (ends < test_start),
            "test": (starts >= test_start) & (starts < test_stop),
        }
        if not masks["train"].any():
            raise InputError(
                f"{name}: no query ends before the validation period of fold {number}; --split-by "
                "needs the time of each query, and not that of each document"
            )
        is_dropped |= (starts < test_start) & ~masks["train"] & ~masks["vali"]
        folds[number] = {role: np.flatnonzero(mask) for role, mask in masks.items() if mask.any()}
    if is_dropped.any():
        log_warning(
            f"{name}: {is_dropped.sum():,} queries have rows in several periods; a fold does not "
            "train or validate on a query that extends into its later periods"
        )
    return folds


def validate_time_order(time_ranges: np.ndarray, splits: Sequence[tuple[str, np.ndarray]]) -> None:
    """Raise `InputError` if one of the (name, indices) `splits` has a row later than the next."""
    for (name, indices), (next_name, next_indices) in pairwise(splits):
        if time_ranges[indices].max() > time_ranges[next_indices].min():
            raise InputError(
                f"{name} has rows that are later than some in {next_name}, by the column of "
                "--split-by; pass one table with all rows, which is then split by time"
            )
