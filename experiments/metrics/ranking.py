"""`Judgments` and `Ranking`: all ranking metrics of many queries at once, in NumPy's float64.

The two classes cache what the metrics share. The formulas are in `dcg`, `precision` and
`reciprocal_rank`.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from experiments.data.validation import MAX_LABEL, as_labels, as_vector
from experiments.errors import InputError
from experiments.metrics.conventions import CONVENTIONS, Convention
from experiments.metrics.dcg import (
    RankedGains,
    compute_dcg,
    rank_gains_by_label,
    rank_gains_by_score,
)
from experiments.metrics.precision import (
    RelevantRanks,
    count_relevant,
    find_relevant_ranks,
    sum_precisions,
)
from experiments.metrics.reciprocal_rank import compute_err, compute_reciprocal_rank
from experiments.metrics.segments import QuerySegments, enumerate_segments
from experiments.metrics.ties import TieGroups

MIN_GAIN_DEPTH = 10  # NDCG@1 to NDCG@10 share one partial sort.


class Judgments:
    """The labels of consecutive queries, and everything that does not depend on scores.

    Args:
        labels: (rows,) relevance labels. A document is relevant if its label is above 0.
        lengths: (queries,): the number of rows in each query. By default, there is one query.
        convention: A key of `CONVENTIONS`.
        pool: If `labels` covers only the documents that a run retrieved: all the judgments of
            the same queries.
        relevance_level: If given, a document is relevant if its label is at least this. NDCG and
            ERR use the labels themselves. `pool` must have the same value.

    Attributes:
        relevant_counts: (queries,): the number of relevant documents, retrieved or not.
    """

    def __init__(
        self,
        labels: ArrayLike,
        lengths: ArrayLike | None = None,
        convention: str = "standard",
        pool: Judgments | None = None,
        relevance_level: float | None = None,
    ) -> None:
        if convention not in CONVENTIONS:
            raise InputError(f"unknown convention {convention!r}; use {', '.join(CONVENTIONS)}")
        self.convention, self.pool = CONVENTIONS[convention], pool
        self.labels = as_labels(labels).astype(np.float64)
        lengths = np.atleast_1d(len(self.labels) if lengths is None else lengths)
        if not lengths.all():
            raise InputError(f"expected at least one document, got 0 in query {lengths.argmin()}")
        if lengths.sum() != len(self.labels):
            raise InputError(f"lengths must sum to {len(self.labels)} labels, got {lengths.sum()}")
        self.segments = QuerySegments(lengths)
        self.is_relevant = self.labels >= relevance_level if relevance_level else self.labels > 0
        self.relevant_counts: np.ndarray = (
            pool.relevant_counts
            if pool
            else np.add.reduceat(self.is_relevant, self.segments.starts, dtype=np.float64)
        )
        self._ideal_dcg_by_cutoff: dict[int, np.ndarray] = {}

    def rank_by(self, scores: ArrayLike, document_ids: np.ndarray | None = None) -> Ranking:
        """Rank each query's documents, the highest score first.

        Args:
            scores: (rows,) finite numbers.
            document_ids: (rows,), for conventions that break ties by id.

        Returns:
            The ranking, whose methods are the metrics.
        """
        values = as_vector(scores, "scores", like=self.labels)
        if document_ids is not None and self.convention.break_ties_by_id:
            return _break_ties_by_id(self, values, document_ids)
        return Ranking(self, values, self.convention)

    def ideal_dcg(self, k: int) -> np.ndarray:
        """Return (queries,): DCG@k with all the judged documents in descending label order."""
        if k not in self._ideal_dcg_by_cutoff:
            gains = (self.pool or self)._ideal_gains
            self._ideal_dcg_by_cutoff[k] = compute_dcg(self.segments, gains, k, self.convention)
        return self._ideal_dcg_by_cutoff[k]

    @cached_property
    def _ideal_gains(self) -> RankedGains:
        return rank_gains_by_label(self.segments, self.labels, self.convention)


class Ranking:
    """Documents in score order, as `Judgments.rank_by` returns them.

    Every metric returns (queries,) values. If the convention averages ties, that is the exact mean
    over all orders of the tied documents, and so does not depend on the row order.
    """

    def __init__(self, judgments: Judgments, scores: np.ndarray, convention: Convention) -> None:
        self.judgments, self.scores, self.convention = judgments, scores, convention
        self._segments = judgments.segments
        self._gains_by_depth: dict[int, RankedGains] = {}

    def ndcg(self, k: int = 10) -> np.ndarray:
        """Return DCG@k / ideal DCG@k, where DCG@k sums gain / log2(1 + rank) over ranks 1 to k."""
        judgments, segments, convention = self.judgments, self._segments, self.convention
        if (depth := max(_validate_cutoff(k), MIN_GAIN_DEPTH)) not in self._gains_by_depth:
            self._gains_by_depth[depth] = rank_gains_by_score(
                segments, judgments.labels, self.scores, depth, convention
            )
        dcg = compute_dcg(segments, self._gains_by_depth[depth], k, convention)
        ideal_dcg, values = judgments.ideal_dcg(k), np.full(len(dcg), convention.empty_query_ndcg)
        np.divide(dcg, ideal_dcg, out=values, where=ideal_dcg > 0)
        if convention.letor_discount:
            pool_lengths = (judgments.pool or judgments).segments.lengths
            values *= np.maximum(segments.lengths, pool_lengths) >= k
        return values

    def precision(self, k: int = 10) -> np.ndarray:
        """Return the fraction of the first k ranks that hold a relevant document."""
        return count_relevant(self._segments, self._relevant_ranks, _validate_cutoff(k)) / k

    def recall(self, k: int = 10) -> np.ndarray:
        """Return the fraction of the relevant documents that are in the first k ranks, or 0."""
        counts = count_relevant(self._segments, self._relevant_ranks, _validate_cutoff(k))
        return counts / np.maximum(self.judgments.relevant_counts, 1)

    def r_precision(self) -> np.ndarray:
        """Return the precision at rank R, where R is the number of relevant documents."""
        relevant, counts = self._relevant_ranks, self.judgments.relevant_counts
        cutoffs = counts[relevant.query_indices]
        return count_relevant(self._segments, relevant, cutoffs) / np.maximum(counts, 1)

    def average_precision(self, k: int | None = None) -> np.ndarray:
        """Return the mean, over the relevant documents, of the precision at their ranks.

        With `k`, a relevant document below rank k contributes 0.
        """
        total = sum_precisions(self._segments, self._truncate_relevant_ranks(k))
        return total / np.maximum(self.judgments.relevant_counts, 1)

    def reciprocal_rank(self, k: int | None = None) -> np.ndarray:
        """Return 1 / the rank of the first relevant document; 0 if there is none, up to rank k."""
        return compute_reciprocal_rank(self._segments, self._truncate_relevant_ranks(k))

    def err(self, k: int = 10, max_label: float | None = None) -> np.ndarray:
        """Compute the expected reciprocal rank.

        Args:
            k: The cutoff.
            max_label: A document satisfies the user with probability (2^label - 1) / 2^max_label.
                By default, the highest label of all queries, or the convention's if that is higher.

        Returns:
            (queries,) values.
        """
        highest_label = (self.judgments.pool or self.judgments).labels.max()
        if max_label is None:
            max_label = max(highest_label, self.convention.max_label)
        if not highest_label <= max_label <= MAX_LABEL:
            raise InputError(
                f"max_label is {max_label:g}, but must lie in {highest_label:g}..{MAX_LABEL}"
            )
        k = _validate_cutoff(k)
        return compute_err(self._segments, self._ranked_labels, self.ties, k, max_label)

    @cached_property
    def order(self) -> np.ndarray:
        """(rows,): the row at each rank, query after query."""
        is_increase = self.scores[1:] > self.scores[:-1]
        is_increase[self._segments.starts[1:] - 1] = False
        if not is_increase.any():  # Most run files are sorted already.
            return self._segments.rows.copy()
        return self._segments.argsort_descending(self.scores, not self.convention.average_ties)

    @cached_property
    def ties(self) -> TieGroups:
        """The groups in `order` over which the metrics are averaged."""
        if self.convention.average_ties:
            return TieGroups.from_sorted(self.scores[self.order], self._segments.starts)
        return TieGroups(self._segments.rows, np.broadcast_to(1, len(self.scores)))

    @cached_property
    def _ranked_labels(self) -> np.ndarray:
        return self.judgments.labels[self.order]

    @cached_property
    def _relevant_ranks(self) -> RelevantRanks:
        is_relevant = self.judgments.is_relevant[self.order]
        return find_relevant_ranks(self._segments, is_relevant, self.ties)

    def _truncate_relevant_ranks(self, k: int | None) -> RelevantRanks:
        if k is None:
            return self._relevant_ranks
        is_counted = self._relevant_ranks.ranks <= _validate_cutoff(k)
        return RelevantRanks(*(array[is_counted] for array in self._relevant_ranks))


def ndcg(scores: ArrayLike, labels: ArrayLike, k: int = 10, convention: str = "standard") -> float:
    """Compute the NDCG@k of one query.

    Args:
        scores: (n,) or (n, 1). The highest ranks first.
        labels: (n,) or (n, 1) relevance labels.
        k: The cutoff.
        convention: "standard" has gain 2^label - 1 and discount 1 / log2(1 + rank), averages over
            ties, and gives 0 if no document is relevant. Others: "trec", "letor" and "lightgbm".

    Returns:
        A value in [0, 1].
    """
    return float(Judgments(labels, None, convention).rank_by(scores).ndcg(k)[0])


def rank_rows(scores: np.ndarray, relevant: np.ndarray) -> Ranking:
    """Rank the same items for many queries.

    Args:
        scores: (queries, items).
        relevant: (queries, items) booleans, with at least one True in each row.

    Returns:
        The ranking, without the items below a query's last relevant one: no metric counts those.
    """
    is_kept = scores >= np.where(relevant, scores, np.inf).min(axis=1, keepdims=True)
    return Judgments(relevant[is_kept], is_kept.sum(axis=1)).rank_by(scores[is_kept])


def _break_ties_by_id(
    judgments: Judgments, scores: np.ndarray, document_ids: np.ndarray
) -> Ranking:
    """Return trec_eval's order: equal scores rank by descending id."""
    tied = Ranking(judgments, scores, Convention(average_ties=True))
    order, ties = tied.order, tied.ties
    groups = ties.find_mixed_groups(judgments.labels[order])
    group_indices, positions = enumerate_segments(ties.sizes[groups])
    tied_indices = ties.starts[groups][group_indices] + positions
    tied_rows = order[tied_indices]
    order[tied_indices] = tied_rows[np.lexsort((document_ids[tied_rows], -group_indices))[::-1]]
    distinct_scores = np.empty(len(order), np.int32)
    distinct_scores[order] = -judgments.segments.ranks
    ranking = Ranking(judgments, distinct_scores, replace(judgments.convention, average_ties=False))
    ranking.order = order
    return ranking


def _validate_cutoff(k: int) -> int:
    if not (1 <= k < 2**31 and k % 1 == 0):
        raise InputError(f"k must be an integer, at least 1 and below 2^31, got {k}")
    return int(k)
