"""Streaming per-column statistics, accumulated in float64."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np

from experiments.data.features import SENTINEL_MAGNITUDE


class ValueBlock(NamedTuple):
    """A dense (rows, k) block; or (cells,) sparse values with the column of each."""

    values: np.ndarray
    columns: np.ndarray | None = None

    def broadcast(self, per_column: np.ndarray) -> np.ndarray:
        """Return a (k,) array in a shape that broadcasts against `values`."""
        return per_column if self.columns is None else per_column[self.columns]

    def accumulate(self, reduction: np.ufunc, values: np.ndarray, totals: np.ndarray) -> None:
        """Reduce `values`, which have this block's shape, into the (k,) `totals` in place."""
        if self.columns is None:
            reduction(totals, reduction.reduce(values, axis=0), out=totals)
        else:
            reduction.at(totals, self.columns, values.astype(totals.dtype))


class Bounds(NamedTuple):
    """Exclusive limits for each column. Statistics ignore values outside them, and NaN."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def excluding_sentinels(cls, column_count: int) -> Self:
        """Return the widest bounds."""
        limit = np.full(column_count, SENTINEL_MAGNITUDE)
        return cls(-limit, limit)

    def compute_mask(self, block: ValueBlock) -> np.ndarray:
        """Return which of the block's values are in bounds."""
        above = block.broadcast(self.lower) < block.values
        return above & (block.values < block.broadcast(self.upper))

    def contains_all(self, values: np.ndarray) -> bool:
        """Return whether all `values` are within the bounds of every column."""
        limit = SENTINEL_MAGNITUDE
        above = self.lower.max(initial=-limit) < values.min(initial=limit)
        return bool(above and values.max(initial=-limit) < self.upper.min(initial=limit))


class ColumnRanges(NamedTuple):
    """The range of each column's in-bounds values; 0 to 0 if there are none. All are (k,)."""

    minimum: np.ndarray
    maximum: np.ndarray
    is_inexact: np.ndarray  # float32 would round one of the values.
    has_excluded_values: np.ndarray
    is_empty: np.ndarray

    @property
    def magnitude(self) -> np.ndarray:
        """The largest absolute value in each column."""
        return np.maximum(-self.minimum, self.maximum)


def compute_ranges(blocks: Iterable[ValueBlock], bounds: Bounds) -> ColumnRanges:
    """Return each column's range within `bounds`, in one pass over `blocks`."""
    minimum, maximum = np.full((2, len(bounds.lower)), np.nan)
    is_inexact, has_excluded = np.zeros((2, len(minimum)), bool)
    for block in blocks:
        values = block.values
        if not bounds.contains_all(values):
            values = np.where(bounds.compute_mask(block), values, np.nan)
            block.accumulate(np.logical_or, np.isnan(values), has_excluded)
        block.accumulate(np.fmin, values, minimum)
        block.accumulate(np.fmax, values, maximum)
        if values.dtype == np.float64:
            rounding_errors = np.abs(values - values.astype(np.float32))
            block.accumulate(np.logical_or, rounding_errors > 0, is_inexact)
    is_empty = np.isnan(minimum)
    return ColumnRanges(
        np.nan_to_num(minimum), np.nan_to_num(maximum), is_inexact, has_excluded, is_empty
    )


def compute_moments(
    blocks: Iterable[ValueBlock],
    transform: Callable[[np.ndarray], np.ndarray],
    origin: np.ndarray,
    bounds: Bounds,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (k,) mean and standard deviation of `transform` of the in-bounds values.

    Sums are relative to `origin`, one transformed value from each column, which avoids
    cancellation in columns such as dates.
    """
    count, total, sum_of_squares = np.zeros((3, len(origin)))
    for block in blocks:
        deviations = transform(block.values) - block.broadcast(origin)
        if block.columns is None and bounds.contains_all(block.values):
            count += len(deviations)
        else:
            mask = bounds.compute_mask(block)
            deviations[~mask] = 0
            block.accumulate(np.add, mask, count)
        block.accumulate(np.add, deviations, total)
        block.accumulate(np.add, np.square(deviations, out=deviations), sum_of_squares)
    mean = total / count.clip(1)
    return origin + mean, np.sqrt((sum_of_squares / count.clip(1) - mean**2).clip(0))
