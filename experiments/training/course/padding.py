"""The course's code pads each query's arrays with zeros to 1,000 rows, with `ndarray.resize`."""

import numpy as np


def strip_padding(rows: np.ndarray, length: int) -> np.ndarray:
    """Return the first `length` rows if all later ones are zero, and otherwise all rows."""
    return rows if rows[length:].any() else rows[:length]
