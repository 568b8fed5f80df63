"""Metrics for pair classification, duplicate retrieval and class retrieval."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.special import digamma
from sklearn.metrics import roc_auc_score

from experiments.errors import InputError
from experiments.metrics.ranking import rank_rows

MAX_IMAGE_QUERIES = 5000
MAX_TEXT_QUERIES = 10_000
MAX_BLOCK_SCORES = 1 << 20
HISTOGRAM_BINS = 1 << 16  # The AUC uses a histogram, so that the scores of all pairs are not kept.
SELF_SIMILARITY = -2  # Below any cosine, so that a query never retrieves itself.


def find_best_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the t, midway between two scores, for which `scores > t` best predicts `labels`."""
    values, bins = np.unique(scores.astype(np.float64), return_inverse=True)
    positive_counts, negative_counts = np.bincount(bins, labels), np.bincount(bins, ~labels)
    thresholds = np.concatenate([values[:1] - 1, (values[1:] + values[:-1]) / 2, values[-1:] + 1])
    accuracy_gains = np.cumsum(np.append(0, negative_counts - positive_counts))
    return float(thresholds[np.argmax(accuracy_gains)])


def evaluate_duplicate_retrieval(
    score: Callable[[np.ndarray], np.ndarray], duplicates: csr_array
) -> dict[str, float]:
    """Let each of n texts that has a duplicate rank all the other texts.

    Above `MAX_TEXT_QUERIES` such texts, an evenly spaced sample is used. A tie between the best
    duplicate and other texts is averaged over its ranks.

    Args:
        score: Maps (queries,) indices to a new (queries, n) array of scores.
        duplicates: (n, n): which pairs of texts are duplicates.

    Returns:
        "recall_at_1", "recall_at_10" and "mrr", all for the first duplicate in the ranking.
    """
    queries = _subsample_evenly(np.flatnonzero(np.diff(duplicates.indptr)), MAX_TEXT_QUERIES)
    if not len(queries):
        raise InputError("no two different texts are duplicates, so search cannot be evaluated")
    counts = []
    for block in _split_blocks(queries, max(64, 4 * MAX_BLOCK_SCORES // duplicates.shape[0])):
        scores, matches = score(block), duplicates[block]
        best_scores = np.maximum.reduceat(scores[matches.nonzero()], matches.indptr[:-1])
        scores[matches.nonzero()] = scores[np.arange(len(block)), block] = -np.inf
        for row, best in zip(scores, best_scores, strict=True):
            counts.append((np.count_nonzero(row > best), np.count_nonzero(row == best) + 1))
    higher_counts, tie_sizes = np.transpose(counts)
    metrics = {f"recall_at_{k}": np.clip((k - higher_counts) / tie_sizes, 0, 1) for k in (1, 10)}
    harmonic_sums = digamma(higher_counts + tie_sizes + 1) - digamma(higher_counts + 1)
    metrics["mrr"] = harmonic_sums / tie_sizes
    return {name: float(values.mean()) for name, values in metrics.items()}


def iter_similarities(
    embeddings: np.ndarray, queries: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Compare some rows with all rows, one block at a time.

    Args:
        embeddings: (n, embedding_dim), of unit norm.
        queries: Row indices.

    Yields:
        A block of `queries`, and its (block, n) cosines, with `SELF_SIMILARITY` for a row itself.
    """
    for block in _split_blocks(queries, max(1, MAX_BLOCK_SCORES // len(embeddings))):
        scores = embeddings[block] @ embeddings.T
        scores[np.arange(len(block)), block] = SELF_SIMILARITY
        yield block, scores


def evaluate_class_retrieval(embeddings: np.ndarray, classes: np.ndarray) -> dict[str, float]:
    """Let each row whose class has other rows rank all the other rows. Ties are averaged.

    Above `MAX_IMAGE_QUERIES` such rows, an evenly spaced sample is used.

    Args:
        embeddings: (n, embedding_dim), of unit norm.
        classes: (n,) non-negative integers.

    Returns:
        "recall_at_1", the fraction of queries whose nearest neighbor has their class; "map"; and
        "auc", for telling same-class pairs from other pairs, pooled over the queries.
    """
    queries = _subsample_evenly(
        np.flatnonzero(np.bincount(classes)[classes] > 1), MAX_IMAGE_QUERIES
    )
    totals, histogram = np.zeros(2), np.zeros(2 * HISTOGRAM_BINS + 2)  # Indexed by 2 * bin + label.
    for block, scores in iter_similarities(embeddings, queries):
        is_other = scores > SELF_SIMILARITY
        is_match = (classes[block, None] == classes[None, :]) & is_other
        bins = ((scores[is_other] + 1) * (HISTOGRAM_BINS // 2)).astype(int).clip(0, HISTOGRAM_BINS)
        histogram += np.bincount(2 * bins + is_match[is_other], minlength=len(histogram))
        ranking = rank_rows(scores, is_match)
        totals += ranking.precision(1).sum(), ranking.average_precision().sum()
    recall, mean_average_precision = (totals / len(queries)).tolist()
    cells = np.flatnonzero(histogram)
    auc = roc_auc_score(cells % 2, cells // 2, sample_weight=histogram[cells])
    return {"recall_at_1": recall, "map": mean_average_precision, "auc": float(auc)}


def _subsample_evenly(indices: np.ndarray, max_count: int) -> np.ndarray:
    return indices[:: max(1, math.ceil(len(indices) / max_count))]


def _split_blocks(indices: np.ndarray, block_size: int) -> list[np.ndarray]:
    return np.split(indices, range(block_size, len(indices), block_size))
