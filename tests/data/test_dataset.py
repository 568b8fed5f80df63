"""`QueryDataset`, on every kind of feature matrix."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from experiments.data.dataset import UNGROUPED_LENGTH, QueryDataset
from experiments.data.features import MixedPrecisionRows, to_sparse
from experiments.data.schema import Schema
from experiments.data.text_column import TextColumn
from experiments.errors import InputError

ROW_NUMBERS = np.arange(6, dtype=np.float32)
MATRIX = np.stack([ROW_NUMBERS, -ROW_NUMBERS], axis=1)
MATRICES = {
    "dense": MATRIX,
    "sparse": to_sparse(MATRIX),
    "mixed precision": MixedPrecisionRows(MATRIX, np.array([1]), MATRIX[:, 1:].astype(float)),
}


@pytest.fixture(params=MATRICES.values(), ids=MATRICES)
def dataset(request):
    """Queries b, a and c have the source rows (0, 2, 5), (1, 4) and (3,). Rows hold their index."""
    return QueryDataset.from_rows(
        request.param,
        np.array([1, -2, -1, 0, -1, 2]),
        TextColumn.from_cells("babcab"),
        weights=np.array([1.0, 2.0, 3.0]),
        extras={"number": ROW_NUMBERS},
        comments=[f"docid = d{row}" for row in range(6)],
    )


def assert_has_rows(dataset, source_rows):
    assert_array_equal(np.asarray(dataset.features), MATRIX[source_rows])
    assert dataset.extras["number"].tolist() == dataset.source_rows.tolist() == source_rows
    assert dataset.get_document_ids() == [f"d{row}" for row in source_rows]


def create_dataset(features, qid="q", **fields):
    features = np.array(features, np.float32)
    qids = TextColumn.from_cells([qid] * len(features))
    return QueryDataset.from_rows(features, np.zeros(len(features)), qids, **fields)


def test_from_rows_groups_by_first_appearance(dataset):
    assert (dataset.qids, dataset.offsets.tolist()) == (["b", "a", "c"], [0, 3, 5, 6])
    assert dataset.labels.tolist() == [1, -1, 2, -1, -1, 0]
    assert dataset.query_indices.tolist() == [0, 0, 0, 1, 1, 2]
    assert_has_rows(dataset, [0, 2, 5, 1, 4, 3])
    assert_array_equal(dataset.to_source_order(dataset.extras["number"]), ROW_NUMBERS)


def test_adjacent_rows_and_consecutive_queries_are_not_copied():
    dataset = QueryDataset.from_rows(MATRIX, np.zeros(6), TextColumn.from_cells("aabbbc"))
    assert dataset.features is MATRIX and dataset.source_rows is None
    assert np.shares_memory(dataset.select(np.array([1, 2])).features, MATRIX)


def test_rows_without_qids_are_grouped_arbitrarily():
    row_count = UNGROUPED_LENGTH + 2
    dataset = QueryDataset.from_rows(np.zeros((row_count, 1)), np.zeros(row_count), None)
    assert (dataset.lengths.tolist(), dataset.qid_origin) == ([UNGROUPED_LENGTH, 2], "none")


def test_select_reorders_all_attributes(dataset):
    selected = dataset.select(np.array([2, 0]))
    assert (selected.qids, selected.weights.tolist()) == (["c", "b"], [3, 1])
    assert selected.lengths.tolist() == [1, 3]
    assert_has_rows(selected, [3, 0, 2, 5])


def test_drop_unjudged_removes_rows_and_empty_queries(dataset):
    judged = dataset.drop_unjudged()
    assert (judged.qids, judged.weights.tolist()) == (["b", "c"], [1, 3])
    assert (judged.lengths.tolist(), judged.labels.tolist()) == ([2, 1], [1, 2, 0])
    assert_has_rows(judged, [0, 5, 3])
    assert judged.drop_unjudged() is judged


def test_drop_unjudged_can_keep_ranked_rows(dataset):
    ranked = dataset.drop_unjudged(keep_ranked=True)
    assert (ranked.qids, ranked.labels.tolist()) == (["b", "c"], [1, 0, 2, 0])
    assert_has_rows(ranked, [0, 2, 5, 3])


def test_feature_blocks_cover_selected_queries_in_order(dataset, monkeypatch):
    monkeypatch.setattr("experiments.data.dataset.BLOCK_CELLS", 6)
    blocks = dataset.iter_feature_blocks(np.array([1, 2, 0]))
    assert [np.asarray(block)[:, 0].tolist() for block in blocks] == [[1, 4, 3], [0, 2, 5]]


def test_concatenate_pads_omitted_columns():
    narrow, wide = create_dataset([[1]], "a"), create_dataset([[2, 3]], "b", comments=["x"])
    joined = QueryDataset.concatenate([narrow, wide])
    assert (joined.qids, joined.features.tolist()) == (["a", "b"], [[1, 0], [2, 3]])
    assert joined.get_document_ids() == ["row1", "x"]
    with pytest.raises(InputError, match="some rows have 1 features, but others have 2"):
        QueryDataset.concatenate([replace(narrow, has_all_columns=True), wide])


def test_concatenate_merges_categories_and_column_orders():
    first = create_dataset([[0, 5]], schema=Schema(("kind", "x"), (("tv",), None)))
    second = create_dataset([[6, 0], [7, 1]], schema=Schema(("X", "Kind"), (None, ("car", "TV"))))
    joined = QueryDataset.concatenate([first, second])
    assert joined.schema == Schema(("kind", "x"), (("car", "tv"), None))
    assert joined.features.tolist() == [[1, 5], [0, 6], [1, 7]]


def test_describe_irregular_values_counts_missing_values_and_sentinels():
    assert create_dataset([[1, -2]]).describe_irregular_values() == []
    messages = create_dataset([[np.nan, -3.4e38], [np.nan, 1]]).describe_irregular_values()
    assert messages[0].startswith("2 feature values are missing")
    assert messages[1].startswith("1 feature value is too large")
