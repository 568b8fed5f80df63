"""The kernel between items, and its Nystroem feature map (Williams and Seeger, 2001).

    similarity(x, c) = exp(-gamma distance(x, c)),    scores = similarity(x, centres) W + b

The dot products of the mapped features approximate the similarities. A linear scorer on them is
therefore a kernel machine, under any loss.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

BIAS_FEATURE = 0.3  # The value of one additional, constant feature.
JITTER = 1e-3  # Keeps the kernel matrix positive definite if two centres are equal.
MAX_BLOCK_CELLS = 2**22  # Limits temporary arrays.
CACHED_CELLS = 2**16  # About what a core's cache holds.


def iter_row_slices(
    row_count: int, column_count: int, max_cells: int = MAX_BLOCK_CELLS
) -> Iterator[slice]:
    """Yield consecutive slices of a matrix's rows, each with one row or at most `max_cells`."""
    step = max(1, max_cells // column_count)
    return (slice(start, start + step) for start in range(0, row_count, step))


def compute_manhattan_distances(x: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the (n, centres) sums of |a - b| = a + b - 2 min(a, b), which takes fewer passes."""
    minimum_sums = np.empty((len(x), len(centres)), np.float32)
    ones = np.ones(x.shape[1], np.float32)
    for columns in iter_row_slices(len(centres), x.shape[1], CACHED_CELLS):
        block, minima = centres[columns], np.empty_like(centres[columns])
        for row, sums in zip(x, minimum_sums[:, columns], strict=True):
            np.matmul(np.minimum(block, row, out=minima), ones, out=sums)
    return x.sum(axis=1)[:, None] + centres.sum(axis=1) - 2 * minimum_sums


def compute_cosine_distances(x: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the (n, centres) values of 1 - cosine. A row of zeros has distance 1 to any other."""
    return 1 - (x @ centres.T) / _compute_norms(x)[:, None] / _compute_norms(centres)


DISTANCES = {"manhattan": compute_manhattan_distances, "cosine": compute_cosine_distances}


def apply_kernel_machine(
    distance: str, params: Mapping[str, np.ndarray], x: np.ndarray
) -> np.ndarray:
    """Return the (n, m) label scores of (n, d) items, for `params` from `NystroemMap.to_params`."""
    centres = params["centres"]
    distances = (
        DISTANCES[distance](x[rows], centres) for rows in iter_row_slices(len(x), len(centres))
    )
    return (
        np.concatenate([np.exp(-params["gamma"] * d) @ params["W"] for d in distances])
        + params["b"]
    )


class NystroemMap(NamedTuple):
    """Maps x to (similarity(x, centres) - mean_similarities) L^-T.

    Attributes:
        distance: A key of `DISTANCES`.
        centres: (centres, d): scaled training items.
        gamma: The kernel's inverse width.
        mean_similarities: (centres,): the column means of the centres' kernel matrix.
        cholesky_factor: (centres, centres): the lower triangular L, where L L^T is that matrix.
    """

    distance: str
    centres: np.ndarray
    gamma: np.float32
    mean_similarities: np.ndarray
    cholesky_factor: np.ndarray

    @classmethod
    def fit(
        cls, distance: str, centres: np.ndarray, sharpness: float
    ) -> tuple[NystroemMap, np.ndarray]:
        """Return the map, and `transform(centres)`. Gamma is `sharpness` over the mean distance."""
        distances = DISTANCES[distance](centres, centres)
        gamma = np.float32(sharpness / max(distances.mean(), 1e-6))
        similarities = np.exp(-gamma * distances)
        factor = cholesky(similarities + JITTER * np.eye(len(centres)), lower=True)
        feature_map = cls(distance, centres, gamma, similarities.mean(0), factor.astype(np.float32))
        return feature_map, feature_map._whiten_similarities(similarities)

    def transform(self, x: np.ndarray) -> np.ndarray:
        """Map (n, d) items to (n, centres + 1) features. The last is `BIAS_FEATURE`."""
        distances = DISTANCES[self.distance](x, self.centres)
        return self._whiten_similarities(np.exp(-self.gamma * distances))

    def _whiten_similarities(self, similarities: np.ndarray) -> np.ndarray:
        centred = similarities - self.mean_similarities
        whitened = solve_triangular(self.cholesky_factor, centred.T, lower=True, check_finite=False)
        return np.pad(whitened.T, ((0, 0), (0, 1)), constant_values=BIAS_FEATURE)

    def to_params(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Return parameters with which `apply_kernel_machine` gives `transform(x) @ weights`."""
        dual_weights = solve_triangular(self.cholesky_factor.T, weights[:-1])
        return {
            "centres": self.centres,
            "gamma": np.asarray(self.gamma),
            "W": dual_weights,
            "b": BIAS_FEATURE * weights[-1] - self.mean_similarities @ dual_weights,
        }


def _compute_norms(rows: np.ndarray) -> np.ndarray:
    return np.maximum(np.sqrt(np.vecdot(rows, rows)), 1e-12)
