"""`Qrels`: all judgments of a dataset's queries, including documents that are not its rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.features import compute_offsets, expand_ranges
from experiments.io.entries import Entries
from experiments.io.id_formats import align_ids
from experiments.io.ids import encode_ids
from experiments.metrics.join import NO_ROW, get_labels, join_rows
from experiments.metrics.ranking import Judgments, Ranking

DATA_NAME = "the data"


class JudgedCandidates(NamedTuple):
    """The rows of some queries, with their labels from the qrels.

    Attributes:
        judgments: The rows' labels, with 0 for unjudged ones. Its `pool` has all the judgments.
        document_ids: (rows,), as `encode_ids` returns them.
        qrels_rows: (rows,): ascending in the order of the qrels, or `NO_ROW` if a row is unjudged.
    """

    judgments: Judgments
    document_ids: np.ndarray
    qrels_rows: np.ndarray

    def rank_by(self, scores: np.ndarray, convention: str) -> Ranking:
        """Rank by (rows,) `scores`, and treat ties as `evaluate` does under `convention`."""
        judgments, pool = self.judgments, self.judgments.pool
        assert pool
        keys = self.qrels_rows, self.qrels_rows == NO_ROW, judgments.segments.query_indices
        order = np.lexsort(keys)
        pool = Judgments(pool.labels, pool.segments.lengths, convention)
        judgments = Judgments(judgments.labels[order], judgments.segments.lengths, convention, pool)
        return judgments.rank_by(scores[order], self.document_ids[order])


class Qrels:
    """Looks up the rows of a dataset by qid and document id.

    Args:
        entries: From `read_judgments`.
    """

    def __init__(self, entries: Entries) -> None:
        ids = entries.document_ids
        self.entries = replace(entries, load_document_ids=lambda: ids, table=None)
        self._encoded_qids = encode_ids(entries.qids)
        self._rows_by_query = entries.argsort_by_query()
        self._lengths = np.bincount(entries.query_indices)

    def find_queries(self, qids: list[str]) -> np.ndarray:
        """Return the index in `entries.qids` of each of `qids`, or -1 if it is not judged."""
        aligned = align_ids(encode_ids(qids), self._encoded_qids, DATA_NAME, self.entries.name)
        return self.entries.find_queries(list(map(bytes.decode, aligned.tolist())))

    def judge(self, dataset: QueryDataset, indices: np.ndarray) -> JudgedCandidates:
        """Return the judgments of the queries at `indices`. An absent query has no relevant row."""
        entries, candidates = self.entries, dataset.drop_features().select(indices)
        matches = self.find_queries(list(candidates.qids))
        counts = np.where(matches < 0, 0, self._lengths[matches])
        starts = compute_offsets(self._lengths)[matches]
        rows = self._rows_by_query[expand_ranges(starts[counts > 0], counts[counts > 0])]
        # The queries are renumbered, since a qid can occur more than once in `indices`.
        selected = replace(
            entries,
            qids=list(candidates.qids),
            query_indices=np.repeat(np.arange(len(indices)), counts),
            values=entries.values[rows],
            load_document_ids=lambda: entries.document_ids[rows],
        )
        ids = encode_ids(candidates.get_document_ids())
        qrels_rows, pool_rows = np.full(len(ids), NO_ROW), np.zeros(0, int)
        if len(rows):
            ids = align_ids(ids, selected.document_ids, DATA_NAME, entries.name)
            qrels_rows, pool_rows = join_rows(selected, candidates.query_indices, ids, DATA_NAME)
        lengths = np.bincount(selected.query_indices[pool_rows], minlength=len(indices))
        absent_offsets = np.cumsum(lengths)[lengths == 0]  # Each gets one irrelevant document.
        pool_labels = np.insert(selected.values[pool_rows].clip(0), absent_offsets, 0)
        pool = Judgments(pool_labels, lengths.clip(1))
        labels = get_labels(selected, qrels_rows).clip(0)
        return JudgedCandidates(Judgments(labels, candidates.lengths, pool=pool), ids, qrels_rows)
