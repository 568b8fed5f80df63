"""Cross-validation folds as indices into one `QueryDataset`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.features import get_stored_values
from experiments.data.schema import Schema
from experiments.data.time_splits import compute_time_ranges, split_by_time
from experiments.errors import InputError

FOLD_COUNT = 5
IN_MEMORY_NAME = "queries in memory"  # The name of data that is not a file.
ROLES = ("train", "vali", "test")


class Split(NamedTuple):
    """One fold's training, validation or test queries.

    Attributes:
        name: For messages.
        indices: The queries' indices in the dataset.
        feature_count: The number of features in this split's source.
        source_rows: Each row's index in that source; None if the order is the same.
        load_order: Its position among the loaded files, which the data's fingerprint depends on.
        schema: Its source's columns and categories, or None if they are the dataset's.
    """

    name: str
    indices: np.ndarray
    feature_count: int
    source_rows: np.ndarray | None = None
    load_order: int = 0
    schema: Schema | None = None

    def to_source_order(self, values: np.ndarray) -> np.ndarray:
        """Reorder (rows,) `values` from query order to the source's row order."""
        return values if self.source_rows is None else values[np.argsort(self.source_rows)]

    def select(self, is_kept: np.ndarray, lengths: np.ndarray) -> Split:
        """Keep the queries of the (queries,) mask `is_kept`. `lengths` are the dataset's."""
        is_kept_row = np.repeat(is_kept, lengths[self.indices])
        rows = np.arange(len(is_kept_row)) if self.source_rows is None else self.source_rows
        return self._replace(indices=self.indices[is_kept], source_rows=rows[is_kept_row])


class Partition(NamedTuple):
    """A fifth of a dataset: its queries' `indices`, and the `source` that they were read as."""

    indices: np.ndarray
    source: QueryDataset


@dataclass(frozen=True, eq=False)
class FoldedDataset:
    """A dataset and its folds. All folds share one copy of the features.

    Attributes:
        name: For messages and reports.
        dataset: All the queries. No row is unjudged.
        splits: By fold number and role. Fold 0 is a single model's data; a role may be absent.
        synthetic: Whether the data was generated.
        source_feature_counts: (queries,): the feature count of each query's source, or None if it
            is that of the first `Split` that loaded it. The data's fingerprint depends on it.
        is_single_source: Whether one source was split, so that `dataset` has its row numbers.
    """

    name: str
    dataset: QueryDataset
    splits: Mapping[int, Mapping[str, Split]]
    synthetic: bool = False
    source_feature_counts: np.ndarray | None = None
    is_single_source: bool = False

    def get_qids(self, fold: int, role: str) -> list[str]:
        """Return the qids of one split."""
        return [self.dataset.qids[index] for index in self.splits[fold][role].indices.tolist()]

    def select_ids(self, fold: int, role: str) -> QueryDataset:
        """Return one split without features, and with the document ids of its source."""
        split = self.splits[fold][role]
        selected = self.dataset.drop_features().select(split.indices)
        return (
            selected if self.is_single_source else replace(selected, source_rows=split.source_rows)
        )


def compute_content_key(dataset: QueryDataset, index: int) -> tuple[bytes, ...]:
    """Return a hashable key that is equal for queries with the same values in all their arrays."""
    rows = dataset.get_row_slice(index)
    features = dataset.features[rows]
    names = ("offsets", "columns", "float64_values")
    arrays = [getattr(features, name) for name in names if hasattr(features, name)]
    arrays += [values[rows] for values in dataset.extras.values()]
    arrays.append(np.float64(1 if dataset.weights is None else dataset.weights[index]))
    return tuple(a.tobytes() for a in (dataset.labels[rows], get_stored_values(features), *arrays))


def select_fold_numbers(available: Iterable[int], fold: int | None) -> list[int]:
    """Return all `available` fold numbers, or only `fold`."""
    numbers = sorted(available)
    if fold is not None and fold not in numbers:
        raise InputError(f"there is no fold {fold}; the data has {', '.join(map(str, numbers))}")
    return numbers if fold is None else [fold]


def assign_roles[T](partitions: Sequence[T], fold: int) -> dict[str, list[T]]:
    """LETOR's scheme: fold k trains on partitions k to k+2, validates on k+3 and tests on k+4."""
    rotated = [*partitions[fold - 1 :], *partitions[: fold - 1]]
    return {"train": rotated[:3], "vali": rotated[3:4], "test": rotated[4:]}


def create_folds(
    name: str,
    dataset: QueryDataset,
    fold: int | None = None,
    partitions: Sequence[Partition] | None = None,
    synthetic: bool = False,
) -> FoldedDataset:
    """Rotate five partitions of a dataset through the roles; or, if it has times, split by those.

    Args:
        name: The data's name.
        dataset: The queries. Unjudged rows are not trained on; elsewhere they get label 0.
        fold: The only fold to create, or None for all.
        partitions: The five partitions. By default, query i is in partition i mod 5.
        synthetic: Whether the data was generated.

    Returns:
        The folds.
    """
    is_judged = np.maximum.reduceat(dataset.labels, dataset.offsets[:-1]) >= 0
    query_count = int(is_judged.sum())
    source_rows: list[np.ndarray | None] = [None] * FOLD_COUNT
    feature_counts = np.full(query_count, dataset.feature_count)
    if (time_ranges := compute_time_ranges(dataset)) is not None:
        partitions, indices = None, []
    elif partitions is not None:
        judged_indices = np.cumsum(is_judged) - 1
        indices = [judged_indices[p.indices[is_judged[p.indices]]] for p in partitions]
        source_rows = [p.source.drop_unjudged(keep_ranked=True).source_rows for p in partitions]
        for partition_indices, partition in zip(indices, partitions, strict=True):
            feature_counts[partition_indices] = partition.source.feature_count
    elif query_count < FOLD_COUNT:
        raise InputError(
            f"{name}: {FOLD_COUNT} folds need {FOLD_COUNT} queries, but it has {query_count}"
        )
    else:
        indices = [np.arange(start, query_count, FOLD_COUNT) for start in range(FOLD_COUNT)]
    training_offset = 0
    if dataset.labels.min() < 0:
        versions = [dataset.drop_unjudged(keep_ranked=True), dataset.drop_unjudged()]
        rows = np.concatenate([version.get_source_rows() for version in versions])
        dataset = QueryDataset.concatenate(versions).replace_attributes(source_rows=rows)
        training_offset = query_count
    if time_ranges is None:
        roles_by_fold = {
            number: {
                role: np.concatenate(parts) for role, parts in assign_roles(indices, number).items()
            }
            for number in range(1, FOLD_COUNT + 1)
        }
    else:
        roles_by_fold = split_by_time(name, time_ranges[is_judged], FOLD_COUNT)
    splits = {
        number: {
            role: Split(
                f"{name}, fold {number} {role}",
                role_indices + (training_offset if role == "train" else 0),
                dataset.feature_count,
                None if role == "train" else assign_roles(source_rows, number)[role][0],
            )
            for role, role_indices in roles_by_fold[number].items()
        }
        for number in select_fold_numbers(roles_by_fold, fold)
    }
    feature_counts = np.resize(feature_counts, len(dataset))
    return FoldedDataset(name, dataset, splits, synthetic, feature_counts, partitions is None)


def partition_consecutively(datasets: Sequence[QueryDataset]) -> list[Partition]:
    """Return the partitions that `datasets` become in `QueryDataset.concatenate(datasets)`."""
    ends = np.cumsum([len(dataset) for dataset in datasets])
    return list(map(Partition, np.split(np.arange(ends[-1]), ends[:-1]), datasets, strict=True))
