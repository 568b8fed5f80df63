"""`QueryDataset`: the one container for ranking data, from the readers to the training step."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Protocol, Self

import numpy as np

from experiments.data.features import (
    SENTINEL_MAGNITUDE,
    Features,
    RowSelection,
    StackedRows,
    compute_offsets,
    concatenate_features,
    expand_ranges,
    get_stored_values,
    stack_features,
    take_feature_rows,
)
from experiments.data.schema import Schema
from experiments.data.text_column import TextColumn
from experiments.data.validation import validate_query_length
from experiments.errors import InputError

UNJUDGED = -1  # The label of a row that has no judgment.
UNGROUPED_LENGTH = 128  # Rows without qids are scored in groups of this size.
BLOCK_CELLS = 2**17  # A block of this size fits in the CPU cache.


class QueryLike(Protocol):
    """One query's rows. `query.Query` implements it."""

    qid: str
    features: Features
    labels: np.ndarray
    comments: list[str] | None
    schema: Schema | None
    has_all_columns: bool
    weight: float | None


@dataclass(frozen=True, eq=False, repr=False)
class QueryDataset:
    """Queries in flat arrays. Query i has the rows `offsets[i]:offsets[i + 1]`.

    Attributes:
        features: (rows, feature_count), unscaled; in memory or memory-mapped.
        labels: (rows,) float32; `UNJUDGED` where a row has no judgment.
        offsets: (queries + 1,).
        qids: One id for each query.
        weights: (queries,), or None for equal weights.
        extras: Additional (rows, ...) arrays, by name.
        comments: Each row's LETOR comment or, from a table, its document id; or None.
        schema: The features' names and categories, if they came from named columns.
        source_rows: (rows,): each row's index in its source; None if the order is the same.
        qid_origin: "group_file" if the qids were generated from a file of query sizes, and "none"
            if the rows were grouped arbitrarily, only to be scored.
        has_all_columns: False if the source, such as a LETOR file, may omit trailing zero columns.
    """

    features: Features
    labels: np.ndarray
    offsets: np.ndarray
    qids: Sequence[str]
    weights: np.ndarray | None = None
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)
    comments: list[str] | None = None
    schema: Schema | None = None
    source_rows: np.ndarray | None = None
    qid_origin: Literal["data", "group_file", "none"] = "data"
    has_all_columns: bool = False

    @staticmethod
    def from_rows(
        features: Features,
        labels: np.ndarray,
        qids: TextColumn | None,
        source_name: str = "",
        **fields: Any,
    ) -> QueryDataset:
        """Group rows by qid. Queries are ordered by first appearance, and rows keep their order.

        Args:
            features: (rows, feature_count).
            labels: (rows,). Any negative label means unjudged.
            qids: Each row's qid, or None to group the rows arbitrarily.
            source_name: The prefix of error messages.
            **fields: Other attributes of the dataset, in the order of the source's rows.

        Returns:
            The dataset. It shares `features` if the rows of every query were adjacent.
        """
        if not len(labels):
            raise InputError(f"{source_name or 'the data'} holds no rows")
        if qids is None:
            groups = np.arange(len(labels)) // UNGROUPED_LENGTH
            names = [f"(rows from {row})" for row in range(0, len(labels), UNGROUPED_LENGTH)]
            qids, fields["qid_origin"] = TextColumn(groups, names), "none"
        lengths = np.bincount(qids.codes, minlength=len(qids.values))
        validate_query_length(qids.values[lengths.argmax()], int(lengths.max()), source_name)
        labels = np.where(labels < 0, UNJUDGED, labels).astype(np.float32)
        dataset = QueryDataset(features, labels, compute_offsets(lengths), qids.values, **fields)
        if (qids.codes[1:] >= qids.codes[:-1]).all():
            return dataset
        return dataset._take_rows(np.argsort(qids.codes, stable=True))

    @staticmethod
    def from_queries(queries: QueryDataset | Iterable[QueryLike]) -> QueryDataset:
        """Return a dataset unchanged, or convert `Queries` or any collection of `Query`."""
        if isinstance(queries, QueryDataset):
            return queries
        if hasattr(queries, "to_dataset"):
            return queries.to_dataset()
        items = list(queries.values() if isinstance(queries, Mapping) else queries)
        if not all(hasattr(item, "has_all_columns") for item in items):
            kind = type(queries).__name__
            raise InputError(f"this {kind} holds no queries; pass a path, a frame or Queries")
        lengths = [len(query.labels) for query in items]
        dataset = _concatenate(items, lengths, [query.qid for query in items])
        if all(query.weight is None for query in items):
            return dataset
        weights = [1 if query.weight is None else query.weight for query in items]
        return replace(dataset, weights=np.array(weights, np.float64))

    @staticmethod
    def concatenate(datasets: Sequence[QueryDataset], copy: bool = True) -> QueryDataset:
        """Join datasets, merging their schemas. Only the extras that all of them have are kept.

        Unless `copy` is set, large dense features are not copied, but become `StackedRows`.
        """
        if len(datasets) == 1:
            return datasets[0].replace_attributes(source_rows=None)
        lengths = np.concatenate([dataset.lengths for dataset in datasets])
        qids = [qid for dataset in datasets for qid in dataset.qids]
        joined = _concatenate(
            datasets, lengths, qids, concatenate_features if copy else stack_features
        )
        origins = (dataset.qid_origin for dataset in datasets if dataset.qid_origin != "data")
        extras = {
            name: np.concatenate([dataset.extras[name] for dataset in datasets])
            for name in datasets[0].extras
            if all(name in dataset.extras for dataset in datasets)
        }
        joined = replace(joined, qid_origin=next(origins, "data"), extras=extras)
        if any(dataset.weights is not None for dataset in datasets):
            joined = replace(joined, weights=np.concatenate([d.get_weights() for d in datasets]))
        if isinstance(stacked := joined.features, StackedRows):
            pairs = zip(stacked.blocks, datasets, strict=True)
            magnitudes = [
                dataset.max_magnitude if block is dataset.features else _compute_magnitude(block)
                for block, dataset in pairs
            ]
            joined.set_max_magnitude(np.max(magnitudes))
        return joined

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return (
            f"<QueryDataset: {len(self):,} queries, {self.row_count:,} documents, "
            f"{self.feature_count} features>"
        )

    @property
    def row_count(self) -> int:
        """The number of documents in all queries."""
        return len(self.labels)

    @property
    def feature_count(self) -> int:
        """The number of feature columns."""
        return self.features.shape[1]

    @cached_property
    def lengths(self) -> np.ndarray:
        """(queries,): the number of documents in each query."""
        return np.diff(self.offsets)

    @property
    def query_indices(self) -> np.ndarray:
        """(rows,): the index of each row's query."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def max_magnitude(self) -> float:
        """The largest absolute feature value, or NaN if a value is missing."""
        return _compute_magnitude(self.features)

    def set_max_magnitude(self, magnitude: float) -> Self:
        """Record a known `max_magnitude`, so that no feature is read for it. Return `self`."""
        vars(self)["max_magnitude"] = float(magnitude)
        return self

    def replace_attributes(self, **changes: Any) -> QueryDataset:
        """Like `dataclasses.replace` for the same feature values: it keeps `max_magnitude`."""
        copy = replace(self, **changes)
        return copy.set_max_magnitude(self.max_magnitude) if "max_magnitude" in vars(self) else copy

    @property
    def is_regular(self) -> bool:
        """Whether no feature value is missing or of sentinel magnitude."""
        return self.max_magnitude < SENTINEL_MAGNITUDE

    def get_weights(self) -> np.ndarray:
        """Return (queries,) `weights`, or ones if there are none."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def get_row_slice(self, index: int) -> slice:
        """Return the rows of the query at `index`."""
        return slice(int(self.offsets[index]), int(self.offsets[index + 1]))

    def get_rows(self, indices: np.ndarray) -> RowSelection:
        """Return the rows of the queries at `indices`; a slice if those are consecutive."""
        if len(indices) and (np.diff(indices) == 1).all():
            return slice(int(self.offsets[indices[0]]), int(self.offsets[indices[-1] + 1]))
        return expand_ranges(self.offsets[indices], self.lengths[indices])

    def iter_feature_blocks(self, indices: np.ndarray | None = None) -> Iterator[Features]:
        """Yield the features of the queries at `indices`, or of all, a few queries at a time."""
        indices = np.arange(len(self)) if indices is None else indices
        rows_per_block = max(BLOCK_CELLS // min(max(self.feature_count, 1), 4096), 1)
        block_numbers = compute_offsets(self.lengths[indices])[:-1] // rows_per_block
        starts = np.flatnonzero(np.diff(block_numbers, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(indices)]):
            yield self.features[self.get_rows(indices[start:stop])]

    def select(self, indices: np.ndarray) -> QueryDataset:
        """Return the queries at `indices`. Consecutive ones share this dataset's arrays."""
        return replace(
            self._take_rows(self.get_rows(indices)),
            offsets=compute_offsets(self.lengths[indices]),
            qids=[self.qids[index] for index in indices.tolist()],
            weights=None if self.weights is None else self.weights[indices],
        )

    def drop_features(self) -> QueryDataset:
        """Return the dataset without feature columns, so that selecting from it is cheap."""
        return replace(self, features=np.zeros((self.row_count, 0), np.float32))

    def drop_unjudged(self, keep_ranked: bool = False) -> QueryDataset:
        """Return the dataset without its unjudged rows, and without queries that have no others.

        Args:
            keep_ranked: Whether unjudged rows stay, with label 0, in queries that have a judged
                row. Validation and test data keep them; training data does not.
        """
        if self.labels.min(initial=0) >= 0:
            return self
        is_judged = self.labels >= 0
        judged_counts = np.add.reduceat(is_judged, self.offsets[:-1], dtype=np.int64)
        indices = np.flatnonzero(judged_counts)
        selected = self.select(indices)
        if keep_ranked:
            return replace(selected, labels=selected.labels.clip(0))
        judged = selected._take_rows(np.flatnonzero(selected.labels >= 0))
        return replace(judged, offsets=compute_offsets(judged_counts[indices]))

    def get_source_rows(self) -> np.ndarray:
        """Return (rows,): each row's index in the source."""
        return np.arange(self.row_count) if self.source_rows is None else self.source_rows

    def to_source_order(self, values: np.ndarray) -> np.ndarray:
        """Reorder (rows, ...) `values` from this dataset's row order to the source's."""
        return values if self.source_rows is None else values[np.argsort(self.source_rows)]

    def get_document_ids(self) -> list[str]:
        """Return each row's id: from a table's column, a LETOR comment, or else "rowN"."""
        if self.schema and self.comments:
            return self.comments
        comments = self.comments or [""] * self.row_count
        return list(map(parse_document_id, comments, self.get_source_rows().tolist(), strict=True))

    def describe_irregular_values(self) -> list[str]:
        """Return warnings that count the missing values and those of sentinel magnitude."""
        missing_count = sentinel_count = 0
        for block in () if self.is_regular else self.iter_feature_blocks():
            values = get_stored_values(block)
            missing_count += int(np.isnan(values).sum())
            sentinel_count += int((np.abs(values) >= SENTINEL_MAGNITUDE).sum())
        counts = {
            "missing; networks fill those in": missing_count,
            "too large for float32, and so clipped": sentinel_count,
        }
        return [
            f"{count:,} feature {'value is' if count == 1 else 'values are'} {description}"
            for description, count in counts.items()
            if count
        ]

    def _take_rows(self, rows: RowSelection) -> QueryDataset:
        """Index every per-row attribute. The caller is responsible for the per-query ones."""
        comments = self.comments
        if comments:
            comments = comments[rows] if isinstance(rows, slice) else [comments[i] for i in rows]
        return replace(
            self,
            features=take_feature_rows(self.features, rows),
            labels=self.labels[rows],
            extras={name: values[rows] for name, values in self.extras.items()},
            comments=comments,
            source_rows=self.get_source_rows()[rows],
        )


def parse_document_id(comment: str, row: int) -> str:
    """Return the value of `docid =` in a comment, else its first word, else "rowN" (from 1)."""
    if not comment:
        return f"row{row + 1}"
    match = re.search(r"\bdoc_?id\s*[=:]\s*(\S+)", comment, re.I) or re.search(r"(\S+)", comment)
    return match[1] if match else f"row{row + 1}"


def _compute_magnitude(features: Features) -> float:
    values = get_stored_values(features)
    return float(np.maximum(-values.min(initial=0), values.max(initial=0)))


def _concatenate(
    sources: Sequence[QueryLike | QueryDataset],
    lengths: Sequence[int] | np.ndarray,
    qids: list[str],
    join_features: Callable[[list[Features], int], Features] = concatenate_features,
) -> QueryDataset:
    schemas = list({id(s.schema): s.schema for s in sources if s.schema}.values())
    schema = Schema.merge(schemas) if schemas else None
    blocks = [
        schema.align(np.asarray(source.features), source.schema)
        if schema and source.schema and source.schema.digest != schema.digest
        else source.features
        for source in sources
    ]
    feature_count = max((block.shape[1] for block in blocks), default=0)
    for source, block in zip(sources, blocks, strict=True):
        if source.has_all_columns and block.shape[1] < feature_count:
            raise InputError(
                f"some rows have {block.shape[1]} features, but others have {feature_count}"
            )
        if schema and not source.schema:
            schema.validate_matrix(block)
    comments = None
    if any(source.comments for source in sources):
        comments = [text for s in sources for text in s.comments or [""] * len(s.labels)]
    return QueryDataset(
        join_features(blocks, feature_count),
        np.concatenate([np.zeros(0, np.float32), *(source.labels for source in sources)]),
        compute_offsets(lengths),
        qids,
        comments=comments,
        schema=schema,
        has_all_columns=any(source.has_all_columns for source in sources),
    )
