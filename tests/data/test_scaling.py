"""What `Scaling` does to feature values, in NumPy and in compiled code."""

import io
import json
import tracemalloc
from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from experiments.data.dataset import QueryDataset
from experiments.data.features import MixedPrecisionRows, SparseRows, concatenate_features
from experiments.data.fitting import ScalingParameters
from experiments.data.scaling import Scaling
from experiments.data.schema import Schema
from experiments.data.text_column import TextColumn
from experiments.training.device_rows import DeviceRows
from experiments.training.part import Part
from query import Queries, Query

BOUNDED = Scaling.from_parameters(1, ScalingParameters("bounded"))


def fit_columns(scale, *columns):
    return Scaling.fit(scale, [Query(1, np.transpose(columns))])


def scale_columns(scaling, *columns):
    return scaling.apply(Query(1, np.transpose(columns))).T


def fit_and_scale(scale, *columns):
    return scale_columns(fit_columns(scale, *columns), *columns)


def standardize_logs(x):
    logs = np.sign(x) * np.log1p(np.abs(x))
    return (logs - logs.mean(axis=0)) / logs.std(axis=0)


@pytest.fixture
def raw_features():
    rng = np.random.default_rng(0)
    return rng.lognormal(0, 3, (600, 4)) * rng.choice([-1, 1], (600, 4))


@pytest.fixture
def hashed_features():
    """A date, a mostly nonzero column and 39 counts: (dense, indices among 2^24, sparse)."""
    rng = np.random.default_rng(0)
    x = np.zeros((60, 41))
    x[:, 0] = 20240311 + rng.integers(0, 2, 60)
    x[:50, 1] = rng.normal(0, 9, 50)
    x[np.arange(60), 2 + np.arange(60) % 39] = rng.integers(-9, 90, 60) | 1
    indices = np.sort(rng.choice(2**24, 41, replace=False))
    rows, columns = np.nonzero(x)
    sparse = SparseRows.from_coordinates(rows, indices[columns], x[rows, columns], (60, 2**24))
    return x, indices, sparse


