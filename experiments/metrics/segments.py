"""Index arithmetic for flat arrays in which each query is one contiguous segment."""

from functools import cached_property

import numpy as np


class QuerySegments:
    """The boundaries of consecutive, non-empty queries.

    Attributes:
        lengths: (queries,): the number of rows in each query.
        starts: (queries,): the index of its first row.
        query_indices: (rows,): each row's query, in the smallest integer type, which sorts fastest.
    """

    def __init__(self, lengths: np.ndarray) -> None:
        self.lengths, self.starts = lengths, np.cumsum(lengths) - lengths
        indices = np.arange(len(lengths), dtype=np.min_scalar_type(len(lengths)))
        self.query_indices = np.repeat(indices, lengths)
        self._chunk_starts: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def rows(self) -> np.ndarray:
        """(rows,): 0, 1, 2, ..."""
        return np.arange(len(self.query_indices))

    @cached_property
    def ranks(self) -> np.ndarray:
        """(rows,): 1, 2, ... within each query."""
        return self.rows - np.repeat(self.starts - 1, self.lengths)

    def sum_by_query(self, query_indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the (queries,) float64 sums of (n,) `values`, grouped by (n,) `query_indices`."""
        return np.bincount(query_indices, values, len(self)).astype(np.float64, copy=False)

    def argsort_descending(
        self, values: np.ndarray, stable: bool, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Return the permutation of `rows` that sorts by query, then by descending `values`."""
        order = np.argsort(-values[rows], stable=stable)
        return order[np.argsort(self.query_indices[rows][order], stable=True)]

    def find_top_candidates(self, values: np.ndarray, depth: int) -> np.ndarray:
        """Return ascending rows that include each query's `depth` highest `values`, and their ties.

        Each query is split into `depth` chunks. Their maxima are in different rows, so no row below
        the smallest maximum is in the top `depth`. This takes linear time.
        """
        if depth not in self._chunk_starts:
            chunk_counts = np.minimum(self.lengths, depth)
            queries, chunks = enumerate_segments(chunk_counts)
            offsets = chunks * self.lengths[queries] // chunk_counts[queries]
            self._chunk_starts[depth] = self.starts[queries] + offsets
        chunk_starts = self._chunk_starts[depth]
        maxima = np.maximum.reduceat(values, chunk_starts)
        thresholds = np.minimum.reduceat(maxima, chunk_starts.searchsorted(self.starts))
        return np.flatnonzero(values >= np.repeat(thresholds, self.lengths))


def enumerate_segments(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each element's segment, and its position there from 0, given the segments' lengths."""
    segments = np.repeat(np.arange(len(lengths)), lengths)
    return segments, np.arange(len(segments)) - (np.cumsum(lengths) - lengths)[segments]
