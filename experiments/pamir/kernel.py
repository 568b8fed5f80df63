"""The RBF kernel between images."""

import numpy as np
from scipy.sparse import csr_array

from experiments.pamir.sparse import densify_if_faster

MAX_KERNEL_IMAGES = 16_000  # Their kernel matrix takes 1 GB.
MAX_BLOCK_CELLS = 1 << 20  # Limits the size of a temporary dense array.


def compute_rbf_kernel(
    left: csr_array, right: csr_array, gamma: float, coefficients: np.ndarray | None = None
) -> np.ndarray:
    """Compute K[i, j] = exp(-gamma |left[i] - right[j]|^2).

    Args:
        left: (m, blobs).
        right: (n, blobs).
        gamma: The inverse squared bandwidth.
        coefficients: (k, m), optional.

    Returns:
        K, (m, n), in float32; or `coefficients @ K`, (k, n), without materializing K.
    """
    row_count = left.shape[0] if coefficients is None else len(coefficients)
    transposed = np.empty((right.shape[0], row_count), np.float32)
    # In float32, |a|^2 + |b|^2 - 2 a.b suffers from catastrophic cancellation.
    left, right = left.astype(np.float64), right.astype(np.float64)
    left_squares, right_squares = (side.power(2).sum(axis=1) for side in (left, right))
    used_columns = np.unique(left.indices)  # No other column contributes to a dot product.
    left_factor, right = densify_if_faster(left[:, used_columns]), right[:, used_columns]
    block_size = max(1, MAX_BLOCK_CELLS // max(left_factor.shape))
    for start in range(0, right.shape[0], block_size):
        block = slice(start, start + block_size)
        distances = left_factor @ (-2 * right[block].T.toarray(order="C"))
        distances += left_squares[:, None]
        distances += right_squares[block]
        kernel = np.exp(np.clip(-gamma * distances, -200, 0), dtype=np.float32)
        transposed[block] = (kernel if coefficients is None else coefficients @ kernel).T
    return transposed.T


def compute_default_gamma(images: csr_array) -> float:
    """Return 1 / the total variance of the rows, so that a typical pair's kernel is exp(-2)."""
    rows = images.astype(np.float64)
    variance = rows.power(2).sum() / rows.shape[0] - np.sum(rows.mean(axis=0) ** 2)
    return 1 / float(variance) if variance > 1e-30 else 1.0
