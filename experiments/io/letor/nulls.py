"""LETOR's `NULL`, which stands for the feature's minimum in the same query."""

import numpy as np

from experiments.data.features import MAX_FEATURE_COUNT, Features, MixedPrecisionRows, SparseRows

NULL = -np.inf  # A placeholder until the queries are known. No other parsed value is infinite.


def fill_nulls(features: Features, query_indices: np.ndarray, is_judged: np.ndarray) -> Features:
    """Replace each `NULL` by the minimum over its query's judged rows, or by 0 if there is none.

    Args:
        features: (rows, feature_count). A dense matrix is modified in place.
        query_indices: (rows,).
        is_judged: (rows,) booleans.

    Returns:
        The matrix without `NULL`.
    """
    if isinstance(features, SparseRows):
        return _fill_sparse(features, query_indices, is_judged)
    if isinstance(features, MixedPrecisionRows):
        matrices = [features.values, features.float64_values]
    else:
        features = np.asarray(features)
        matrices = [features]
    for matrix in matrices:
        for column in np.flatnonzero(np.fmin.reduce(matrix, axis=0) == NULL):
            values = matrix[:, column]
            minima = _compute_minima(query_indices, values, is_judged)
            np.copyto(values, minima[query_indices], where=values == NULL)
    return features


def _fill_sparse(
    features: SparseRows, query_indices: np.ndarray, is_judged: np.ndarray
) -> SparseRows:
    rows, values = features.rows, features.values
    keys = query_indices[rows] * MAX_FEATURE_COUNT + features.columns
    _, first_cells, groups = np.unique(keys, return_index=True, return_inverse=True)
    minima = _compute_minima(groups, values, is_judged[rows])
    judged_row_counts = np.bincount(query_indices, is_judged)[query_indices[rows[first_cells]]]
    has_implicit_zero = np.bincount(groups, is_judged[rows]) < judged_row_counts
    minima[has_implicit_zero] = minima[has_implicit_zero].clip(max=0)
    values = np.where(values == NULL, minima[groups], values)
    return SparseRows.from_coordinates(rows, features.columns, values, features.shape)


def _compute_minima(groups: np.ndarray, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    minima = np.full(groups.max() + 1, np.nan, values.dtype)
    mask = mask & (values > NULL)
    np.fmin.at(minima, groups[mask], values[mask])
    return np.nan_to_num(minima)
