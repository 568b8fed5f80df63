"""The choice among dense, mixed-precision and sparse feature matrices."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from experiments.data.feature_buffer import collect_features
from experiments.data.features import (
    ALIGNMENT,
    MixedPrecisionRows,
    SparseRows,
    concatenate_features,
    resize_columns,
    select_columns,
    to_sparse,
)

# A measurement, a date, a latitude and a count. float32 would merge the dates and the latitudes.
VALUES = np.array(
    [[1.1, 20240311, 48.856613, 3], [250.7, 20240312, 48.856614, 0], [-9.3, 20240313, np.nan, 7]]
)
STORED_VALUES = np.c_[VALUES[:, :1].astype(np.float32), VALUES[:, 1:]]


@pytest.fixture
def mixed(monkeypatch):
    monkeypatch.setattr("experiments.data.features.MAX_FLOAT64_CELLS", 4)
    return concatenate_features([VALUES[:2], VALUES[2:]], 4)


def test_small_matrix_keeps_float64_and_is_aligned():
    matrix = concatenate_features([VALUES[:2], VALUES[2:]], 4)
    assert_array_equal(matrix, VALUES)
    assert matrix.ctypes.data % ALIGNMENT == 0


def test_large_matrix_keeps_float64_only_where_needed(mixed):
    assert isinstance(mixed, MixedPrecisionRows) and mixed.values.dtype == np.float32
    assert mixed.float64_columns.tolist() == [1, 2]
    assert_array_equal(np.asarray(mixed), STORED_VALUES)


@pytest.mark.usefixtures("mixed")
def test_large_matrix_without_narrow_range_columns_is_float32():
    matrix = concatenate_features([VALUES[:, [0, 3]]] * 2, 2)
    assert isinstance(matrix, np.ndarray) and matrix.dtype == np.float32


def test_mixed_precision_is_preserved_by_indexing(mixed):
    assert_array_equal(np.asarray(mixed[np.array([2, 0])]), STORED_VALUES[[2, 0]])
    assert_array_equal(select_columns(mixed, np.array([1, 3, 9])), np.c_[VALUES[:, 1::2], [0] * 3])
    assert_array_equal(resize_columns(mixed, 2), STORED_VALUES[:, :2])
    assert_array_equal(np.asarray(to_sparse(mixed)), STORED_VALUES)


def test_mixed_precision_is_preserved_by_concatenation(mixed):
    joined = concatenate_features([mixed, np.float32([[1, 2]]), to_sparse(VALUES[:2])], 5)
    expected = np.r_[STORED_VALUES, [[1, 2, 0, 0]], STORED_VALUES[:2]]
    assert_array_equal(np.asarray(joined), np.c_[expected, [0] * 6])


@pytest.mark.usefixtures("mixed")
def test_buffer_selects_float64_columns_from_all_rows(monkeypatch):
    """The first column's range is narrow in each block of one row, but not over all rows."""
    monkeypatch.setattr("experiments.data.feature_buffer.MAX_HEAP_CELLS", 0)
    matrix = collect_features(row[None] for row in VALUES)
    assert matrix.float64_columns.tolist() == [1, 2]
    assert_array_equal(np.asarray(matrix), STORED_VALUES)


def test_wide_matrix_with_few_nonzero_values_is_sparse():
    dense = np.eye(200, dtype=np.float32)[[3, 150, 199]]
    matrix = concatenate_features([dense[:1, :4], to_sparse(dense[1:])], 200)
    assert isinstance(matrix, SparseRows) and len(matrix.values) == 3
    assert_array_equal(np.asarray(matrix), dense)
    assert_array_equal(np.asarray(matrix[np.array([2, 0])]), dense[[2, 0]])
    assert_array_equal(select_columns(matrix, np.array([3, 7, 199])), dense[:, [3, 7, 199]])
