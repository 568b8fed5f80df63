"""Items as a `QueryDataset`: a row is an item, and `labels` is an (items, m) boolean matrix.

A query of that dataset is a block of items, which the shared step takes in one update. The gradient
of a block is one matrix product. With one query for each item, it would be a sum of outer products,
which is 4 to 20 times as slow.
"""

from dataclasses import replace

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.features import Features, compute_offsets
from experiments.data.folds import FOLD_COUNT
from experiments.data.schema import Schema

MIN_HELD_OUT_ITEMS = 300  # With fewer, noise dominates the selection of the loss and the epoch.


def create_items(
    features: Features, schema: Schema, labels: np.ndarray | None = None
) -> QueryDataset:
    """Return (items, d) `features`, and (items, m) `labels` if given, in consecutive blocks."""
    items = QueryDataset.from_rows(features, np.zeros(len(features)), None, schema=schema)
    return items if labels is None else replace(items, labels=labels)


def find_items_with_pairs(labels: np.ndarray) -> np.ndarray:
    """Return (items,): whether an item has both a true and a false label."""
    return np.logical_and(labels.any(axis=1), ~labels.all(axis=1))


def partition_into_blocks(
    items: QueryDataset, max_block_size: int, rng: np.random.RandomState
) -> QueryDataset:
    """Shuffle items into blocks of nearly equal size, stratified by `find_items_with_pairs`.

    Args:
        items: At least `FOLD_COUNT` items.
        max_block_size: The maximum number of items in a block.
        rng: The generator to shuffle with.

    Returns:
        A copy whose queries are the blocks. Their number is a multiple of `FOLD_COUNT`, unless
        each has one item.
    """
    order = rng.permutation(items.row_count)
    order = order[np.argsort(~find_items_with_pairs(items.labels)[order], stable=True)]
    block_count = min(FOLD_COUNT * -(-len(order) // (FOLD_COUNT * max_block_size)), len(order))
    blocks = [order[index::block_count] for index in range(block_count)]
    rows = np.concatenate(blocks)
    return replace(
        items,
        features=items.features[rows],
        labels=items.labels[rows],
        offsets=compute_offsets(list(map(len, blocks))),
        qids=[f"(block {index})" for index in range(block_count)],
    )


def list_validation_blocks(blocks: QueryDataset) -> list[np.ndarray]:
    """Return each fold's held-out blocks, every fifth: enough folds for `MIN_HELD_OUT_ITEMS`."""
    fold_count = min(FOLD_COUNT, -(-FOLD_COUNT * MIN_HELD_OUT_ITEMS // blocks.row_count))
    return [np.arange(fold, len(blocks), FOLD_COUNT) for fold in range(fold_count)]
