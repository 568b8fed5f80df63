"""AvgP, P10 and the break-even point (BEP) of image rankings."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from experiments.errors import InputError
from experiments.metrics.ranking import rank_rows

# Maps (queries, words) to the scores of a fixed set of images, (queries, images).
type QueryScorer = Callable[[csr_array], ArrayLike]

METRIC_LABELS = {"avgp": "AvgP", "p10": "P10", "bep": "BEP"}
MEASURE_FILE_KIND = "PAMIR measure file"
MAX_BLOCK_SCORES = 1 << 17


def measure(score: QueryScorer, queries: csr_array, relevance: csr_array) -> dict[str, float]:
    """Evaluate a scorer, one block of queries at a time. Tied scores are averaged over all orders.

    Args:
        score: The scorer of the images, such as `model.scorer(images)`.
        queries: (queries, words).
        relevance: (queries, images) of 0 and 1.

    Returns:
        "queries", the number of queries with a relevant image, and three means over them: "avgp",
        the average precision; "p10", the precision at rank 10; and "bep", the precision at the
        number of relevant images.
    """
    judged = np.flatnonzero(relevance.sum(axis=1))
    if not len(judged):
        raise InputError("no query has a relevant image, so there is nothing to measure")
    block_size = max(1, MAX_BLOCK_SCORES // relevance.shape[1])
    totals = sum(
        _sum_metrics(np.asarray(score(queries[rows])), relevance[rows].toarray() > 0)
        for rows in np.split(judged, range(block_size, len(judged), block_size))
    )
    means = np.divide(totals, len(judged)).tolist()
    return dict(zip(METRIC_LABELS, means, strict=True)) | {"queries": len(judged)}


def _sum_metrics(scores: np.ndarray, is_relevant: np.ndarray) -> np.ndarray:
    """Return AvgP, P10 and BEP, summed over the rows of two (queries, images) arrays."""
    if scores.shape != is_relevant.shape:
        raise InputError(f"expected scores of shape {is_relevant.shape}, got {scores.shape}")
    if not np.isfinite(scores).all():
        raise InputError("some scores are NaN or infinite")
    ranking = rank_rows(scores, is_relevant)
    return np.sum([ranking.average_precision(), ranking.precision(10), ranking.r_precision()], 1)


def format_metrics(metrics: Mapping[str, float]) -> str:
    """Return the result of `measure` on one line."""
    values = ", ".join(f"{label} {metrics[key]:.4f}" for key, label in METRIC_LABELS.items())
    return f"{values} over {metrics['queries']:,} queries"


def format_measure_file(history: Iterable[Mapping[str, float]]) -> str:
    """Return a tab-separated table of results of `measure`, each with an "iteration" key."""
    lines = [["# iteration", *METRIC_LABELS.values()]]
    for metrics in history:
        lines.append([str(metrics["iteration"]), *(f"{metrics[key]:.6f}" for key in METRIC_LABELS)])
    return "".join("\t".join(line) + "\n" for line in lines)
