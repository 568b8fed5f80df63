"""Finds the queries that two splits of a fold share, so that no test query is trained on."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.features import Features, SparseRows, get_stored_values
from experiments.data.folds import Split
from experiments.errors import InputError
from experiments.training.part import contains_pairs

ROLE_NAMES = {"train": "training", "vali": "validation", "test": "test"}


class OverlapFinder:
    """Compares the queries of one dataset, regardless of the order of their rows.

    Two queries are the same if all their features and labels are equal, or if they have the same
    qid and most rows of the smaller one are in the other. A qid alone is not sufficient, because
    files may number their queries independently.
    """

    def __init__(self, dataset: QueryDataset) -> None:
        self.dataset = dataset

    def drop_overlaps(
        self, splits: Mapping[str, Split], keeps_validation: bool
    ) -> tuple[dict[str, Split], list[str]]:
        """Drop test queries from training and validation, and training queries from validation.

        Args:
            splits: One fold's splits, by role.
            keeps_validation: Whether to keep a validation set that has only training queries.

        Returns:
            The remaining splits, and warnings that count the dropped queries.

        Raises:
            InputError: Nothing is left to train on.
        """
        remaining, warnings = dict(splits), []
        for role, kept_role in (("train", "test"), ("vali", "test"), ("vali", "train")):
            if role not in remaining or kept_role not in remaining:
                continue
            split, kept = remaining[role], remaining[kept_role]
            is_shared, has_shared_qid = self._compare(split.indices, kept.indices)
            role_name, kept_name = ROLE_NAMES[role], ROLE_NAMES[kept_role]
            if (is_ambiguous := has_shared_qid & ~is_shared).any():
                warnings.append(
                    f"{split.name}: {self._describe(split, is_ambiguous)} have the qid of a "
                    f"{kept_name} query but other rows, so they count as different queries"
                )
            if not is_shared.any():
                continue
            overlap = f"{split.name}: {self._describe(split, is_shared)} are {kept_name} queries"
            indices = split.indices[~is_shared]
            if not contains_pairs(self.dataset, indices):
                if not has_shared_qid.any() and self._is_repetitive(remaining["train"].indices):
                    warnings.append(f"{overlap}, because the data repeats the same few queries")
                    continue
                if role == "train":
                    raise InputError(
                        f"{overlap}, and nothing can be learned without them; use separate test "
                        "queries, or pass one file to --data, which splits it into folds"
                    )
                if kept_role == "train" and keeps_validation:
                    warnings.append(f"{overlap}, so the validation value is a training value")
                    continue
            warnings.append(f"{overlap}, so they are dropped from {role_name}")
            remaining[role] = split._replace(indices=indices, source_rows=None)
        return remaining, warnings

    @cached_property
    def _row_hashes(self) -> np.ndarray:
        """(rows,): a 64-bit hash of each row's features and label."""
        blocks = [_hash_rows(block) for block in self.dataset.iter_feature_blocks()]
        return _mix_bits(np.concatenate(blocks) ^ _mix_bits(_get_bits(self.dataset.labels)))

    @cached_property
    def query_hashes(self) -> np.ndarray:
        """(queries,): equal for queries with the same rows, in any order."""
        return np.add.reduceat(self._row_hashes, self.dataset.offsets[:-1])

    def _compare(self, indices: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return two masks over `indices`: the query is in `others`, and its qid is in `others`."""
        is_shared = np.isin(self.query_hashes[indices], self.query_hashes[others])
        qids = self.dataset.qids
        if self.dataset.qid_origin != "data":
            return is_shared, np.zeros(len(indices), bool)
        others_by_qid = {qids[index]: index for index in others.tolist()}
        matches = np.array([others_by_qid.get(qids[index], -1) for index in indices.tolist()])
        for position in np.flatnonzero((matches >= 0) & ~is_shared):
            is_shared[position] = self._share_most_rows(indices[position], matches[position])
        return is_shared, matches >= 0

    def _share_most_rows(self, *indices: int) -> bool:
        first, second = (
            set(self._row_hashes[self.dataset.get_row_slice(index)].tolist()) for index in indices
        )
        return 2 * len(first & second) > min(len(first), len(second))

    def _is_repetitive(self, indices: np.ndarray) -> bool:
        """Return whether at least half of the queries are copies of the others."""
        return len(np.unique(self.query_hashes[indices])) <= max(len(indices) // 2, 1)

    def _describe(self, split: Split, mask: np.ndarray) -> str:
        first_qid = self.dataset.qids[split.indices[mask.argmax()]]
        return f"{mask.sum():,} of {len(mask):,} queries (the first has qid {first_qid})"


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's finalizer to an array of uint64. It maps 0 to 0."""
    values = (values ^ values >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> 27) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> 31


def _get_bits(values: np.ndarray) -> np.ndarray:
    """Return each value's float32 bits as a uint64. Adding 0 maps -0.0 to 0.0.

    The same value may be stored in float32 for one file, and in float64 for another.
    """
    return np.add(values, 0, dtype=np.float32).view(np.uint32).astype(np.uint64)


def _hash_rows(features: Features) -> np.ndarray:
    """Return (rows,): the sum over a row's values, each times a pseudorandom column factor."""
    if isinstance(features, SparseRows):
        factors = _mix_bits(features.columns.astype(np.uint64) + 1)
        sums = np.cumulative_sum(_get_bits(features.values) * factors, include_initial=True)
        return np.diff(sums[features.offsets])
    factors = _mix_bits(np.arange(1, features.shape[1] + 1, dtype=np.uint64))
    return _get_bits(get_stored_values(features)) @ factors
