"""`ClickCounts`: a log aggregated by document and rank, in memory proportional to its rows."""

from typing import NamedTuple

import numpy as np

from experiments.clicks.groups import find_example_rows

MAX_PADDING_FACTOR = 4  # Limits the slots of a row, relative to a document's mean number of ranks.


class ClickCounts(NamedTuple):
    """Three (rows, slots) arrays. A row is a document, and a slot is a rank at which it was shown.

    Attributes:
        clicks: The number of clicks.
        impressions: The number of impressions. It is 0 for an unused slot.
        ranks: The zero-based rank.
    """

    clicks: np.ndarray
    impressions: np.ndarray
    ranks: np.ndarray

    @classmethod
    def from_dense(cls, clicks: np.ndarray, impressions: np.ndarray) -> ClickCounts:
        """Wrap two (documents, ranks) arrays, in which slot r is rank r."""
        ranks = np.arange(clicks.shape[1], dtype=np.int32)
        return cls(clicks, impressions, np.broadcast_to(ranks, clicks.shape))

    @property
    def rank_count(self) -> int:
        """One more than the deepest rank."""
        return int(self.ranks.max()) + 1

    def sum_by_rank(self, values: np.ndarray) -> np.ndarray:
        """Return the (rank_count,) sums of (rows, slots) `values`."""
        return np.bincount(self.ranks.ravel(), values.ravel(), self.rank_count)


def aggregate_clicks(
    documents: np.ndarray, ranks: np.ndarray, clicks: np.ndarray
) -> tuple[ClickCounts, np.ndarray]:
    """Count the clicks and impressions of each document at each rank.

    Args:
        documents: (impressions,): indices from 0, without gaps.
        ranks: (impressions,), zero-based.
        clicks: (impressions,), of 0 and 1.

    Returns:
        The counts, and the ascending (rows,) document index of each of their rows. A document with
        more ranks than there are slots has several rows, so that it does not widen all the others.
    """
    if documents.max() + 1 == len(documents):  # One impression each needs no sorting.
        rows = find_example_rows(documents)[:, None]
        row_clicks = clicks[rows].astype(np.float32)
        counts = ClickCounts(row_clicks, np.ones_like(row_clicks), ranks[rows].astype(np.int32))
        return counts, np.arange(len(rows), dtype=np.int32)
    rank_count = int(ranks.max()) + 1
    cells, cell_indices = np.unique(documents * np.int64(rank_count) + ranks, return_inverse=True)
    cell_documents, cell_ranks = np.divmod(cells, rank_count)
    cell_counts = np.bincount(cell_documents)
    slot_count = min(int(cell_counts.max()), int(MAX_PADDING_FACTOR * cell_counts.mean()))
    row_counts = -(-cell_counts // slot_count)
    padding = row_counts * slot_count - cell_counts
    flat_slots = np.arange(len(cells)) + (padding.cumsum() - padding)[cell_documents]

    def scatter_cells(values: np.ndarray, dtype: type) -> np.ndarray:
        array: np.ndarray = np.zeros((row_counts.sum(), slot_count), dtype)
        array.ravel()[flat_slots] = values
        return array

    counts = ClickCounts(
        scatter_cells(np.bincount(cell_indices, clicks), np.float32),
        scatter_cells(np.bincount(cell_indices), np.float32),
        scatter_cells(cell_ranks, np.int32),
    )
    return counts, np.arange(len(row_counts)).repeat(row_counts)
