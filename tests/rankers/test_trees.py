"""`lambdamart` and `gbrank`."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hw3
from experiments.data.scaling import Scaling
from experiments.errors import InputError
from experiments.rankers.trees import gbrank
from experiments.rankers.trees.boosting import BoostingData
from experiments.rankers.trees.scorer import load_booster
from experiments.training import Part
from query import Queries

pytest.importorskip("lightgbm")
parametrize_tree_rankers = pytest.mark.parametrize("name", ["lambdamart", "gbrank"])


def compute_training_ndcg(name, x, labels, **options):
    queries = Queries.from_arrays(x, labels, np.arange(len(labels)) // 10)
    model = hw3.train(queries, algorithm=name, epochs=5, **options)
    return hw3.evaluate(queries, model.predict(queries))["ndcg"]


@parametrize_tree_rankers
def test_learns_from_thirty_rows(name):
    x = np.random.default_rng(0).random((30, 3))
    assert compute_training_ndcg(name, x, x[:, 0] > 0.5) > 0.97


@parametrize_tree_rankers
def test_rejects_leaf_rows_that_allow_no_split(name):
    x = np.random.default_rng(0).random((30, 3))
    with pytest.raises(InputError, match="no split of the 30 training rows"):
        compute_training_ndcg(name, x, x[:, 0] > 0.5, leaf_rows=20)


@parametrize_tree_rankers
@pytest.mark.parametrize("values", [(20240311.0, 20240312.0), (0.0, np.nan)])
def test_splits_on_float64_and_missing_values(name, values):
    labels = np.random.default_rng(0).permutation(200) % 2
    assert compute_training_ndcg(name, np.array(values)[labels, None], labels) == pytest.approx(1)


@parametrize_tree_rankers
def test_query_weights_decide_between_conflicting_queries(name):
    x, qids = np.arange(200)[:, None] % 2, np.arange(200) // 10
    dataset = Queries.from_arrays(x, x[:, 0] == qids % 2, qids).to_dataset()
    for preferred in (0, 1):
        weighted = replace(dataset, weights=np.where(np.arange(20) % 2 == preferred, 10.0, 1.0))
        model = hw3.train(weighted, algorithm=name, epochs=1)
        assert model.predict(x[:2]).argmax() == preferred


def test_lambdamart_accepts_continuous_labels():
    x = np.random.default_rng(0).random((200, 1))
    queries = Queries.from_arrays(x, x[:, 0] * 3, np.arange(200) // 10)
    assert hw3.train(queries, queries, "lambdamart", epochs=3).settings["vali_ndcg"] > 0.98


def test_sparse_rows_are_not_densified(monkeypatch):
    sparse, rng = pytest.importorskip("scipy.sparse"), np.random.default_rng(0)
    labels = rng.permutation(400) % 2
    columns = np.column_stack([np.where(labels, 777_777, 5), rng.integers(10, 1010, (400, 3))])
    x = sparse.csr_matrix((np.ones(1600), columns.ravel(), np.arange(401) * 4), (400, 2**20))
    monkeypatch.setattr("experiments.data.features.MAX_DENSE_CELLS", 2**14)
    assert compute_training_ndcg("lambdamart", x, labels) == pytest.approx(1)


def test_categorical_feature_is_split_by_membership():
    pandas, codes = pytest.importorskip("pandas"), np.random.default_rng(0).integers(0, 12, 600)
    frame = pandas.DataFrame({"site": [f"s{code}" for code in codes]})
    queries = Queries.from_arrays(frame, codes % 2, np.arange(600) // 10)
    model = hw3.train(queries, queries, "lambdamart", epochs=3)
    first_tree = load_booster(model.params["trees"]).dump_model()["tree_info"][0]
    assert first_tree["tree_structure"]["decision_type"] == "=="
    assert model.settings["vali_ndcg"] == pytest.approx(1)


def sum_targets_by_enumeration(h, grades, qids):
    sums, counts = np.zeros((2, len(h)))
    for i, j in product(range(len(h)), repeat=2):
        if qids[i] == qids[j] and grades[i] > grades[j] and h[i] < h[j] + 1:
            sums[[i, j]] += h[j] + 1, h[i] - 1
            counts[[i, j]] += 1
    return sums, counts


@pytest.mark.parametrize("std", [0, 0.3, 2])
def test_gbrank_targets_match_enumerated_pairs(std):
    rng = np.random.default_rng(0)
    arrays = rng.normal(0, std, 60), rng.integers(0, 4, 60), np.sort(rng.integers(0, 5, 60))
    assert_allclose(
        gbrank.sum_pair_targets(*arrays), sum_targets_by_enumeration(*arrays), atol=1e-9
    )


def test_gbrank_matches_published_recurrence(monkeypatch):
    monkeypatch.setattr(gbrank, "SUBSAMPLING", {})
    rng = np.random.default_rng(0)
    feature, qids = rng.integers(0, 2, 60), np.arange(60) // 10  # Each tree has one split.
    grades, h = feature + rng.integers(0, 2, 60), np.zeros(60)
    for k in range(1, 6):
        sums, counts = sum_targets_by_enumeration(h, grades, qids)
        leaf_values = np.bincount(feature, sums) / np.bincount(feature, counts)
        h = (k * h + 0.7 * leaf_values[feature]) / (k + 1)
    queries = Queries.from_arrays(feature[:, None] + 1.0, grades, qids)
    model = hw3.train(queries, algorithm="gbrank", epochs=1, learning_rate=0.7)
    assert_allclose(model.predict(queries) * 0.7 / 6, h, rtol=1e-4)


@pytest.mark.parametrize("labels", [(0, 1, 4), (0, 0.5, 4), (0, 1, 40)])
def test_every_lambdamart_candidate_uses_gains_of_actual_labels(labels):
    """Rows with x = 0 have the higher mean gain, but would not with the labels 0, 1 and 2."""
    x, qids = np.arange(800)[:, None] % 2, np.arange(800) // 8
    row_labels = np.tile(np.array(labels)[[2, 1, 0, 1, 0, 1, 0, 1]], 100)
    dataset = Queries.from_arrays(x, row_labels, qids).to_dataset()
    part = Part.of(dataset, Scaling.fit("raw", dataset))
    data = BoostingData(part, part, np.random.RandomState(0), leaf_rows=20)
    candidates = list(hw3.RANKERS["lambdamart"].iter_candidates(data))
    assert len(candidates) == (8 if labels == (0, 1, 4) else 4)
    for forest in candidates:
        for _ in range(20):
            forest.add_tree()
        assert forest.booster.predict(x[:2], num_threads=1).argmax() == 0
