"""Probabilistic latent semantic analysis by EM: P(term | image) = sum_z P(z | image) P(term | z).

`mixtures` is P(z | image), (images, topics), and `topics` is P(term | z), (terms, topics).
"""

import numpy as np
from scipy.sparse import csr_array


def fit_plsa(
    counts: csr_array, topic_count: int, seed: int, step_count: int = 50
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mixtures and the topics of (images, terms) counts, from a random start."""
    mixtures = np.full((counts.shape[0], topic_count), 1 / topic_count, np.float32)
    noise = np.random.default_rng(seed).random((counts.shape[1], topic_count), np.float32)
    topics = _normalize_probabilities(noise, axis=0)
    for _ in range(step_count):
        ratios = _compute_ratios(counts, mixtures, topics)
        mixtures, topics = (
            _normalize_probabilities(mixtures * (ratios @ topics), axis=1),
            _normalize_probabilities(topics * (ratios.T @ mixtures), axis=0),
        )
    return mixtures, topics


def fit_topics(counts: csr_array, mixtures: np.ndarray, step_count: int) -> np.ndarray:
    """Return the topics of (images, terms) counts, with the images' `mixtures` held fixed."""
    topics = np.ones((counts.shape[1], mixtures.shape[1]), np.float32)
    for _ in range(step_count):
        ratios = _compute_ratios(counts, mixtures, topics)
        topics = _normalize_probabilities(topics * (ratios.T @ mixtures), axis=0)
    return topics


def fit_mixtures(counts: csr_array, topics: np.ndarray, step_count: int) -> np.ndarray:
    """Return the mixtures of new images' (images, terms) counts, with the `topics` held fixed."""
    mixtures = np.ones((counts.shape[0], topics.shape[1]), np.float32)
    for _ in range(step_count):
        ratios = _compute_ratios(counts, mixtures, topics)
        mixtures = _normalize_probabilities(mixtures * (ratios @ topics), axis=1)
    return mixtures


def _compute_ratios(counts: csr_array, mixtures: np.ndarray, topics: np.ndarray) -> csr_array:
    """Return count / P(term | image) for each non-zero count, which is all the E step needs."""
    entry_mixtures = np.repeat(mixtures, np.diff(counts.indptr), axis=0)
    probabilities = np.einsum("ez,ez->e", entry_mixtures, topics.take(counts.indices, axis=0))
    return csr_array((counts.data / probabilities, counts.indices, counts.indptr), counts.shape)


def _normalize_probabilities(values: np.ndarray, axis: int) -> np.ndarray:
    values = values + np.float32(1e-12)  # No probability is 0, and an empty image is uniform.
    return values / values.sum(axis=axis, keepdims=True)
