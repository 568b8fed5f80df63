"""Removes the training items that are also test items, since they would inflate the metrics."""

import hashlib
from itertools import accumulate, pairwise
from operator import mul

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.features import Features, to_sparse
from experiments.errors import InputError
from experiments.multilabel.items import create_items

BLOCK_ROWS = 1024


def drop_test_items(train: QueryDataset, test: QueryDataset) -> QueryDataset:
    """Return `train` without the items whose features equal those of an item of `test`.

    If the features have fewer possible combinations than there are training items, different items
    are often equal by chance. None is then dropped.

    Raises:
        InputError: No training item would remain.
    """
    train_keys, test_keys = _digest_rows(train.features), _digest_rows(test.features)
    is_shared = np.isin(train_keys, test_keys)
    is_copy = np.array_equal(train_keys, test_keys) and np.array_equal(train.labels, test.labels)
    if not is_shared.any() or (not is_copy and _has_few_combinations(train.features)):
        return train
    if is_shared.all():
        raise InputError(
            f"all {train.row_count:,} training items are also test items; name another test file, "
            "or none"
        )
    rows = np.flatnonzero(~is_shared)
    assert train.schema
    return create_items(train.features[rows], train.schema, train.labels[rows])


def _digest_rows(features: Features) -> np.ndarray:
    """Return a digest of each row. It does not depend on how the matrix is stored."""
    digests = []
    for start in range(0, len(features), BLOCK_ROWS):
        block = to_sparse(features[start : start + BLOCK_ROWS])
        cells = np.column_stack([block.columns, block.values.astype(np.float32).view(np.int32)])
        cells = cells.astype(np.int32)
        digests += [hashlib.sha256(cells[a:b]).digest() for a, b in pairwise(block.offsets)]
    return np.array(digests)


def _has_few_combinations(features: Features) -> bool:
    if not isinstance(features, np.ndarray):
        return False
    value_counts = (len(np.unique(column)) for column in features.T)
    return all(count <= len(features) for count in accumulate(value_counts, mul))
