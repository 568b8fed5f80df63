"""Feature matrices: dense float32 where possible, with float64 or sparse storage where needed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Self, cast

import numpy as np
from numpy.typing import DTypeLike

from experiments.data.precision import RoundingRanges
from experiments.data.spill import allocate_bytes
from experiments.errors import InputError

MAX_FEATURE_COUNT = 2**24
MAX_DENSE_CELLS = 2**28  # For converting sparse rows to a dense matrix.
MAX_FLOAT64_CELLS = 2**24  # A larger matrix keeps float64 only in the columns that need it.
SENTINEL_MAGNITUDE = float(np.float32(3.4e38))  # Values this large are not measurements.
FLOAT32_MAX = float(np.finfo(np.float32).max)
COPY_BLOCK_CELLS = 2**20
ALIGNMENT = 64  # On a CPU, JAX uses a buffer with this alignment without copying it.

type RowSelection = slice | np.ndarray


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A CSR matrix. Row i stores `columns[offsets[i]:offsets[i + 1]]`, in ascending order."""

    offsets: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    column_count: int

    @classmethod
    def from_coordinates(
        cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
    ) -> Self:
        """Build a matrix from distinct cells in any order. Zeros are dropped."""
        order = np.flatnonzero(values)
        order = order[np.argsort(rows[order] * np.int64(shape[1]) + columns[order], stable=True)]
        offsets = np.searchsorted(rows[order], np.arange(shape[0] + 1))
        return cls(offsets, columns[order].astype(np.int32), values[order], shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.column_count

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def rows(self) -> np.ndarray:
        """The row index of each stored value."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: RowSelection) -> SparseRows:
        starts = self.offsets[:-1][rows]
        lengths = self.offsets[1:][rows] - starts
        cells = expand_ranges(starts, lengths)
        offsets = compute_offsets(lengths)
        return SparseRows(offsets, self.columns[cells], self.values[cells], self.column_count)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if len(self) * self.column_count > MAX_DENSE_CELLS:
            raise InputError(
                f"{len(self):,} sparse rows of {self.column_count:,} features are too many for a "
                f"dense matrix; the limit is {MAX_DENSE_CELLS:,} cells"
            )
        dense = np.zeros(self.shape, dtype or self.dtype)
        dense[self.rows, self.columns] = self.values
        return dense

    def select_columns(self, columns: np.ndarray) -> SparseRows:
        """Return the matrix of `columns`, which must be ascending."""
        new_columns = columns.searchsorted(self.columns)
        is_selected = np.pad(columns, (0, 1), constant_values=-1)[new_columns] == self.columns
        offsets = compute_offsets(is_selected)[self.offsets]
        return SparseRows(offsets, new_columns[is_selected], self.values[is_selected], len(columns))


@dataclass(frozen=True, eq=False)
class MixedPrecisionRows:
    """A float32 matrix, plus the unrounded values of the few columns that need float64."""

    values: np.ndarray  # (rows, columns), float32
    float64_columns: np.ndarray  # (k,)
    float64_values: np.ndarray  # (rows, k)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        return self.float64_values.dtype

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: RowSelection) -> MixedPrecisionRows:
        return replace(self, values=self.values[rows], float64_values=self.float64_values[rows])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        dense = self.values.astype(dtype or np.float64)
        dense[:, self.float64_columns] = self.float64_values
        return dense


@dataclass(frozen=True, eq=False)
class StackedRows:
    """Large dense matrices, one below the other, without a copy. See `stack_features`.

    Indexing gives the same result as it would on their concatenation.
    """

    blocks: list[Features]
    offsets: np.ndarray  # (blocks + 1,): each block's first row.
    column_count: int
    float64_columns: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.column_count

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64 if len(self.float64_columns) else np.float32)

    @property
    def values(self) -> np.ndarray:
        """A float32 copy of all rows."""
        return get_stored_values(self[:])

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __getitem__(self, rows: RowSelection) -> np.ndarray | MixedPrecisionRows:
        indices = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        selections = []  # Each block's mask over `indices`, and its rows.
        for block, (start, stop) in zip(self.blocks, pairwise(self.offsets), strict=True):
            if (mask := (start <= indices) & (indices < stop)).any():
                local = indices[mask] - start
                is_range = isinstance(rows, slice) and rows.step is None
                selections.append(
                    (mask, block[slice(local[0], local[-1] + 1) if is_range else local])
                )
        shape = len(indices), self.column_count
        values = get_stored_values(selections[0][1]) if selections else np.zeros(0)
        if values.shape != shape or values.dtype != np.float32:  # Otherwise, a slice is a view.
            values = allocate_aligned(shape, np.float32)
            for mask, selected in selections:
                values[mask, : selected.shape[1]] = get_stored_values(selected)
        if not len(self.float64_columns):
            return values
        exact = np.zeros((len(indices), len(self.float64_columns)))
        for mask, selected in selections:
            exact[mask] = select_columns(selected, self.float64_columns)
        return MixedPrecisionRows(values, self.float64_columns, exact)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


# NaN is a missing value.
type Features = np.ndarray | SparseRows | MixedPrecisionRows | StackedRows


def compute_offsets(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the n + 1 boundaries of n consecutive ranges with the given lengths."""
    return np.cumulative_sum(np.asarray(lengths), dtype=np.int64, include_initial=True)


def expand_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of `arange(start, start + length)` for each range."""
    offsets = compute_offsets(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return zeros that JAX can use without a copy. Pages that are never written take no memory."""
    byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = allocate_bytes(byte_count + ALIGNMENT)
    start = -buffer.ctypes.data % ALIGNMENT
    return buffer[start : start + byte_count].view(dtype).reshape(shape)


def is_sparse(row_count: int, column_count: int, nonzero_count: int) -> bool:
    """Return whether a matrix has over 100 columns, and at most one nonzero cell in ten."""
    return column_count > 100 and 10 * nonzero_count <= row_count * column_count


def is_missing(value: object) -> bool:
    """Return whether `value` is None, NaN, or pandas' NA or NaT."""
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def is_regular(values: np.ndarray) -> bool:
    """Return whether no value is missing or of sentinel magnitude."""
    below_limit = values.max(initial=0) < SENTINEL_MAGNITUDE
    return bool(below_limit and values.min(initial=0) > -SENTINEL_MAGNITUDE)


def get_stored_values(features: Features) -> np.ndarray:
    """Return an array that contains every nonzero value, in at least float32 precision."""
    return features if isinstance(features, np.ndarray) else features.values


def has_sparse_content(blocks: Iterable[Features], shape: tuple[int, int]) -> bool:
    """Return whether the matrix of `shape` that consists of `blocks` satisfies `is_sparse`."""
    counts = (int(np.count_nonzero(get_stored_values(block))) for block in blocks)
    return all(is_sparse(*shape, total) for total in accumulate(counts, initial=0))


def to_sparse(features: Features) -> SparseRows:
    """Return any feature matrix as CSR."""
    if isinstance(features, SparseRows):
        return features
    dense = np.asarray(features)
    rows, columns = np.nonzero(dense)
    return SparseRows.from_coordinates(rows, columns, dense[rows, columns], dense.shape)


def select_columns(features: Features, columns: np.ndarray) -> np.ndarray:
    """Return the ascending `columns` as a dense matrix. Columns beyond the matrix are zero."""
    if isinstance(features, SparseRows):
        return np.asarray(features.select_columns(columns))
    if isinstance(features, StackedRows):
        return np.concatenate([select_columns(block, columns) for block in features.blocks])
    selected = np.zeros((len(features), len(columns)), features.dtype)
    existing = columns[columns < features.shape[1]]
    selected[:, : len(existing)] = get_stored_values(features)[:, existing]
    if isinstance(features, MixedPrecisionRows):
        _, targets, sources = np.intersect1d(columns, features.float64_columns, return_indices=True)
        selected[:, targets] = features.float64_values[:, sources]
    return selected


def resize_columns(features: Features, column_count: int) -> np.ndarray:
    """Return a dense matrix of the first `column_count` columns, padded with zeros."""
    if isinstance(features, SparseRows) or features.shape[1] < column_count:
        return select_columns(features, np.arange(column_count))
    return np.asarray(features)[:, :column_count]


def narrow_precision(values: np.ndarray) -> np.ndarray:
    """Return float32, or float64 if rounding would change a value and some lie outside [-1, 1].

    Values beyond the range of float32, including infinity, are clipped to it.
    """
    if values.dtype not in (np.float32, np.float64):
        values = values.astype(np.float64)
    magnitude = max(
        -np.fmin.reduce(values, None, initial=0), np.fmax.reduce(values, None, initial=0)
    )
    if magnitude > FLOAT32_MAX:
        values = values.clip(-FLOAT32_MAX, FLOAT32_MAX)
    rounded = values.astype(np.float32, copy=False)
    if rounded is values or magnitude <= 1:
        return rounded
    return values if (rounded < values).any() or (rounded > values).any() else rounded


def _find_float64_columns(blocks: Sequence[Features]) -> np.ndarray:
    ranges, columns = RoundingRanges(), []
    for block in blocks:
        if isinstance(block, MixedPrecisionRows):
            columns.append(block.float64_columns)
        elif block.dtype == np.float64:
            block_length = max(COPY_BLOCK_CELLS // max(block.shape[1], 1), 1)
            for start in range(0, len(block), block_length):
                dense = np.asarray(block[start : start + block_length])
                ranges.update(dense, dense.astype(np.float32))
    return np.unique(np.concatenate([*columns, ranges.find_float64_columns()]))


def concatenate_features(
    blocks: Sequence[Features], column_count: int, consume: bool = False
) -> Features:
    """Stack blocks of rows in the most compact representation.

    Args:
        blocks: Matrices with at most `column_count` columns. Narrower ones are padded with zeros.
        column_count: The number of columns in the result.
        consume: Whether to remove each block from the list `blocks` once it is copied, to free it.

    Returns:
        A new matrix.
    """
    shape = (sum(map(len, blocks)), column_count)
    if blocks and has_sparse_content(blocks, shape):
        matrices = list(map(to_sparse, blocks))
        return SparseRows(
            compute_offsets(np.concatenate([np.diff(matrix.offsets) for matrix in matrices])),
            _concatenate_vectors([matrix.columns for matrix in matrices]),
            _concatenate_vectors([matrix.values for matrix in matrices]),
            column_count,
        )
    is_large = shape[0] * shape[1] > MAX_FLOAT64_CELLS
    dtype = np.result_type(np.float32, *{block.dtype for block in blocks})
    values = allocate_aligned(shape, np.float32 if is_large else dtype)
    columns = _find_float64_columns(blocks if is_large else [])
    exact = allocate_aligned((shape[0], len(columns)), dtype)
    remaining, stop = cast(list[Features], blocks) if consume else list(blocks), shape[0]
    while remaining:
        block = remaining.pop()
        rows = slice(stop - len(block), stop)
        source = block.values if is_large and isinstance(block, MixedPrecisionRows) else block
        if isinstance(source, SparseRows):
            values[rows][source.rows, source.columns] = source.values
        else:
            values[rows, : source.shape[1]] = source
        if len(columns):
            exact[rows] = select_columns(block, columns)
        stop = rows.start
    return MixedPrecisionRows(values, columns, exact) if len(columns) else values


def stack_features(blocks: list[Features], column_count: int) -> Features:
    """Like `concatenate_features`, but return `StackedRows` if the blocks are dense and large."""
    shape = (sum(map(len, blocks)), column_count)
    is_dense = all(isinstance(block, np.ndarray | MixedPrecisionRows) for block in blocks)
    if not is_dense or shape[0] * shape[1] <= MAX_FLOAT64_CELLS:
        return concatenate_features(blocks, column_count)
    offsets = compute_offsets([len(block) for block in blocks])
    return StackedRows(blocks, offsets, column_count, _find_float64_columns(blocks))


def take_feature_rows(features: Features, rows: RowSelection) -> Features:
    """Return `features[rows]`. A dense copy is made by `allocate_aligned`."""
    if isinstance(rows, slice) or isinstance(features, SparseRows | StackedRows):
        return features[rows]
    if isinstance(features, MixedPrecisionRows):
        values, exact = (_copy_rows(a, rows) for a in (features.values, features.float64_values))
        return MixedPrecisionRows(values, features.float64_columns, exact)
    return _copy_rows(features, rows)


def _copy_rows(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `matrix[rows]` in an array from `allocate_aligned`, without another full copy."""
    copy = allocate_aligned((len(rows), matrix.shape[1]), matrix.dtype)
    block_length = max(COPY_BLOCK_CELLS // max(matrix.shape[1], 1), 1)
    for start in range(0, len(rows), block_length):
        copy[start : start + block_length] = matrix[rows[start : start + block_length]]
    return copy


def _concatenate_vectors(vectors: Sequence[np.ndarray]) -> np.ndarray:
    dtype = np.result_type(*{vector.dtype for vector in vectors})
    return np.concatenate(vectors, out=allocate_aligned((sum(map(len, vectors)),), dtype))


def as_features(values: Any) -> Features:
    """Validate an array-like or a SciPy sparse matrix. The result may share memory with it."""
    if isinstance(values, SparseRows | MixedPrecisionRows):
        return values
    if hasattr(type(values), "columns"):  # Converting it would lose the column names.
        raise InputError(
            f"a {type(values).__name__} cannot be read; pass a pandas or Polars DataFrame"
        )
    if hasattr(values, "tocsr") and values.ndim == 2:
        if values.shape[1] > MAX_FEATURE_COUNT:
            raise InputError(
                f"{values.shape[1]:,} features are above the limit of {MAX_FEATURE_COUNT:,}"
            )
        csr = values.tocsr(copy=True)
        csr.sum_duplicates()
        csr.eliminate_zeros()
        sparse = SparseRows(csr.indptr, csr.indices, narrow_precision(csr.data), csr.shape[1])
        return concatenate_features([sparse], sparse.column_count)
    try:
        array = np.asanyarray(values)
        if array.dtype.kind in "cmMV":
            raise TypeError(f"got {array.dtype}; pass dates and named columns in a frame")
        if array.dtype.kind == "O":
            array = np.where(np.vectorize(is_missing, [bool])(array), np.nan, array)
        if np.ma.isMaskedArray(array):
            array = np.ma.filled(array.astype(np.float64), np.nan)
        array = narrow_precision(np.asarray(array))
    except (TypeError, ValueError) as error:
        raise InputError(f"features must be a matrix of numbers ({error})") from None
    if array.ndim != 2:
        raise InputError(f"features must have shape (documents, features), got {array.shape}")
    return array
