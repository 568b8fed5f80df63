"""Tf-idf weighting of word counts and blob counts."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from experiments.errors import InputError


def compute_idf(counts: csr_array) -> np.ndarray:
    """Return -log(fraction of rows in which a column is non-zero), or 0 for an all-zero column."""
    frequencies = (counts != 0).sum(axis=0)
    return np.where(frequencies, np.log(counts.shape[0] / np.maximum(frequencies, 1)), 0)


def apply_tfidf(counts: csr_array, idf: np.ndarray) -> csr_array:
    """Multiply each column by its idf, and normalize the rows.

    Args:
        counts: (rows, columns).
        idf: (columns,).

    Returns:
        (rows, columns) in float32. Each row has unit norm, or is zero.
    """
    if counts.shape[1:] != idf.shape:
        raise InputError(f"expected counts with {len(idf)} columns, got shape {counts.shape}")
    rows = csr_array(counts, dtype=np.float64, copy=True)
    rows.sum_duplicates()
    rows.data *= idf[rows.indices]
    rows.eliminate_zeros()
    rows.data /= np.repeat(np.sqrt(rows.power(2).sum(axis=1)), np.diff(rows.indptr))
    return rows.astype(np.float32)


def has_unit_rows(matrix: csr_array) -> bool:
    """Return whether every non-zero row has unit norm, to within 0.01."""
    norms = np.sqrt(matrix.astype(np.float64).power(2).sum(axis=1))
    return np.allclose(norms[norms > 0], 1, atol=1e-2)


class Weighting(NamedTuple):
    """The idf of words, (words,), and of blobs, (blobs,). Model files use these field names."""

    word_idf: np.ndarray
    blob_idf: np.ndarray

    @classmethod
    def from_counts(cls, texts: csr_array, images: csr_array) -> Self:
        """Fit to training captions or queries, (m, words), and training images, (n, blobs)."""
        return cls(compute_idf(texts), compute_idf(images))

    def transform_queries(self, counts: csr_array) -> csr_array:
        """Return the unit-norm tf-idf vectors of (queries, words) counts."""
        return apply_tfidf(counts, self.word_idf)

    def transform_images(self, counts: csr_array) -> csr_array:
        """Return the unit-norm tf-idf vectors of (images, blobs) counts."""
        return apply_tfidf(counts, self.blob_idf)
