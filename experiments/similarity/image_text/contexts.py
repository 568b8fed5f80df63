"""Context vectors of image features, from their co-occurrence counts."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from experiments.similarity.losses import l2_normalize

CONTEXT_DIM = 32
MAX_CONTEXT_FEATURES = 2048  # Only the most frequent features have a context vector.
BLOCK_ROWS = 1024


class ContextTransform(NamedTuple):
    """Appends the sum of their context vectors to an image's features. Model files use these names.

    Attributes:
        contexts: (features, CONTEXT_DIM).
        lengths: (2,): the norms of the output's two parts.
    """

    contexts: np.ndarray
    lengths: np.ndarray

    def apply(self, features: Array) -> Array:
        """Map unit-norm (images, features) to (images, features + CONTEXT_DIM)."""
        context_sums = l2_normalize(features @ self.contexts)
        return jnp.hstack([self.lengths[0] * features, self.lengths[1] * context_sums])


def compute_context_vectors(images: csr_array) -> np.ndarray:
    """Compute a vector for each feature, so that features with similar neighbors are similar.

    The vectors are the leading singular vectors of the square roots of the co-occurrence counts,
    after the columns are centered and the rows normalized.

    Args:
        images: (images, features) counts.

    Returns:
        (features, CONTEXT_DIM), or fewer columns if there are fewer features.
    """
    columns = np.argsort(-(images != 0).sum(axis=0), stable=True)[:MAX_CONTEXT_FEATURES]
    counts = images[:, columns]
    cooccurrences = np.zeros((len(columns), len(columns)))
    for start in range(0, counts.shape[0], BLOCK_ROWS):
        block = counts[start : start + BLOCK_ROWS].toarray().astype(np.float64)
        cooccurrences += block.T @ block
    np.fill_diagonal(cooccurrences, 0)
    roots = np.sqrt(cooccurrences)
    profiles, rank = normalize(roots - roots.mean(axis=0)), min(CONTEXT_DIM, len(columns))
    vectors, singular_values, _ = randomized_svd(profiles, rank, n_oversamples=rank, random_state=0)
    contexts = np.zeros((images.shape[1], rank), np.float32)
    contexts[columns] = vectors * np.sqrt(singular_values)
    return contexts
