"""`FeatureBuffer`: builds a feature matrix from blocks of rows, in little more than its size."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from experiments.data import features
from experiments.data.features import (
    ALIGNMENT,
    Features,
    MixedPrecisionRows,
    SparseRows,
    allocate_aligned,
    concatenate_features,
    get_stored_values,
)
from experiments.data.precision import RoundingRanges

MAX_HEAP_CELLS = 2**21  # Later blocks go to segments, because the heap retains freed memory.
MIN_SEGMENT_BYTES = 2**25  # An allocation of this size is returned to the system when it is freed.


class FeatureBuffer:
    """Accumulates blocks of rows.

    Once the matrix is known to be large, each block is reduced to float32 and its few columns that
    may need float64, and is moved to a segment: a large allocation, which `spill` can put on disk.
    """

    def __init__(self) -> None:
        self._blocks: list[Features] = []
        self._compacted_count = self._cell_count = self._stored_bytes = 0
        self._ranges = RoundingRanges()
        self._free_bytes = np.zeros(0, np.uint8)  # The unused end of the current segment.

    def append(self, block: Features) -> None:
        """Add (rows, columns) `block`. A block with fewer columns than others is zero-padded."""
        self._blocks.append(block)
        self._cell_count += get_stored_values(block).size
        if self._cell_count > features.MAX_FLOAT64_CELLS:
            if not self._compacted_count:  # The segments of unreduced blocks are to be freed.
                self._free_bytes = np.zeros(0, np.uint8)
            for index in range(self._compacted_count, len(self._blocks)):
                self._blocks[index] = self._compact_block(self._blocks[index])
            self._compacted_count = len(self._blocks)
        elif self._cell_count > MAX_HEAP_CELLS and isinstance(block, np.ndarray):
            self._blocks[-1] = self._store_array(block)

    def build(self, column_count: int | None = None) -> Features:
        """Return the matrix, by default as wide as the widest block. This empties the buffer."""
        column_count = column_count or max(block.shape[1] for block in self._blocks)
        needed_columns = self._ranges.find_float64_columns()
        blocks = [_keep_float64_columns(block, needed_columns) for block in self._blocks]
        self._blocks, self._free_bytes = [], np.zeros(0, np.uint8)
        return concatenate_features(blocks, column_count, consume=True)

    def _compact_block(self, block: Features) -> Features:
        if isinstance(block, SparseRows):
            columns, values = self._store_array(block.columns), self._store_array(block.values)
            return replace(block, columns=columns, values=values)
        block = np.asarray(block)
        rounded = self._store_array(block, np.float32)
        if block.dtype == np.float32 or not len(columns := self._ranges.update(block, rounded)):
            return rounded
        return MixedPrecisionRows(rounded, columns, self._store_array(block[:, columns]))

    def _store_array(self, array: np.ndarray, dtype: type | None = None) -> np.ndarray:
        byte_count = array.size * np.dtype(dtype or array.dtype).itemsize
        if byte_count > len(self._free_bytes):
            segment_size = max(byte_count, MIN_SEGMENT_BYTES, self._stored_bytes // 16)
            self._free_bytes = allocate_aligned((segment_size,), np.uint8)
        stored = self._free_bytes[:byte_count].view(dtype or array.dtype).reshape(array.shape)
        stored[...] = array
        self._free_bytes = self._free_bytes[byte_count + -byte_count % ALIGNMENT :]
        self._stored_bytes += byte_count
        return stored


def collect_features(blocks: Iterable[Features]) -> Features:
    """Return the concatenation of a stream of `blocks`, through a `FeatureBuffer`."""
    buffer = FeatureBuffer()
    for block in blocks:
        buffer.append(block)
    return buffer.build()


def _keep_float64_columns(block: Features, columns: np.ndarray) -> Features:
    if not isinstance(block, MixedPrecisionRows):
        return block
    if (is_kept := np.isin(block.float64_columns, columns)).all():
        return block
    if not is_kept.any():
        return block.values
    kept_columns, values = block.float64_columns[is_kept], block.float64_values[:, is_kept]
    return MixedPrecisionRows(block.values, kept_columns, values)
