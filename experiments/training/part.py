"""`Part`, a subset of a dataset's queries with its scaling, and `Fold`, three of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from experiments.data.dataset import QueryDataset, QueryLike
from experiments.data.features import (
    compute_offsets,
    concatenate_features,
    expand_ranges,
    get_stored_values,
    to_sparse,
)
from experiments.data.scaling import Scaling
from experiments.data.time_splits import TIME_EXTRA
from experiments.errors import InputError
from experiments.metrics.metric import NDCG, Metric, QueryMetric
from experiments.metrics.qrels import Qrels
from experiments.training.batch import Batch, select_bucket_lengths
from experiments.training.checkpoint import CheckpointStore
from experiments.training.device_rows import DeviceRows, compute_has_pairs, create_device_rows
from experiments.training.processes import ProcessGroup


class SupportsScore(Protocol):
    """A model: anything that scores a part's rows."""

    def score(self, part: Part) -> np.ndarray: ...


@dataclass(frozen=True, eq=False, repr=False)
class Part:
    """Indices into a dataset, and the scaling that is applied to their features.

    Flat arrays have one entry for each row, query after query. `dataclasses.replace` gives the
    same rows other labels, extras or another metric, without copying the features.

    Attributes:
        dataset: Aligned with `scaling`.
        indices: (queries,).
        scaling: Applied when rows are read.
        labels: Flat: (rows,), or (rows, m).
        extras: Flat arrays that training receives in `Batch.extras`.
        metric: What `measure` computes.
        qrels: If given, `metric` takes its labels and its ideal ranking from these judgments.
        fold: The fold's number, or 0 outside a cross-validation.
        shared_bucket_lengths: Overrides `bucket_lengths`, so that parts share compiled code.
        on_epoch_end: Reports progress, and raises if the run was cancelled.
        checkpoints: Where training on this part saves its progress, if anywhere.
        processes: The processes that train on this part together, if there are several.
    """

    dataset: QueryDataset
    indices: np.ndarray
    scaling: Scaling
    labels: np.ndarray
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)
    metric: Metric = NDCG
    qrels: Qrels | None = None
    fold: int = 0
    shared_bucket_lengths: tuple[int, ...] = ()
    on_epoch_end: Callable[[], None] = lambda: None
    checkpoints: CheckpointStore | None = None
    processes: ProcessGroup | None = None

    @classmethod
    def of(cls, queries: QueryDataset | Iterable[QueryLike], scaling: Scaling) -> Part:
        """Return all of `queries` as a part, after aligning and validating them for `scaling`."""
        dataset = scaling.align(QueryDataset.from_queries(queries))
        indices = np.arange(len(dataset))
        scaling.validate(dataset, indices)
        return cls.from_indices(dataset, indices, scaling)

    @classmethod
    def from_indices(
        cls, dataset: QueryDataset, indices: np.ndarray, scaling: Scaling, **fields: Any
    ) -> Part:
        """Return the validated queries at `indices`, with the dataset's labels and extras."""
        rows = dataset.get_rows(indices)
        extras = {
            name: values[rows] for name, values in dataset.extras.items() if name != TIME_EXTRA
        }
        defaults: dict[str, Any] = {"labels": dataset.labels[rows], "extras": extras}
        return cls(dataset, indices, scaling, **defaults | fields)

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        return f"<Part: {len(self):,} queries, {len(self.labels):,} documents>"

    @cached_property
    def lengths(self) -> np.ndarray:
        """(queries,): the number of documents in each query."""
        return self.dataset.lengths[self.indices]

    @cached_property
    def offsets(self) -> np.ndarray:
        """(queries + 1,): the queries' boundaries in the flat arrays."""
        return compute_offsets(self.lengths)

    @property
    def qids(self) -> list[str]:
        """The queries' ids."""
        return [self.dataset.qids[index] for index in self.indices.tolist()]

    @cached_property
    def weights(self) -> np.ndarray:
        """(queries,): the queries' weights, scaled to a mean of 1 over this part."""
        if (
            self.dataset.weights is None
            or not (weights := self.dataset.weights[self.indices]).any()
        ):
            return np.ones(len(self), np.float32)
        return (weights / weights.mean(dtype=np.float64)).astype(np.float32)

    @property
    def has_pairs(self) -> np.ndarray:
        """(queries,): whether a query has two different labels."""
        return compute_has_pairs(self.labels, self.offsets[:-1])

    @cached_property
    def bucket_lengths(self) -> tuple[int, ...]:
        """The ascending lengths that compiled code pads these queries to."""
        return self.shared_bucket_lengths or select_bucket_lengths(self.lengths)

    @cached_property
    def device_rows(self) -> DeviceRows:
        """The rows as device arrays, which are transferred on first use."""
        return create_device_rows(
            self.dataset, self.indices, self.scaling, self.labels, self.extras
        )

    def select(self, positions: np.ndarray) -> Part:
        """Return the part with only the queries at `positions` within this one."""
        rows = expand_ranges(self.offsets[positions], self.lengths[positions])
        extras = {name: values[rows] for name, values in self.extras.items()}
        return replace(
            self, indices=self.indices[positions], labels=self.labels[rows], extras=extras
        )

    def select_none(self) -> Part:
        """Return the part without any query."""
        return self.select(np.zeros(0, int))

    def concatenate(self, other: Part) -> Part:
        """Return this part followed by the queries of `other`, which has the same dataset."""
        indices, labels, extras = jax.tree.map(
            lambda *arrays: np.concatenate(arrays),
            *((part.indices, part.labels, dict(part.extras)) for part in (self, other)),
        )
        return replace(self, indices=indices, labels=labels, extras=extras)

    def features(self) -> Iterator[np.ndarray]:
        """Yield each query's scaled (n, d) features in NumPy, for code that is not compiled."""
        return map(self._get_scaled_features, range(len(self)))

    def iter_feature_blocks(self) -> Iterator[np.ndarray]:
        """Yield the same rows as `features`, several queries at a time where that is faster."""
        if self.scaling.is_query_relative or self.scaling.sparse:
            return self.features()
        return map(self.scaling.transform, self.dataset.iter_feature_blocks(self.indices))

    def get_batch(self, position: int) -> Batch:
        """Return the query at `position` within this part, unpadded and in NumPy arrays."""
        rows = slice(self.offsets[position], self.offsets[position + 1])
        extras = {name: values[rows] for name, values in self.extras.items()}
        return Batch.from_query(self.labels[rows], self._get_scaled_features(position), **extras)

    def materialize(self) -> Part:
        """Return the same part over a scaled copy of its rows, with the identity scaling."""
        blocks = [to_sparse(x) if self.scaling.sparse else x for x in self.iter_feature_blocks()]
        features = concatenate_features(blocks, self.scaling.output_count)
        selected = self.dataset.select(self.indices)
        dataset = replace(selected, features=features, schema=None)
        scaling = Scaling(self.scaling.output_count)
        return replace(self, dataset=dataset, indices=np.arange(len(self)), scaling=scaling)

    def split_by_query(self, values: np.ndarray) -> list[np.ndarray]:
        """Split a flat array into one array for each query."""
        return np.split(values, self.offsets[1:-1])

    @cached_property
    def compute_query_metrics(self) -> QueryMetric:
        """Maps the flat scores to the (queries,) values of `metric`, times their `weights`."""
        if self.qrels:
            judgments = self.qrels.judge(self.dataset, self.indices).judgments
            compute = self.metric.bind(judgments.labels, self.lengths, pool=judgments.pool)
        else:
            compute = self.metric.bind(self.labels, self.lengths)
        weights = self.weights
        return compute if self.dataset.weights is None else lambda scores: compute(scores) * weights

    def measure(self, model: SupportsScore) -> float | None:
        """Return the model's mean `metric`, NDCG@10 by default; None if there are no queries."""
        return float(self.compute_query_metrics(model.score(self)).mean()) if len(self) else None

    def _get_scaled_features(self, position: int) -> np.ndarray:
        rows = self.dataset.get_row_slice(self.indices[position])
        return self.scaling.transform(self.dataset.features[rows])