def test_standard_applies_signed_log_then_standardizes(raw_features, monkeypatch):
    monkeypatch.setattr("experiments.data.dataset.BLOCK_CELLS", 100)
    queries = Queries.from_arrays(raw_features, np.zeros(600), np.arange(600) // 7)
    scaling = Scaling.fit("auto", queries)
    assert scaling.method == "standard" and scaling.dtype == np.float32
    actual = np.concatenate([scaling.apply(query) for query in queries])
    assert actual.dtype == np.float32
    assert_allclose(actual, standardize_logs(raw_features), atol=1e-6)
    assert_array_equal(scaling.transform(raw_features), actual)


def test_fit_uses_only_selected_queries(raw_features):
    dataset = Queries.from_arrays(raw_features, np.zeros(600), np.arange(600) // 100).to_dataset()
    training_rows = raw_features[np.r_[100:200, 400:500]]
    actual = Scaling.fit("auto", dataset, np.array([4, 1])).transform(training_rows)
    assert_allclose(actual, standardize_logs(training_rows), atol=1e-6)


def test_standard_limits_total_variance_to_eight():
    x = np.random.default_rng(0).lognormal(0, 2, (50, 32))
    actual = fit_and_scale("auto", *x.T, np.ones(50)).T
    assert_allclose(actual, np.c_[standardize_logs(x) / 2, np.zeros(50)], atol=1e-6)


def test_auto_does_not_copy_unit_range_features(make_queries):
    queries = make_queries()
    scaling = Scaling.fit("auto", queries)
    assert scaling.method == "none" and not scaling.describe()
    assert np.shares_memory(scaling.apply(queries[0]), queries[0].features)


@pytest.mark.parametrize("scale", ["auto", "standard", "none", "raw"])
def test_scaled_row_does_not_depend_on_other_rows(scale):
    x = np.array([[0.1, 0.3], [0.7, 0.9], [nan, 1234.56789], [20240311, 1e308], [20240312, -5]])
    scaling = Scaling.fit(scale, [query := Query(1, x)])
    single_rows = [scaling.apply(Query(1, row[None]))[0, 1:] for row in x]
    assert_array_equal(single_rows, scaling.apply(query)[:, 1:])


@pytest.mark.parametrize("value", [20240311, 1_700_000_000, 1_700_000_000_000, 48.856613])
def test_distinguishes_values_that_differ_in_last_digit(value):
    column = [value, value + (1 if value > 100 else 1e-6)]
    assert_allclose(fit_and_scale("auto", column), [[-1, 1]], atol=0.01)
    assert fit_and_scale("query", column).tolist() == [[0, 1]]
    assert fit_and_scale("raw", column).tolist() == [column]


@pytest.mark.parametrize(
    ("scale", "training_values", "values", "expected"),
    [
        ("auto", [0.2, 0.6], [nan, 0.5], [0.4, 0.5]),
        ("auto", [2, nan, 60], [nan, 2, 60], [0, -1, 1]),
        ("query", [2, 6], [nan, 0, 8], [0.5, 0, 1]),
        ("raw", [2, 6], [nan, 3], [nan, 3]),
    ],
)
def test_missing_value_becomes_training_mean(scale, training_values, values, expected):
    actual = scale_columns(fit_columns(scale, training_values), values)
    assert_allclose(actual, [expected], atol=1e-7)


def test_identity_rejects_missing_value():
    with pytest.raises(ValueError, match="feature 1 is missing"):
        scale_columns(Scaling(1), [nan])


@pytest.mark.parametrize("value", [1, 7])
def test_indicator_column_distinguishes_missing_values(value):
    ((present, missing),) = scale_columns(fit_columns("auto", [value, nan, value]), [value, nan])
    assert present - missing == 1


@pytest.mark.parametrize("sentinel", [1.79769313486e308, np.inf, 1e30, 999_999_999])
def test_sentinel_is_excluded_from_fit(sentinel):
    assert_allclose(
        fit_and_scale("auto", [2, 60, sentinel, -sentinel]), [[-1, 1, 5, -5]], atol=1e-6
    )


@pytest.mark.parametrize("date", [2023, 20240311, 1_700_000_000])
@pytest.mark.parametrize(("low", "high"), [([0], []), ([-1], []), ([], [9e12]), ([0], [9e12])])
def test_sentinel_among_dates_is_excluded_from_fit(date, low, high):
    actual = fit_and_scale("auto", [*low, *low, date, date + 1, *high])
    assert_allclose(actual, [[-5] * 2 * len(low) + [-1, 1] + [5] * len(high)], atol=0.01)


@pytest.mark.parametrize("column", [[0, 1, 1.000001], [0, 5000], [0, 1000, 2000, 90000]])
def test_zero_within_range_is_not_a_sentinel(column):
    assert_allclose(fit_and_scale("auto", column), [standardize_logs(np.array(column))], atol=1e-5)


def test_unit_range_model_clips_sentinels_and_rejects_raw_features():
    scaling = fit_columns("auto", [0, 0.5, 1e308])
    assert scale_columns(scaling, [1e308, -1e308, 3]).tolist() == [[0.5, 0, 3]]
    with pytest.raises(ValueError, match=r"feature 1 reaches a magnitude of 250, .* \[0, 1\]"):
        scale_columns(scaling, [250, nan])


def test_standard_clips_outliers_and_zeroes_constant_columns():
    scaling = fit_columns("auto", [20240311, 20240312], [4, 4])
    assert scale_columns(scaling, [20250101], [900]).tolist() == [[5], [0]]


def test_bounded_compresses_values_outside_unit_interval():
    actual = scale_columns(BOUNDED, [-np.e, -1, 0.25, np.e**2, nan])
    assert_allclose(actual, [[-2, -1, 0.25, 3, 0]], rtol=1e-6)


@pytest.mark.parametrize("scale", ["standard", "query", "none", "raw"])
def test_sparse_scaling_selects_training_columns(hashed_features, scale):
    x, indices, sparse = hashed_features
    tracemalloc.start()
    scaling = Scaling.fit(scale, [query := Query(1, sparse)])
    actual, peak_bytes = scaling.apply(query), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2e6
    assert scaling.sparse and scaling.columns.tolist() == indices.tolist()
    expected = (x - x.min(axis=0)) / np.ptp(x, axis=0) if scale == "query" else x
    if scale == "standard":
        logs = np.sign(x) * np.log1p(np.abs(x))
        expected = logs / np.sqrt((logs**2).sum(axis=0) / (x != 0).sum(axis=0))
        expected[:, :2] = standardize_logs(x[:, :2])
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


def test_unseen_feature_is_ignored_if_sparse_and_rejected_if_dense():
    query = Query(1, np.eye(300)[[5, 299]])
    sparse, dense = (Scaling.fit("auto", [Query(1, np.eye(size)[:9])]) for size in (200, 9))
    assert sparse.apply(query).sum(axis=1).tolist() == [1, 0]
    with pytest.raises(ValueError, match="feature 300 is unknown: the model has 9 features"):
        dense.apply(query)


def test_singleton_columns_are_dropped_above_sparse_limit():
    columns = np.r_[np.arange(5000) * 3, 6, 9]
    sparse = SparseRows.from_coordinates(np.arange(5002), columns, np.ones(5002), (5002, 2**20))
    scaling = Scaling.fit("auto", [query := Query(1, sparse)])
    assert scaling.columns.tolist() == [6, 9]
    assert np.argwhere(scaling.apply(query)).tolist() == [[2, 0], [3, 1], [5000, 0], [5001, 1]]


def test_only_letor_rows_may_omit_trailing_columns():
    scaling = fit_columns("none", [1, 2], [3, 4])
    with pytest.raises(ValueError, match="the rows have 1 features, but the model has 2"):
        scaling.apply(Queries.from_arrays([[1]], [0], [1])[0])
    assert scaling.apply(Queries(io.StringIO("0 qid:1 1:1"))[0]).tolist() == [[1, 0]]


def test_scipy_matrices_match_arrays(raw_features):
    sparse = pytest.importorskip("scipy.sparse")
    for x in (raw_features, np.eye(300) * 2.5):
        labels, qids, results = np.arange(len(x)) % 2, np.arange(len(x)) % 7, []
        for convert in (np.asarray, sparse.csr_matrix, sparse.coo_array):
            queries = Queries.from_arrays(convert(x), labels, qids)
            results.append(Scaling.fit("auto", queries).apply(queries[3]))
        assert_array_equal(results[1:], [results[0]] * 2)
    with pytest.raises(ValueError, match="above the limit of 16,777,216"):
        Queries.from_arrays(sparse.csr_array((2, 2**31)), [0, 1], [1, 1])


def test_categories_are_one_hot_for_networks_and_codes_for_trees():
    pandas = pytest.importorskip("pandas")
    train = Query(1, pandas.DataFrame({"device": ["tv", "phone", "tv"], "x": [0.5, 1, 0]}))
    test = Query(2, pandas.DataFrame({"X": [0.25] * 3, "Device": ["TV", "car", None]}))
    assert Scaling.fit("auto", [train]).apply(test).tolist() == [[0.25, 0, 1], *[[0.25, 0, 0]] * 2]
    assert_array_equal(Scaling.fit("raw", [train]).apply(test)[:, 0], [1, nan, nan])
    with pytest.raises(ValueError, match=r"'doc' holds 8 different texts .* --ignore doc"):
        Scaling.fit("auto", [Query(1, pandas.DataFrame({"doc": list("abcdefgh")}))])


@pytest.fixture(params=["float64", "mixed precision", "categorical", "sparse"])
def irregular_dataset(request, hashed_features, monkeypatch):
    """Five queries with a date column, missing values and sentinels, in each kind of storage."""
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 3, (60, 4))
    x[:, 0], x[:, 2] = rng.integers(0, 3, 60), 20240311 + rng.integers(0, 2, 60)
    x[::7, 0], x[::5, 1], x[3, 3], x[30, 3] = nan, nan, 3.4e38, -3.4e38
    qids = TextColumn.from_cells(np.repeat(np.arange(5), [16, 3, 12, 16, 13]))
    dataset = QueryDataset.from_rows(x, np.arange(60) % 3, qids)
    if request.param == "mixed precision":
        monkeypatch.setattr("experiments.data.features.MAX_FLOAT64_CELLS", 0)
        dataset = replace(dataset, features=concatenate_features([x], 4))
        assert isinstance(dataset.features, MixedPrecisionRows)
    elif request.param == "categorical":
        dataset = replace(dataset, schema=Schema(tuple("abcd"), (("x", "y", "z"), *[None] * 3)))
    elif request.param == "sparse":
        dataset = replace(dataset, features=hashed_features[2])
    return dataset


@pytest.mark.parametrize("scale", ["standard", "query", "none"])
def test_compiled_scaling_matches_numpy(irregular_dataset, scale):
    scaling = Scaling.fit(scale, irregular_dataset, np.array([0, 2, 3]))
    part = Part.from_indices(irregular_dataset, np.array([4, 1, 0, 2]), scaling)
    get_query = jax.jit(DeviceRows.get_query, static_argnums=2)
    for position, expected in enumerate(part.features()):
        batch = get_query(part.device_rows, position, 16)
        assert np.isfinite(expected).all()
        assert_allclose(batch.features[: len(expected)], expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(("offset", "dtype"), [(0, "float32"), (2000, "float64")])
def test_large_data_is_scaled_in_float32_only_if_accurate(monkeypatch, offset, dtype):
    monkeypatch.setattr("experiments.training.device_rows.MIN_FLOAT32_SCALING_CELLS", 0)
    x = offset + np.array([[1, -30], [2, 700], [4, nan], [9, 3.4e38]], np.float32)
    part = Part.of(queries := [Query(1, x)], Scaling.fit("standard", queries))
    batch = jax.jit(DeviceRows.get_query, static_argnums=2)(part.device_rows, 0, 4)
    assert part.device_rows.scaling_dtype == dtype
    assert_allclose(batch.features, part.scaling.transform(x), atol=2e-6)


@pytest.mark.parametrize("scale", ["standard", "query", "none", "raw"])
def test_serialization_round_trips(irregular_dataset, scale):
    scaling = Scaling.fit(scale, irregular_dataset)
    metadata, arrays = scaling.serialize()
    restored = Scaling.deserialize(scaling.feature_count, json.loads(json.dumps(metadata)), arrays)
    assert (restored.method, restored.schema) == (scale, irregular_dataset.schema)
    features = irregular_dataset.features
    assert_array_equal(restored.transform(features), scaling.transform(features))
