"""Groups of tied scores, over whose orders the metrics are averaged."""

from typing import NamedTuple, Self

import numpy as np


class TieGroups(NamedTuple):
    """Runs of equal scores in a flat, sorted array. An untied document is a group of size 1."""

    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def from_sorted(cls, scores: np.ndarray, query_starts: np.ndarray) -> Self:
        """Group `scores` that are sorted within each query. No group spans two queries."""
        is_boundary = np.ones(len(scores) + 1, bool)
        is_boundary[1:-1] = scores[1:] != scores[:-1]
        is_boundary[query_starts] = True
        boundaries = np.flatnonzero(is_boundary)
        return cls(boundaries[:-1], boundaries[1:] - boundaries[:-1])

    def find_groups(self, indices: np.ndarray) -> np.ndarray:
        """Return the group that contains each of `indices`."""
        return self.starts.searchsorted(indices, "right") - 1

    def find_mixed_groups(self, labels: np.ndarray) -> np.ndarray:
        """Return the groups whose order matters, because their `labels` differ."""
        changes = np.flatnonzero(labels[1:] != labels[:-1])
        groups = self.find_groups(changes)
        return np.unique(groups[changes + 1 < self.starts[groups] + self.sizes[groups]])

    def average_values(self, values: np.ndarray) -> np.ndarray:
        """Replace each of `values` by the mean of its group."""
        if len(self.starts) == len(values):
            return values
        sums = np.add.reduceat(values, self.starts, dtype=np.float64)
        return np.repeat(sums / self.sizes, self.sizes)
