"""`explain`: contributions that sum to the score, by the data's own columns."""

import json
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hw3
from experiments.analysis.explanation import explain
from experiments.data.scaling import Scaling
from experiments.errors import InputError
from experiments.training import Model, Scorer
from query import Queries, load_queries

FIXTURES = Path(__file__).parents[1] / "fixtures/format2"


def create_model(apply, scaling, params=None):
    return Model("custom", Scorer("custom", hw3.init_network, apply), params or {}, scaling, {})


def assert_sums_to(explanation, expected):
    assert np.ptp(expected) > 0.01
    actual = explanation.base + explanation.contributions.sum(axis=1)
    assert_allclose(actual, expected, rtol=0, atol=1e-4)


@pytest.fixture(scope="module")
def table(products):
    """Two queries, with interleaved rows and document ids."""
    rows = products.head(40).sample(frac=1, random_state=0)
    return rows.assign(docid=[f"d{index}" for index in rows.index]).drop(columns="grade")


@pytest.fixture(scope="module")
def forest(products):
    pytest.importorskip("lightgbm")
    return hw3.train(products, None, "lambdamart", qid="query", label="grade", epochs=10)


def test_contributions_of_list_aware_scorer_are_shapley_values(monkeypatch):
    def apply(params, x, mask, key=None):
        mean = jnp.where(mask, x[:, 3], 0).sum() / mask.sum()
        return 1 + 2 * x[:, 0] + x[:, 1] * x[:, 2] + x[:, 3] - mean

    monkeypatch.setattr("experiments.analysis.contributions.MAX_BATCH_CELLS", 24 * 20)
    x, qids = np.random.default_rng(0).random((8, 5)), np.arange(8) % 2
    explanation = explain(create_model(apply, Scaling(5)), x, qids)
    half_product = x[:, 1] * x[:, 2] / 2
    centered = x[:, 3] - np.tile([x[::2, 3].mean(), x[1::2, 3].mean()], 4)
    expected = np.c_[2 * x[:, 0], half_product, half_product, centered, np.zeros(8)]
    assert explanation.features == ["1", "2", "3", "4", "5"]
    assert_allclose(explanation.contributions, expected, atol=1e-5)
    assert_allclose(explanation.base, 1)
    with pytest.raises(InputError, match="needs their qids"):
        explain(create_model(apply, Scaling(5)), x)


def test_category_is_one_feature_and_missing_value_contributes_nothing(products, table):
    columns = ["colour", "bm25", "price, net"]  # Scaling moves the one-hot columns to the end.
    queries = Queries.from_arrays(products[columns], products["grade"], products["query"])
    weights = {"w": np.float32([0, 1, 10, 20, 30])}
    model = create_model(lambda p, x, mask: x @ p["w"], Scaling.fit("auto", queries), weights)
    explanation = explain(model, table, "query")
    assert explanation.features == columns
    colour, bm25, price = explanation.contributions.T
    assert_allclose(colour, table["colour"].map({"blue": 10, "green": 20, "red": 30}), atol=1e-4)
    assert not bm25.any()
    assert_array_equal(price == 0, table["price, net"].isna())


@pytest.mark.parametrize(
    ("name", "data"), [("raw-lambdamart", "raw.test.txt"), ("sparse-lambdamart", "sparse.test.txt")]
)
def test_contributions_of_saved_forest_sum_to_scores(name, data):
    pytest.importorskip("lightgbm")
    model, path = hw3.load_model(FIXTURES / f"models/{name}.npz"), FIXTURES / "inputs" / data
    explanation = explain(model, path)
    assert_sums_to(explanation, model.predict(path))
    assert explanation.features == [str(column + 1) for column in model.scaling.input_columns]


def test_contributions_of_blend_are_weighted_sum_of_its_parts():
    pytest.importorskip("lightgbm")
    model = hw3.load_model(FIXTURES / "models/blend.npz")
    queries = list(load_queries(FIXTURES / "inputs/raw.test.txt"))[:1]
    explanation = explain(model, queries, permutations=1)
    assert_sums_to(explanation, model.predict(queries))
    parts = [
        explain(replace(model, params=model.params | {"shares": row}), queries, permutations=1)
        for row in np.eye(3, dtype=np.float32)
    ]
    expected = np.tensordot(model.params["shares"], [part.contributions for part in parts], 1)
    assert_allclose(explanation.contributions, expected, atol=1e-4)


def test_command_prints_contributions_in_file_order(forest, table, run_cli, tmp_path):
    forest.save(model_path := tmp_path / "model.npz")
    table.to_csv(data_path := tmp_path / "rows.csv", index=False)
    output = json.loads(run_cli("explain", model_path, data_path).out)
    assert output["features"] == ["bm25", "price, net", "day", "colour"]
    assert output["documents"] == list(table["docid"])
    contributions = np.array(output["contributions"])
    assert_allclose(output["base"] + contributions.sum(axis=1), forest.predict(table), atol=1e-5)
    assert_array_equal(contributions[:, 3] > 0, table["colour"] == "red")
    selected = json.loads(run_cli("explain", model_path, data_path, "--query", "q1", "--json").out)
    assert selected["documents"] == list(table["docid"][table["query"] == "q1"])
    assert_array_equal(selected["contributions"], contributions[table["query"] == "q1"])


def test_command_compares_two_documents(forest, table, run_cli, tmp_path):
    pytest.importorskip("matplotlib")
    forest.save(model_path := tmp_path / "model.npz")
    rows = table.sort_index().assign(bm25=20.0, day=20240311, colour="blue")
    rows.loc[3, "colour"] = "red"
    rows.to_csv(data_path := tmp_path / "rows.csv", index=False)
    command = "explain", model_path, data_path
    header, largest, *_ = run_cli(
        *command, "--query", "q0", "--documents", "d5,d3"
    ).out.splitlines()
    assert header.split()[1:3] == ["d3", "d5"]
    assert largest.split()[:3] == ["colour", "red", "blue"]
    output = run_cli(*command, "--query", "q0", "--plot", tmp_path / "why.png", "--json").out
    comparison = json.loads(output)["comparison"]
    assert comparison["first"] == "d3"
    total = sum(feature["difference"] for feature in comparison["features"])
    assert total == pytest.approx(np.subtract(*comparison["scores"]), abs=1e-5)
    assert (tmp_path / "why.png").read_bytes().startswith(b"\x89PNG")
    for options, message in (
        (["--documents", "d5,d3"], "select one of 'q0', 'q1' with --query"),
        (["--query", "q7"], "there is no query 'q7'"),
        (["--query", "q1", "--documents", "d5,d23"], "0 documents with the id 'd5'"),
        (["--query", "q0", "--documents", "d5,d5"], "two different documents"),
        (["--plot", tmp_path / "why.pdf"], "must end in .png"),
    ):
        assert message in run_cli(*command, *options, status=2).err