class Fold(NamedTuple):
    """One fold's three parts. `vali` is empty if the fold has no validation queries."""

    train: Part
    vali: Part
    test: Part


def contains_pairs(dataset: QueryDataset, indices: np.ndarray) -> bool:
    """Return whether a query at `indices` has two different labels."""
    return bool(compute_has_pairs(dataset.labels, dataset.offsets[:-1])[indices].any())


def validate_training_data(
    dataset: QueryDataset, indices: np.ndarray, name: str = "the training set"
) -> None:
    """Raise `InputError` unless the queries at `indices` have a pair and a nonzero feature."""
    if not contains_pairs(dataset, indices):
        raise InputError(f"{name}: no query has two different labels, so there is nothing to learn")
    if dataset.weights is not None:
        weights = dataset.weights[indices]
        if not (is_valid := np.isfinite(weights) & (weights >= 0)).all():
            raise InputError(f"{name}: expected weights of at least 0, got {weights[~is_valid][0]}")
        if not contains_pairs(dataset, indices[weights > 0]):
            raise InputError(f"{name}: every query with two different labels has the weight 0")
    if not any(get_stored_values(block).any() for block in dataset.iter_feature_blocks(indices)):
        raise InputError(f"{name}: the rows have no features, so there is nothing to learn from")
