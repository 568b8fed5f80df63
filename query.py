"""Queries and their documents: the course's interface to a `QueryDataset`. NumPy only.

A row of a LETOR file reads `LABEL qid:QID 1:VALUE 2:VALUE ... # COMMENT`; see docs/formats.md.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import IO, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from document import Document
from experiments.data.dataset import QueryDataset
from experiments.data.features import Features, MixedPrecisionRows, as_features
from experiments.data.schema import Schema
from experiments.data.validation import as_labels, as_vector, validate_query_length
from experiments.errors import InputError
from experiments.io.converted import is_converted, read_converted
from experiments.io.letor.parser import get_file_name, parse_letor
from experiments.io.letor.reader import read_letor
from experiments.io.letor.writer import format_features
from experiments.io.settings import ReadRequest
from experiments.io.sources import copy_features, read_arrays


class Query:
    """One query's documents, in file order. The `get_` methods return copies.

    Args:
        qid: The query's id. It is converted to text.
        feature_vectors: (n, d): a matrix, sparse or dense, or a frame. NaN is a missing value.
        labels: (n,) relevance labels. By default, zeros.
        comments: One text for each document.
    """

    schema: Schema | None = None  # The features' names, if they came from a table.
    has_all_columns = False  # See `QueryDataset`.
    weight: float | None = None  # In training, relative to other queries. None counts as 1.
    comments: list[str] | None = None
    predictions: np.ndarray | None = None
    ideal: float | None = None

    def __init__(
        self,
        qid: object,
        feature_vectors: ArrayLike,
        labels: ArrayLike | None = None,
        comments: Sequence[str] | None = None,
    ) -> None:
        self.qid = str(qid)
        features, self.schema = copy_features(feature_vectors)
        self.features: Features = features
        validate_query_length(qid, len(self))
        if comments is not None and len(comments) != len(self):
            raise InputError(f"query {qid} has {len(self)} documents but {len(comments)} comments")
        self.set_labels(np.zeros(len(self)) if labels is None else labels)
        self.comments = None if comments is None else list(comments)

    @classmethod
    def from_dataset(cls, dataset: QueryDataset, index: int) -> Self:
        """Return a view of the query at `index`."""
        query, rows = cls.__new__(cls), dataset.get_row_slice(index)
        query.qid, query.labels = dataset.qids[index], dataset.labels[rows]
        features = dataset.features[rows]
        query.features = (
            np.asarray(features) if isinstance(features, MixedPrecisionRows) else features
        )
        query.comments = dataset.comments and dataset.comments[rows]
        query.schema, query.has_all_columns = dataset.schema, dataset.has_all_columns
        query.weight = None if dataset.weights is None else float(dataset.weights[index])
        return query

    def __len__(self) -> int:
        return len(self.features)

    def __repr__(self) -> str:
        return f"<Query {self.qid!r}: {_describe_queries([self])}>"

    def get_qid(self) -> str:
        """Return the query's id."""
        return self.qid

    def get_document_count(self) -> int:
        """Return the number of rows, n."""
        return len(self)

    def get_docids(self) -> list[Document]:
        """Return a reference to each row."""
        return [Document(row) for row in range(len(self))]

    def get_feature_vectors(self) -> np.ndarray:
        """Return (n, d) float32 features. Feature 1 is column 0."""
        return np.array(self.features, np.float32, order="C")

    def get_feature_vector(self, docid: Document) -> np.ndarray:
        """Return one document's (d,) float32 features."""
        return np.array(self.features[np.array([docid.get_id()])], np.float32)[0]

    def set_feature_vector(self, docid: Document, feature_vector: ArrayLike) -> None:
        """Replace one document's (d,) features."""
        row = as_features(np.reshape(feature_vector, (1, self.features.shape[1])))
        features = np.asarray(self.features)
        self.features = features.astype(np.result_type(features, np.asarray(row)), copy=False)
        self.features[docid.get_id()] = np.asarray(row)[0]

    def get_labels(self) -> np.ndarray:
        """Return (n,) float32 labels."""
        return self.labels.copy()

    def set_labels(self, labels: ArrayLike) -> None:
        """Replace the (n,) labels."""
        self.labels = as_labels(labels, like=self.features)

    def get_labelById(self, row: int) -> float:
        """Return the label at the index `row`."""
        return float(self.labels[row])

    def get_label(self, docid: Document) -> float:
        """Return one document's label."""
        return self.get_labelById(docid.get_id())

    def set_label(self, docid: Document, label: float) -> None:
        """Replace one document's label."""
        self.labels[docid.get_id()] = as_labels([label])[0]

    def get_comments(self) -> list[str] | None:
        """Return each row's text after `#`, or None unless loaded with `preserve_comments`."""
        return None if self.comments is None else list(self.comments)

    def get_comment(self, docid: Document) -> str | None:
        """Return one document's comment; see `get_comments`."""
        return None if self.comments is None else self.comments[docid.get_id()]

    def get_predictions(self) -> np.ndarray | None:
        """Return the (n,) scores that `set_predictions` stored, or None."""
        return None if self.predictions is None else self.predictions.copy()

    def get_prediction(self, docid: Document) -> float | None:
        """Return one document's stored score, or None."""
        return None if self.predictions is None else float(self.predictions[docid.get_id()])

    def set_predictions(self, predictions: ArrayLike) -> None:
        """Store a copy of the (n,) or (n, 1) scores."""
        self.predictions = as_vector(predictions, "predictions", like=self.features).copy()

    def has_ideal(self) -> bool:
        """Return whether `set_ideal` was called."""
        return self.ideal is not None

    def get_ideal(self) -> float | None:
        """Return what `set_ideal` stored. Callers use it to cache the ideal DCG."""
        return self.ideal

    def set_ideal(self, ideal: float) -> None:
        """Store a value for `get_ideal`."""
        self.ideal = ideal

    def write_to(self, fh: IO[str], sparse: bool = False) -> None:
        """Write LETOR rows that read back to the same values; `sparse` omits zeros."""
        if self.qid.split() != [self.qid]:
            raise InputError(f"qid {self.qid!r} cannot be written: it is empty or holds a space")
        texts, comments = format_features(self.features, sparse), self.comments or [""] * len(self)
        for label, text, comment in zip(self.labels, texts, comments, strict=True):
            suffix = " #" + re.sub("[\r\n]", " ", comment) if comment or "#" in self.qid else ""
            fh.write(f"{label:.9g} qid:{self.qid}{text}{suffix}\n")


