"""`FeatureLog`: a log's impressions with their features, for training and evaluating rankers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from experiments.clicks import propensity
from experiments.clicks.counts import aggregate_clicks
from experiments.clicks.groups import find_example_rows
from experiments.data.dataset import QueryDataset
from experiments.data.features import Features, compute_offsets, take_feature_rows
from experiments.data.schema import Schema
from experiments.data.text_column import TextColumn

MAX_LIST_LENGTH = 8192  # A query with more distinct feature vectors is split into several lists.


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureLog:
    """The impressions of a log. Unless stated, an array has the shape (impressions,).

    All indices start at 0 and have no gaps. Those of documents and vectors ascend with the query.

    Attributes:
        name: The source, for messages.
        qids: The queries.
        ranks: Zero-based, and below `MAX_PAGE_LENGTH`.
        clicks: 0 or 1.
        features: (vectors, feature_count): the distinct feature vectors of each document or query.
        vectors: The index of the row of `features`.
        schema: The names of the features, if the log is a table.
        pages: The index of the page, or None if the log does not identify its pages.
        documents: The index of the (query, document id) pair, or None if the log has no ids.
        docids: (documents,): the id of each pair, or None.
        identities: An index that is equal for impressions that are equally attractive.
        propensities: The examination probabilities that the log holds, or None.
    """

    name: str
    qids: TextColumn
    ranks: np.ndarray
    clicks: np.ndarray
    features: Features
    vectors: np.ndarray
    identities: np.ndarray
    schema: Schema | None = None
    pages: np.ndarray | None = None
    documents: np.ndarray | None = None
    docids: TextColumn | None = None
    propensities: np.ndarray | None = None

    @property
    def query_count(self) -> int:
        """The number of distinct queries."""
        return len(self.qids.values)

    @property
    def has_static_features(self) -> bool:
        """Whether the log has document ids, and each document has one feature vector."""
        return self.docids is not None and len(self.docids) == len(self.features)

    @cached_property
    def vector_queries(self) -> np.ndarray:
        """(vectors,): the index of each vector's query, ascending."""
        return self.qids.codes[find_example_rows(self.vectors)]

    @cached_property
    def propensity_estimate(self) -> propensity.PropensityEstimate:
        """The examination by rank, from the documents that were shown at several ranks."""
        counts, _ = aggregate_clicks(self.identities, self.ranks, self.clicks)
        return propensity.estimate_from_counts(counts)

    def create_dataset(self, row_vectors: np.ndarray | None = None) -> QueryDataset:
        """Return an unlabeled dataset of the ascending `row_vectors`; by default, of all vectors.

        Its `source_rows` index `row_vectors`. A query with over `MAX_LIST_LENGTH` rows becomes
        several lists, which take its rows in turn.
        """
        features, queries = self.features, self.vector_queries
        if row_vectors is not None and len(row_vectors) > len(features):
            features, queries = take_feature_rows(features, row_vectors), queries[row_vectors]
        lists = _split_long_queries(TextColumn(queries, self.qids.values))
        labels = np.zeros(len(lists), np.float32)
        return QueryDataset.from_rows(features, labels, lists, self.name, schema=self.schema)


def _split_long_queries(qids: TextColumn) -> TextColumn:
    """Split each query of the sorted `qids` into equal lists of at most `MAX_LIST_LENGTH` rows."""
    lengths = np.bincount(qids.codes)
    list_counts = -(-lengths // MAX_LIST_LENGTH)
    if list_counts.max() == 1:
        return qids
    list_indices = np.arange(len(qids)) % list_counts[qids.codes]
    queries = zip(qids.values, list_counts.tolist(), strict=True)
    names = [f"{qid} (list {index})" for qid, count in queries for index in range(count)]
    return TextColumn(compute_offsets(list_counts)[qids.codes] + list_indices, names)
