"""Folds as indices into one dataset."""

import numpy as np
import pytest

from experiments.data.dataset import QueryDataset
from experiments.data.folds import create_folds
from experiments.data.text_column import TextColumn
from experiments.errors import InputError


def create_dataset(query_count):
    """Each query has three rows with the labels 0, 1 and 2, and a row's feature is its index."""
    rows = np.arange(3 * query_count)
    features = rows[:, None].astype(np.float32)
    return QueryDataset.from_rows(features, rows % 3, TextColumn.from_cells(rows // 3))


def test_folds_share_dataset_and_test_every_query_once():
    dataset = create_dataset(12)
    folded = create_folds("data", dataset)
    assert folded.dataset is dataset
    for splits in folded.splits.values():
        assert sorted(np.concatenate([split.indices for split in splits.values()])) == [*range(12)]
    tested = [splits["test"].indices.tolist() for splits in folded.splits.values()]
    assert tested == [[4, 9], [0, 5, 10], [1, 6, 11], [2, 7], [3, 8]]
    assert folded.get_qids(1, "vali") == ["3", "8"]


def test_query_without_judged_rows_is_in_no_fold():
    dataset = create_dataset(6)
    dataset.labels[dataset.get_row_slice(1)] = -1
    folded = create_folds("data", dataset, fold=1)
    qids = {role: folded.get_qids(1, role) for role in folded.splits[1]}
    assert qids == {"train": ["0", "2", "3"], "vali": ["4"], "test": ["5"]}


def test_rejects_too_few_queries_and_unknown_fold():
    with pytest.raises(InputError, match="data: 5 folds need 5 queries, but it has 4"):
        create_folds("data", create_dataset(4))
    with pytest.raises(InputError, match="there is no fold 6; the data has 1, 2, 3, 4, 5"):
        create_folds("data", create_dataset(5), fold=6)
