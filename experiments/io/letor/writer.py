"""Formats rows as LETOR text."""

from itertools import pairwise

import numpy as np

from experiments.data.features import Features, get_stored_values, to_sparse


def format_features(features: Features, sparse: bool) -> list[str]:
    """Return each row as ` 1:VALUE 2:VALUE ...`, with enough digits to read back unchanged.

    Zeros are omitted if `sparse` is set, or if `features` is a sparse matrix.
    """
    values = get_stored_values(features)
    rounded = values.astype(np.float64).round(6).astype(values.dtype)
    exact_format = "%.9g" if values.dtype == np.float32 else "%r"
    value_format = "%.6f" if np.array_equal(rounded, values, equal_nan=True) else exact_format
    if not sparse and isinstance(features, np.ndarray):
        row_format = "".join(f" {index + 1}:{value_format}" for index in range(features.shape[1]))
        return [row_format % tuple(row) for row in features.tolist()]
    matrix = to_sparse(features)
    pairs = zip((matrix.columns + 1).tolist(), matrix.values.tolist(), strict=True)
    cells = [f" %d:{value_format}" % pair for pair in pairs]
    return ["".join(cells[start:stop]) for start, stop in pairwise(matrix.offsets.tolist())]
