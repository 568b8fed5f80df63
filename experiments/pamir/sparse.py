"""Helpers for SciPy's sparse matrices."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
from scipy.sparse import csr_array


def build_indicator_matrix(rows: Iterable[Iterable[int]], column_count: int) -> csr_array:
    """Return a (rows, column_count) float32 matrix with a 1 at each row's listed columns."""
    columns_by_row = [tuple(row) for row in rows]
    offsets = np.cumsum([0, *map(len, columns_by_row)])
    columns = np.fromiter(chain.from_iterable(columns_by_row), np.int32)
    values = np.ones(len(columns), np.float32)
    return csr_array((values, columns, offsets), (len(columns_by_row), column_count))


def is_dense(matrix: csr_array) -> bool:
    """Return whether over an eighth of the entries are non-zero, so that an array is faster."""
    return 8 * matrix.nnz > matrix.shape[0] * matrix.shape[1]


def densify_if_faster(matrix: csr_array) -> csr_array | np.ndarray:
    """Return `matrix` in the representation whose products are faster."""
    return matrix.toarray() if is_dense(matrix) else matrix
