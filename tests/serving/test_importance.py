"""Permutation importance, and the command `importance`."""

import json

import numpy as np
import pytest
from pytest import approx

import hw3
from experiments.analysis import importance
from experiments.analysis.importance import compute_importances
from experiments.data.scaling import Scaling
from experiments.training import Model, Part
from query import Queries


def create_linear_model(*weights):
    params = {"W1": np.float32(weights)[:, None], "b1": np.zeros(1, np.float32)}
    return Model("linear", hw3.RANKERS["ranknet"].scorer, params, Scaling(len(weights)), {})


def compute_drops(model, queries, **options):
    features = compute_importances(model, queries, **options).features
    return {feature.name: feature.drop for feature in features}


def test_shuffling_only_signal_drops_ndcg_to_that_of_random_order():
    model, labels = create_linear_model(0, 1, 1), np.tile([1, 0, 0], 100)
    x = np.column_stack([np.random.default_rng(0).random(300), labels, np.ones(300)])
    queries = Queries.from_arrays(x, labels, np.arange(300) // 3)
    result = compute_importances(model, queries, repeats=20)
    signal, *others = result.features
    ndcg_by_rank = 1 / np.log2([2, 3, 4])
    assert result.ndcg == 1 and signal.name == "2"
    assert signal.drop == approx(1 - ndcg_by_rank.mean(), abs=0.015)
    assert signal.std == approx(ndcg_by_rank.std() / 100**0.5, rel=0.4)
    assert signal.error == approx(ndcg_by_rank.std() / 2000**0.5, rel=0.2)
    assert others == [("1", 0, 0, 0), ("3", 0, 0, 0)]
    assert compute_importances(model, queries, repeats=20) == result
    assert compute_importances(model, queries, repeats=20, seed=1) != result


def test_only_most_often_nonzero_features_are_measured(monkeypatch, capsys):
    monkeypatch.setattr(importance, "MAX_FEATURES", 2)
    x = np.random.default_rng(0).random((300, 3)) < [0.9, 0.1, 0.5]
    queries = Queries.from_arrays(x, x[:, 2], np.arange(300) // 3)
    assert list(compute_drops(create_linear_model(0, 0, 1), queries)) == ["3", "1"]
    assert "of 3 features" in capsys.readouterr().err


def test_query_level_feature_is_shuffled_between_queries():
    pytest.importorskip("lightgbm")
    rng, qids = np.random.default_rng(0), np.arange(600) // 10
    x = np.column_stack([rng.random(600), qids % 2, rng.random(600)])
    queries = Queries.from_arrays(x, (x[:, 0] > 0.5) == x[:, 1], qids)
    drops = compute_drops(hw3.train(queries, algorithm="lambdamart", epochs=30), queries)
    assert drops["2"] > 0.1 and abs(drops["3"]) < 0.01


def test_sparse_features_are_named_by_raw_number():
    pytest.importorskip("lightgbm")
    sparse, x = pytest.importorskip("scipy.sparse"), np.zeros((200, 20_000), np.float32)
    x[:, [7, 900]] = np.random.default_rng(0).integers(0, 3, (200, 2))
    queries = Queries.from_arrays(sparse.csr_matrix(x), x[:, 900], np.arange(200) // 20)
    model = hw3.train(queries, algorithm="lambdamart", epochs=3)
    assert model.scaling.sparse
    random_ndcg = hw3.evaluate(queries, np.zeros(200))["ndcg"]
    expected = {"901": approx(1 - random_ndcg, abs=0.03), "8": 0}
    assert compute_drops(model, queries, repeats=30) == expected


@pytest.mark.parametrize("algorithm", ["lambdarank", "lambdamart"])
def test_command_reports_table_columns_and_writes_plot(algorithm, run_cli, products, tmp_path):
    for module_name in ("matplotlib", "lightgbm"):
        pytest.importorskip(module_name)
    model_path, data_path, plot_path = (tmp_path / name for name in ("m.npz", "d.csv", "p.png"))
    model = hw3.train(products, algorithm=algorithm, qid="query", label="grade", epochs=10)
    model.save(model_path)
    products.iloc[:, ::-1].to_csv(data_path, index=False)
    command = ("importance", model_path, data_path)

    result = json.loads(run_cli(*command, "--json", "--plot", plot_path).out)
    expected = hw3.evaluate(products, model.predict(products), qid="query", label="grade")["ndcg"]
    assert result["ndcg"] == approx(expected)
    first, *middle, last = result["features"]
    assert (first["name"], last["name"]) == ("bm25", "price, net") and abs(last["drop"]) < 0.01
    assert {feature["name"] for feature in middle if feature["drop"] > 0.02} == {"day", "colour"}
    assert plot_path.read_bytes().startswith(b"\x89PNG")
    assert "price, net" in run_cli(*command, "--repeats", 1).out

    plot_path.write_text("edited")
    assert "--force" in run_cli(*command, "--plot", plot_path, status=2).err
    assert plot_path.read_text() == "edited"


@pytest.mark.parametrize("leaves", [6, 64])
def test_leaf_masks_give_same_importances_as_lightgbm(leaves, products, monkeypatch):
    pytest.importorskip("lightgbm")
    frame = products.assign(grade=np.random.default_rng(0).integers(0, 4, len(products)))
    options = {"qid": "query", "label": "grade", "epochs": 3, "leaves": leaves, "leaf_rows": 1}
    model = hw3.train(frame, algorithm="lambdamart", **options)
    served = frame.assign(colour=frame["colour"].mask(frame.index % 7 == 0))
    dataset = model.read(served.assign(bm25=frame["bm25"].mask(frame.index % 5 == 0)), True)
    assert importance.create_leaf_masks(model, Part.of(dataset, model.scaling))
    actual = compute_importances(model, dataset)
    monkeypatch.setattr(importance, "create_leaf_masks", lambda model, part: None)
    assert actual == compute_importances(model, dataset)
    assert all(feature.drop for feature in actual.features)