class Queries:
    """The queries of one file, in order of first appearance. Index them by position or by qid.

    Args:
        fh: An open LETOR file.
        num_features: The number of feature columns. By default, the file's highest feature.
        preserve_comments: Whether to keep each row's text after `#`.
        negative_labels: What a label below 0 means: "unjudged" drops the row, and "irrelevant"
            reads it as 0.
        zero_based: Whether the file's first feature is number 0.
    """

    _dataset: QueryDataset | None = None  # None if the queries were given one by one.
    source: QueryDataset | None = None  # If unjudged rows were dropped: all rows, without features.

    def __init__(
        self,
        fh: IO[Any],
        num_features: int | None = None,
        preserve_comments: bool = False,
        *,
        negative_labels: str | None = None,
        zero_based: bool = False,
    ) -> None:
        request = ReadRequest(
            feature_count=num_features,
            keep_comments=preserve_comments,
            negative_labels=negative_labels,
            zero_based=zero_based,
        )
        self._set_dataset(parse_letor(fh, request), get_file_name(fh))

    @classmethod
    def from_arrays(
        cls,
        features: Any,
        labels: ArrayLike,
        qids: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Group rows by qid.

        Args:
            features: (n, d): a matrix, a SciPy sparse matrix, or a pandas or Polars frame. A model
                stores a frame's column names and categories. The frame's own columns of the
                other arguments are not features.
            labels: (n,) relevance labels.
            qids: (n,) query ids, in any order.
            weights: The queries' weights in training: (n,), or one for each query.
            times: (n,) numbers or dates, by which experiments then split the queries.

        Returns:
            The queries, in order of first appearance.
        """
        return cls.from_dataset(read_arrays(features, labels, qids, weights=weights, times=times))

    @classmethod
    def from_dataset(cls, dataset: QueryDataset, source_name: str = "the data") -> Self:
        """Return a view of the judged rows of `dataset`. `source_name` is for error messages."""
        queries = cls.__new__(cls)
        queries._set_dataset(dataset, source_name)
        return queries

    @classmethod
    def of(cls, queries: Iterable[Query]) -> Self:
        """Collect existing `Query` objects, in the given order."""
        collection = cls.__new__(cls)
        collection._queries = list(queries.values() if isinstance(queries, dict) else queries)
        if not all(isinstance(query, Query) for query in collection._queries):
            type_name = type(queries).__name__
            raise InputError(f"this {type_name} holds no queries; pass a path, a frame or Queries")
        return collection

    def _set_dataset(self, dataset: QueryDataset, source_name: str) -> None:
        self._dataset = dataset.drop_unjudged()
        if self._dataset is not dataset:
            self.source = dataset.drop_features()
            if not len(self._dataset):
                raise InputError(f"{source_name}: every row is unjudged")

    @cached_property
    def _queries(self) -> list[Query]:
        """The views are created on first use, and then kept, because callers may modify them."""
        assert self._dataset is not None
        return [Query.from_dataset(self._dataset, index) for index in range(len(self._dataset))]

    @cached_property
    def _queries_by_qid(self) -> dict[str, Query]:
        return {query.qid: query for query in self}

    def _get_unmodified_dataset(self) -> QueryDataset | None:
        return None if "_queries" in vars(self) else self._dataset

    def to_dataset(self) -> QueryDataset:
        """Return the queries as flat arrays, including any changes made through a `Query`."""
        if (dataset := self._get_unmodified_dataset()) is not None:
            return dataset
        current = QueryDataset.from_queries(self._queries)
        if (dataset := self._dataset) is None or current.row_count != dataset.row_count:
            return current
        return replace(
            current,
            extras=dataset.extras,
            source_rows=dataset.source_rows,
            qid_origin=dataset.qid_origin,
        )

    def __len__(self) -> int:
        return len(self._queries if self._dataset is None else self._dataset)

    def __iter__(self) -> Iterator[Query]:
        return iter(self._queries)

    def __contains__(self, key: object) -> bool:
        return key in self._queries_by_qid or key in self._queries

    def __getitem__(self, key: int | str) -> Query:
        """An integer is a position, and text is a qid."""
        return self._queries_by_qid[key] if isinstance(key, str) else self._queries[key]

    def __repr__(self) -> str:
        return f"<Queries: {len(self):,} queries, {_describe_queries(self._queries)}>"

    def keys(self) -> list[str]:
        """Return the qids."""
        return [query.qid for query in self]

    def values(self) -> list[Query]:
        """Return the queries."""
        return list(self._queries)

    get_size, get_query, get_qids = __len__, __getitem__, keys

    def get_labels(self) -> list[np.ndarray]:
        """Return an (n,) array for each query."""
        return [query.get_labels() for query in self]

    def get_feature_vectors(self) -> list[np.ndarray]:
        """Return an (n, d) array for each query."""
        return [query.get_feature_vectors() for query in self]

    def get_predictions(self) -> list[np.ndarray | None]:
        """Return what `Query.set_predictions` stored for each query."""
        return [query.get_predictions() for query in self]


class QueryStream:
    """An iterator of `Query`. It reads the entire file first, since any qid may recur."""

    def __init__(
        self, fh: IO[Any], num_features: int | None = None, preserve_comments: bool = False
    ) -> None:
        self._remaining = iter(Queries(fh, num_features, preserve_comments))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Query:
        return next(self._remaining)

    next = __next__

    def read_all(self) -> dict[str, Query]:
        """Return the remaining queries by qid."""
        return {query.qid: query for query in self}


def load_queries(
    filename: str | os.PathLike[str],
    features: int | None = None,
    preserve_comments: bool = False,
    *,
    negative_labels: str | None = None,
    zero_based: bool = False,
) -> Queries:
    """Read a LETOR file, or a directory that `convert` wrote from one.

    Args:
        filename: The file. It is decompressed if its name ends in `.gz`, `.zst` or the like.
        features: The number of feature columns. By default, the file's highest feature.
        preserve_comments: Whether to keep each row's text after `#`.
        negative_labels: "unjudged" or "irrelevant"; see `Queries`.
        zero_based: Whether the file's first feature is number 0.

    Returns:
        The file's queries.

    Raises:
        ValueError: The file is malformed. The message gives the line and the reason.
    """
    request = ReadRequest(
        feature_count=features,
        keep_comments=preserve_comments,
        negative_labels=negative_labels,
        zero_based=zero_based,
    )
    read = partial(read_converted, writable=True) if is_converted(filename) else read_letor
    return Queries.from_dataset(read(filename, request), os.fspath(filename))


def _describe_queries(queries: Sequence[Query]) -> str:
    document_count = sum(map(len, queries))
    relevant_count = sum(np.count_nonzero(query.labels) for query in queries)
    feature_count = queries[0].features.shape[1] if queries else 0
    return f"{document_count:,} documents ({relevant_count:,} relevant), {feature_count} features"
