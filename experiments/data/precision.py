"""Decides which feature columns need float64."""

import numpy as np

FLOAT32_MAX_INTEGER = 2**24  # float32 merges consecutive integers above this.
NARROW_RANGE_FRACTION = 0.01  # Of a column's magnitude; see `has_narrow_range`.


def has_narrow_range(minimum: np.ndarray, maximum: np.ndarray) -> np.ndarray:
    """Return which columns, such as dates, differ only in the last digits of their values."""
    magnitude = np.maximum(-minimum, maximum)
    return (magnitude > 1) & (maximum - minimum < magnitude * NARROW_RANGE_FRACTION)


class RoundingRanges:
    """For each column, the range of the values that float32 rounds, over a stream of blocks."""

    def __init__(self) -> None:
        self._minimum, self._maximum = np.zeros((2, 0))

    def update(self, block: np.ndarray, rounded: np.ndarray) -> np.ndarray:
        """Add a float64 (rows, columns) `block`, whose float32 copy is `rounded`.

        Returns:
            The columns of `block` that float32 rounds, and that may turn out to need float64.
        """
        count = block.shape[1]
        if (missing_count := count - len(self._minimum)) > 0:
            padding = np.full(missing_count, np.nan)
            self._minimum, self._maximum = (
                np.r_[self._minimum, padding],
                np.r_[self._maximum, padding],
            )
        # A range that is not narrow never becomes narrow, so most columns are soon skipped.
        is_candidate = self._find_candidates()[:count]
        is_candidate |= (np.abs(rounded) >= FLOAT32_MAX_INTEGER).any(axis=0)
        columns = np.flatnonzero(is_candidate & (block != rounded).any(axis=0))
        values = block[:, columns]
        inexact = np.where(values != rounded[:, columns], values, np.nan)
        minimum, maximum = (f.reduce(inexact, initial=np.nan) for f in (np.fmin, np.fmax))
        self._minimum[columns] = np.fmin(self._minimum[columns], minimum)
        self._maximum[columns] = np.fmax(self._maximum[columns], maximum)
        return columns[self._find_candidates()[columns] & ~np.isnan(minimum)]

    def find_float64_columns(self) -> np.ndarray:
        """Return the columns in which float32 would merge values that a model can distinguish."""
        is_large = np.maximum(-self._minimum, self._maximum) > FLOAT32_MAX_INTEGER
        return np.flatnonzero(is_large | has_narrow_range(self._minimum, self._maximum))

    def _find_candidates(self) -> np.ndarray:
        magnitude = np.maximum(-self._minimum, self._maximum)
        is_wide = self._maximum - self._minimum >= magnitude * NARROW_RANGE_FRACTION
        return ~is_wide | (magnitude > FLOAT32_MAX_INTEGER)
