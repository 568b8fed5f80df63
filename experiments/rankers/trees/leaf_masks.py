"""Rescores a forest's rows after a change in one column, without traversing the trees.

As in QuickScorer (Lucchese et al., 2015), a tree's leaves are the bits of an integer, from left to
right. A split that sends a row right excludes the leaves of its left subtree, and the row's leaf is
the first one that no split excludes. The splits on all other columns need evaluating only once.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from experiments.rankers.trees.scorer import (
    TreeScorer,
    build_matrix,
    is_missing_left,
    load_tree_roots,
    parse_left_categories,
)
from experiments.storage.model_file import Json
from experiments.training import Model, Part

MAX_LEAVES = 64
MAX_CELLS = 2**25  # Rows x trees. A cell takes 8 bytes, or 16 for trees of over 32 leaves.
BLOCK_CELLS = 2**15  # A block of this size fits in the CPU cache.


class _Split(NamedTuple):
    node: Json
    tree: int
    left_leaves: int  # A bit mask.


class _ColumnMasks(NamedTuple):
    bins: np.ndarray  # (rows,). No split separates the values of one bin.
    excluded: np.ndarray  # (bins, trees): the leaves that this column's splits exclude.


class LeafMasks:
    """The leaves that each column excludes, for each row and tree.

    Args:
        splits: The forest's splits, by column.
        leaf_values: (trees, leaves), from left to right.
        matrix: (rows, features).
    """

    def __init__(
        self, splits: dict[int, list[_Split]], leaf_values: np.ndarray, matrix: np.ndarray
    ) -> None:
        tree_count, leaf_count = leaf_values.shape
        self._leaf_values, self._offsets = leaf_values.ravel(), np.arange(tree_count) * leaf_count
        dtype = np.uint32 if leaf_count <= 32 else np.uint64
        self._columns = {
            column: _evaluate_splits(splits.get(column, []), values, tree_count, dtype)
            for column, values in enumerate(matrix.T)
        }
        # The leaves that at least one column excludes, and that at least two do.
        self._once, self._twice = np.zeros((2, len(matrix), tree_count), dtype)
        for rows in self._iter_blocks():
            for bins, excluded in map(self._columns.__getitem__, splits):
                own = excluded[bins[rows]]
                self._twice[rows] |= self._once[rows] & own
                self._once[rows] |= own

    def score_shuffled(self, column: int, source_rows: np.ndarray) -> np.ndarray:
        """Return the (rows,) scores if each row takes `column` from its entry in `source_rows`."""
        (bins, excluded), scores = self._columns[column], np.empty(len(source_rows), np.float32)
        for rows in self._iter_blocks():
            masks = self._twice[rows] | (self._once[rows] & ~excluded[bins[rows]])
            masks |= excluded[bins[source_rows[rows]]]
            leaves = np.bitwise_count(masks & ~(masks + 1))  # The number of trailing ones.
            scores[rows] = self._leaf_values.take(leaves + self._offsets).sum(axis=1)
        return scores

    def _iter_blocks(self) -> Iterator[slice]:
        row_count, tree_count = self._once.shape
        size = max(BLOCK_CELLS // tree_count, 1)
        return (slice(start, start + size) for start in range(0, row_count, size))


def create_leaf_masks(model: Model, part: Part) -> LeafMasks | None:
    """Return the masks for the rows of `part`; or None unless `model` is a small, dense forest."""
    scaling = model.scaling
    has_raw_columns = scaling.method == "raw" and scaling.columns is None
    if not (isinstance(model.scorer, TreeScorer) and has_raw_columns):
        return None
    splits: dict[int, list[_Split]] = defaultdict(list)
    roots = load_tree_roots(model.params["trees"])
    values_by_tree: list[list[float]] = [[] for _ in roots]

    def collect_nodes(node: Json, tree: int) -> None:
        values = values_by_tree[tree]
        while "left_child" in node:
            start = len(values)
            collect_nodes(node["left_child"], tree)
            splits[node["split_feature"]].append(_Split(node, tree, 2 ** len(values) - 2**start))
            node = node["right_child"]
        values.append(node["leaf_value"])

    for tree, root in enumerate(roots):
        collect_nodes(root, tree)
    leaf_count = max(map(len, values_by_tree))
    if leaf_count > MAX_LEAVES or len(part.labels) * len(roots) > MAX_CELLS:
        return None
    leaf_values = np.array([values + [0] * (leaf_count - len(values)) for values in values_by_tree])
    return LeafMasks(splits, leaf_values, np.asarray(build_matrix(part)))


def _evaluate_splits(
    splits: list[_Split], values: np.ndarray, tree_count: int, dtype: type[np.unsignedinteger]
) -> _ColumnMasks:
    """Apply one column's `splits` to its (rows,) `values`."""
    keys = values = values.astype(np.float64)
    if is_numeric := all(split.node["decision_type"] == "<=" for split in splits):
        thresholds = np.array([split.node["threshold"] for split in splits])
        keys = np.where(np.isnan(values), -1, np.sort(thresholds).searchsorted(values))
    _, first_rows, bins = np.unique(keys, return_index=True, return_inverse=True)
    samples = values[first_rows]
    excluded, is_missing = np.zeros((tree_count, len(samples)), dtype), np.isnan(samples)
    for node, tree, left_leaves in splits:
        if is_numeric:
            is_right = np.where(is_missing, not is_missing_left(node), samples > node["threshold"])
        else:
            is_right = ~np.isin(samples, parse_left_categories(node))
        excluded[tree] |= is_right * dtype(left_leaves)
    return _ColumnMasks(bins.astype(np.int32), np.ascontiguousarray(excluded.T))
