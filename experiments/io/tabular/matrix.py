"""Assembles a table's columns into a row-major feature matrix."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched

import numpy as np

from experiments.data import features
from experiments.data.features import MixedPrecisionRows, allocate_aligned
from experiments.data.precision import FLOAT32_MAX_INTEGER, NARROW_RANGE_FRACTION, RoundingRanges
from experiments.data.spill import SPILL_DIRECTORY
from experiments.io.tabular.table import DataTable

GROUP_CELLS = 2**21  # Columns are read in groups of this size, to bound the temporary memory.
MIN_GROUP_SIZE = 16  # In columns. That many float32 values fill one cache line of a row.
SPILLED_GROUP_SIZE = 4  # The same, for a table that may exceed the memory.
BLOCK_CELLS = 2**17  # A block of this size is transposed within the CPU cache.
MIN_THREADED_ROWS = 2**16  # Shorter columns take less time than handing them to a thread.
MAX_THREAD_COUNT = 8

type DenseFeatures = np.ndarray | MixedPrecisionRows


def assemble_matrix(
    table: DataTable, names: Sequence[str], encode: Callable[[int], np.ndarray], round_large: bool
) -> DenseFeatures:
    """Encode columns and copy them into a matrix, a group of columns at a time.

    Args:
        table: The source.
        names: The exact names of the columns.
        encode: Returns the (rows,) numbers of the column at an index of `names`. It is called once
            for each index, possibly on several threads.
        round_large: Whether a matrix of over `MAX_FLOAT64_CELLS` keeps float64 only in the columns
            that need it, as that of a LETOR file does. Otherwise one such column widens them all.

    Returns:
        The (rows, len(names)) matrix.
    """
    shape = len(table), len(names)
    is_rounded = round_large and shape[0] * shape[1] > features.MAX_FLOAT64_CELLS
    narrow = _round_column if is_rounded else features.narrow_precision
    matrix = allocate_aligned(shape, np.float32)
    exact_columns: dict[int, np.ndarray] = {}
    min_group_size = SPILLED_GROUP_SIZE if SPILL_DIRECTORY.get() else MIN_GROUP_SIZE
    group_size = max(GROUP_CELLS // max(len(table), 1), min_group_size)
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, MAX_THREAD_COUNT)) as pool:
        apply: Callable = pool.map if len(table) >= MIN_THREADED_ROWS else map
        for indices in batched(range(len(names)), group_size, strict=False):
            table.prefetch_columns([names[index] for index in indices])
            columns = list(apply(lambda index: narrow(encode(index)), indices))
            wide = {i: c for i, c in zip(indices, columns, strict=True) if c.dtype == np.float64}
            if is_rounded:
                exact_columns |= wide
            elif wide and matrix.dtype == np.float32:
                float32_matrix, matrix = matrix, allocate_aligned(shape, np.float64)
                matrix[:, : indices[0]] = float32_matrix[:, : indices[0]]
                del float32_matrix
            _copy_columns(columns, matrix[:, indices[0] : indices[-1] + 1], apply)
            del columns
    if not exact_columns:
        return matrix
    exact = allocate_aligned((len(table), len(exact_columns)), np.float64)
    _copy_columns(list(exact_columns.values()), exact, map)
    return MixedPrecisionRows(matrix, np.array(list(exact_columns)), exact)


def get_column(matrix: DenseFeatures, index: int) -> np.ndarray:
    """Return a (rows,) view of the column at `index`, in its highest stored precision."""
    if isinstance(matrix, np.ndarray):
        return matrix[:, index]
    positions = np.flatnonzero(matrix.float64_columns == index)
    return matrix.float64_values[:, positions[0]] if len(positions) else matrix.values[:, index]


def take_columns(matrix: DenseFeatures, indices: Sequence[int]) -> DenseFeatures:
    """Return a row-major copy of the columns at the ascending `indices`."""
    if isinstance(matrix, np.ndarray):
        return _take_dense_columns(matrix, indices)
    values = _take_dense_columns(matrix.values, indices)
    _, kept, positions = np.intersect1d(indices, matrix.float64_columns, return_indices=True)
    exact = _take_dense_columns(matrix.float64_values, positions.tolist())
    return MixedPrecisionRows(values, kept, exact) if len(kept) else values


def _take_dense_columns(matrix: np.ndarray, indices: Sequence[int]) -> np.ndarray:
    selected = allocate_aligned((len(matrix), len(indices)), matrix.dtype)
    return matrix.take(np.array(indices, np.intp), axis=1, out=selected, mode="clip")


def _round_column(values: np.ndarray) -> np.ndarray:
    """Return float32; or float64 if `RoundingRanges` finds that float32 would merge values."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32, copy=False)
    magnitude = max(-np.fmin.reduce(rounded, initial=0), np.fmax.reduce(rounded, initial=0))
    if magnitude < FLOAT32_MAX_INTEGER:  # The first rows decide most such columns.
        head = values[:1000]
        inexact = head[(head < rounded[:1000]) | (head > rounded[:1000])]
        if len(inexact) and np.ptp(inexact) >= magnitude * NARROW_RANGE_FRACTION:
            return rounded
    if (values := features.narrow_precision(values)).dtype == np.float32:
        return values
    ranges, rounded = RoundingRanges(), values.astype(np.float32)
    ranges.update(values[:, None], rounded[:, None])
    return values if len(ranges.find_float64_columns()) else rounded


def _copy_columns(columns: Sequence[np.ndarray], target: np.ndarray, apply: Callable) -> None:
    """Write (rows,) `columns` to the (rows, len(columns)) `target`. `apply` is a `map`."""
    block_length = max(BLOCK_CELLS // len(columns), 1024)
    blocks = (slice(start, start + block_length) for start in range(0, len(target), block_length))
    list(apply(partial(_copy_block, columns, target), blocks))


def _copy_block(columns: Sequence[np.ndarray], target: np.ndarray, rows: slice) -> None:
    target[rows] = np.array([column[rows] for column in columns], target.dtype).T
