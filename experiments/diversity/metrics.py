"""Alpha-nDCG, ERR-IA and subtopic recall of one topic, as NIST's ndeval defines them.

A ranking is given as the subtopics that each of its documents covers, from the best document down.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import fsum, log2
from typing import NamedTuple

from experiments.console.options import Options, integer, number, option

DEFAULT_ALPHA = 0.5

type Subtopics = Collection[Hashable]  # Those that one document covers.


class TopicMetrics(NamedTuple):
    """The metrics of one topic, or their means. The field names are keys of the JSON output."""

    alpha_ndcg: float
    err_ia: float
    subtopic_recall: float


@dataclass(frozen=True, kw_only=True)
class MetricSettings(Options):
    """The parameters of all three metrics."""

    k: int = option(10, integer(1, 100_000), "the cutoff of the metrics")
    alpha: float = option(
        DEFAULT_ALPHA, number(0, 1), "each document on a subtopic multiplies its gain by 1 - X"
    )

    @property
    def metric_names(self) -> list[str]:
        """The display names, in the order of `TopicMetrics`."""
        return [f"{name}@{self.k}" for name in ("alpha-nDCG", "ERR-IA", "subtopic recall")]


def compute_gains(ranking: Iterable[Subtopics], alpha: float) -> list[float]:
    """Return each rank's sum over its subtopics of (1 - alpha)^(earlier documents on it)."""
    weights: dict[Hashable, float] = {}
    gains = []
    for subtopics in ranking:
        gains.append(fsum([weights.setdefault(subtopic, 1.0) for subtopic in subtopics]))
        for subtopic in subtopics:
            weights[subtopic] *= 1 - alpha
    return gains


def compute_alpha_dcg(ranking: Iterable[Subtopics], alpha: float) -> float:
    """Return the sum of gain / log2(1 + rank) (Clarke et al., 2008)."""
    return fsum(gain / log2(1 + rank) for rank, gain in enumerate(compute_gains(ranking, alpha), 1))


def compute_ideal_alpha_dcg(relevant: Mapping[str, Subtopics], k: int, alpha: float) -> float:
    """Return the alpha-DCG@k of a greedy ranking, since finding the best one is NP-hard.

    Args:
        relevant: The subtopics of each relevant document, by id. The larger id breaks a tie.
        k: The cutoff.
        alpha: The redundancy penalty.

    Returns:
        The normalizer of alpha-nDCG, or 0 if there is no relevant document.
    """
    ids_by_subtopics: dict[frozenset[Hashable], list[str]] = {}
    for document_id in sorted(relevant):
        ids_by_subtopics.setdefault(frozenset(relevant[document_id]), []).append(document_id)
    weights = {subtopic: 1.0 for subtopics in ids_by_subtopics for subtopic in subtopics}
    ranking: list[Subtopics] = []
    while ids_by_subtopics and len(ranking) < k:
        *_, best = max(
            (fsum(map(weights.__getitem__, subtopics)), ids[-1], subtopics)
            for subtopics, ids in ids_by_subtopics.items()
        )
        ranking.append(best)
        for subtopic in best:
            weights[subtopic] *= 1 - alpha
        ids_by_subtopics[best].pop()
        if not ids_by_subtopics[best]:
            del ids_by_subtopics[best]
    return compute_alpha_dcg(ranking, alpha)


def evaluate_topic(
    relevant: Mapping[str, Subtopics], ranked_ids: Sequence[str], settings: MetricSettings
) -> TopicMetrics:
    """Evaluate one topic's ranking.

    ERR-IA (Chapelle et al., 2009) is the sum of gain / rank, divided by that of a ranking in which
    every document covers every subtopic. A subtopic counts only if some document covers it.

    Args:
        relevant: The subtopics of each relevant document, by id.
        ranked_ids: The document ids, from the best down.
        settings: The cutoff and alpha.

    Returns:
        The metrics. All are 0 if no document is relevant.
    """
    k, alpha = settings.k, settings.alpha
    if not (subtopic_count := len(set().union(*relevant.values()))):
        return TopicMetrics(0.0, 0.0, 0.0)
    ranking = [relevant.get(document_id, ()) for document_id in ranked_ids[:k]]
    err = fsum(gain / rank for rank, gain in enumerate(compute_gains(ranking, alpha), 1))
    return TopicMetrics(
        compute_alpha_dcg(ranking, alpha) / compute_ideal_alpha_dcg(relevant, k, alpha),
        err / (subtopic_count * _compute_max_err(k, alpha)),
        len(set().union(*ranking)) / subtopic_count,
    )


def compute_mean_metrics(metrics_by_topic: Mapping[str, TopicMetrics]) -> TopicMetrics:
    """Return each metric's mean over at least one topic."""
    columns = zip(*metrics_by_topic.values(), strict=True)
    return TopicMetrics(*(fsum(column) / len(column) for column in columns))


@cache
def _compute_max_err(k: int, alpha: float) -> float:
    return fsum((1 - alpha) ** (rank - 1) / rank for rank in range(1, k + 1))
