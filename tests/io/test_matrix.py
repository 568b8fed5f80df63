"""The feature matrix of a large table: float32 rows, with float64 where a column needs it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from experiments.io.sources import read_dataset

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

ROW_COUNT = 1200


@pytest.fixture(autouse=True)
def lower_size_thresholds(monkeypatch):
    monkeypatch.setattr("experiments.data.features.MAX_FLOAT64_CELLS", 100)
    for name, value in {"GROUP_CELLS": 1, "MIN_GROUP_SIZE": 2, "BLOCK_CELLS": 1}.items():
        monkeypatch.setattr(f"experiments.io.tabular.matrix.{name}", value)
    monkeypatch.setattr("experiments.io.tabular.matrix.MIN_THREADED_ROWS", 1)


@pytest.fixture
def columns():
    rng, rows = np.random.default_rng(0), np.arange(ROW_COUNT)
    return {
        "count": rng.integers(0, 9, ROW_COUNT),
        "flag": rng.random(ROW_COUNT) < 0.5,
        "bm25": np.where(rows % 7, rng.normal(0, 10, ROW_COUNT), np.nan),
        "day": 20240101 + rows % 28,
        "late": np.where(rows < 1100, 0, rng.normal(0, 10, ROW_COUNT)),
        "latitude": 52 + rng.random(ROW_COUNT) / 100,
    }


@pytest.fixture
def path(tmp_path, columns):
    roles = {"q": np.arange(ROW_COUNT) // 10, "y": np.arange(ROW_COUNT) % 2}
    table = pa.table({"sample_weight": np.full(ROW_COUNT, 1e9 + 1)} | roles | columns)
    parquet.write_table(table, tmp_path / "a.parquet", row_group_size=500)
    return tmp_path / "a.parquet"


def test_large_table_keeps_float64_only_where_float32_merges_values(path, columns):
    dataset = read_dataset(path, qid="q", label="y")
    features, expected = dataset.features, np.column_stack(list(columns.values()))
    assert dataset.schema.names == tuple(columns)
    assert features.values.flags.c_contiguous
    assert_array_equal(features.values, np.float32(expected), strict=True)
    assert features.float64_columns.tolist() == [3, 5]
    assert_array_equal(features.float64_values, expected[:, [3, 5]], strict=True)


def test_rows_to_score_keep_their_precision(path, columns):
    schema = read_dataset(path, qid="q", label="y").schema
    features = read_dataset(path, schema=schema, read_labels=False).features
    assert_array_equal(features, np.column_stack(list(columns.values())), strict=True)
