"""Linear PAMIR as NumPy loops over (query, relevant image, non-relevant image) triplets."""

import numpy as np
from scipy.sparse import csr_array


def split_rows(matrix: csr_array) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each row's column indices and values."""
    offsets, indices = matrix.indptr[1:-1], matrix.indices.astype(np.intp)
    return list(zip(np.split(indices, offsets), np.split(matrix.data, offsets), strict=True))


def train_dense(queries: csr_array, images: csr_array, triplets: list, c: float) -> np.ndarray:
    """Return the (words, blobs) weights. A step updates the rows of the query's words."""
    query_rows, image_rows = split_rows(queries), images.toarray()
    weights = np.zeros((queries.shape[1], images.shape[1]), np.float32)
    for query, positive, negative in triplets:
        words, q = query_rows[query]
        difference, rows = image_rows[positive] - image_rows[negative], weights.take(words, 0)
        loss = 1 - q.dot(rows.dot(difference))
        if loss > 0 and (norm := q.dot(q) * difference.dot(difference)) > 0:
            weights[words] = rows + (min(c, loss / norm) * q)[:, None] * difference
    return weights


def train_sparse(queries: csr_array, images: csr_array, triplets: list, c: float) -> np.ndarray:
    """Return the same weights. A step updates only the entries of the two images' blobs."""
    query_rows, image_rows = (
        [(words[:, None], q) for words, q in split_rows(queries)],
        split_rows(images),
    )
    weights = np.zeros((queries.shape[1], images.shape[1]), np.float32)
    difference = np.zeros(images.shape[1], np.float32)
    for query, positive, negative in triplets:
        words, q = query_rows[query]
        (p_blobs, p), (n_blobs, n) = image_rows[positive], image_rows[negative]
        loss = 1 - q.dot(weights[words, p_blobs].dot(p) - weights[words, n_blobs].dot(n))
        if loss > 0:
            difference[p_blobs] = p
            difference[n_blobs] -= n
            norm = q.dot(q) * (difference[p_blobs].dot(p) - difference[n_blobs].dot(n))
            difference[p_blobs] = difference[n_blobs] = 0
            if norm > 0:
                step = (min(c, loss / norm) * q)[:, None]
                weights[words, p_blobs] += step * p
                weights[words, n_blobs] -= step * n
    return weights
