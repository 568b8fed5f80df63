"""Continued training from a saved model."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hw3
from experiments.errors import InputError
from experiments.rankers.trees.scorer import load_booster
from experiments.serving.export import export

pytest.importorskip("lightgbm")

COLUMNS = {"qid": "query", "label": "grade"}


@pytest.fixture(scope="module")
def old_rows(products):
    return products[:300]


@pytest.fixture(scope="module")
def new_rows(products):
    """Other queries, with another column order and range, an extra column, and no green."""
    rows = products[300:].iloc[:, ::-1]
    return rows.assign(colour=rows["colour"].replace("green", "pink"), bm25=rows["bm25"] + 1, new=1)


@pytest.fixture(scope="module")
def network(old_rows):
    return hw3.train(old_rows, epochs=10, hidden=8, **COLUMNS)


@pytest.fixture(scope="module")
def forest(old_rows):
    return hw3.train(old_rows, None, "lambdamart", epochs=2, **COLUMNS)


def test_network_keeps_weights_scaling_and_schema(network, new_rows, run_cli, tmp_path):
    network.save(tmp_path / "old.npz")
    new_rows.to_csv(tmp_path / "new.csv", index=False)
    command = "train", tmp_path / "new.csv", "--init-model", tmp_path / "old.npz", "--epochs", 1
    result = run_cli(*command, "--learning-rate", 1e-9, "--model", tmp_path / "new.npz")
    assert "'pink' in 'colour'" in result.err
    model = hw3.load_model(tmp_path / "new.npz")
    assert model.scaling.schema == network.scaling.schema
    assert_allclose(model.predict(new_rows), network.predict(new_rows), atol=1e-5)
    assert "also an input" in run_cli(*command, "--model", tmp_path / "old.npz", status=2).err


def test_network_improves_on_new_data(network, new_rows):
    model = hw3.train(new_rows, init_model=network, epochs=10)
    after_one_epoch = hw3.train(new_rows, init_model=network, epochs=1)
    queries = network.read(new_rows, read_labels=True)
    values = [hw3.evaluate(queries, m.predict(queries))["ndcg"] for m in (after_one_epoch, model)]
    assert values[0] < values[1]


@pytest.mark.parametrize("algorithm", ["lambdamart", "gbrank"])
def test_continued_forest_equals_one_longer_run(algorithm, old_rows, monkeypatch):
    monkeypatch.setattr(f"experiments.rankers.trees.{algorithm}.SUBSAMPLING", {})
    rows = old_rows.assign(grade=np.random.default_rng(0).integers(0, 3, len(old_rows)))
    first, expected = (hw3.train(rows, None, algorithm, epochs=n, **COLUMNS) for n in (1, 3))
    actual = hw3.train(rows, init_model=first, epochs=2)
    assert load_booster(actual.params["trees"]).num_trees() == 15
    assert_allclose(actual.predict(rows), expected.predict(rows), atol=1e-4)


def test_continued_forest_validates_and_exports_with_old_trees(forest, new_rows, tmp_path):
    train, vali = new_rows[:200].assign(colour="red"), new_rows[200:]
    model = hw3.train(train, vali, init_model=forest, epochs=2, leaves=4)
    queries = model.read(vali, read_labels=True)
    expected = hw3.evaluate(queries, model.predict(queries))["ndcg"]
    assert model.settings["vali_ndcg"] == pytest.approx(expected)
    export(model, tmp_path / "model.json")
    document = json.loads((tmp_path / "model.json").read_text())
    assert document["feature_infos"]["colour"]["values"]  # Only the old trees split on it.


def test_cross_validation_rejects_queries_that_initial_model_has_seen(
    forest, products, new_rows, run_cli, tmp_path
):
    forest.save(tmp_path / "old.npz")
    products.to_csv(tmp_path / "all.csv", index=False)
    new_rows.to_csv(tmp_path / "new.csv", index=False)
    options = "--init-model", tmp_path / "old.npz", "--epochs", 1, "--leaves", 4, "--fold", 1
    error = run_cli("--data", tmp_path / "all.csv", *options, status=2).err
    assert "trained on at least 3 of these test queries" in error
    command = "--data", tmp_path / "new.csv", *options, "--out", tmp_path / "out"
    assert "too high" not in run_cli(*command).err
    assert "old.npz" in (tmp_path / "out/config.toml").read_text()
    # A descendant remembers its ancestor's queries, and is another input to the saved experiment.
    descendant = hw3.train(new_rows[:40].assign(bm25=1.0), init_model=forest, epochs=1)
    with pytest.raises(InputError, match="trained on at least 3"):
        hw3.cross_validate(products, init_model=descendant, fold=1)
    descendant.save(tmp_path / "old.npz")
    assert "init_model" in run_cli(*command, status=2).err


def test_possible_leak_is_reported(forest, old_rows, capsys):
    options = {"fold": 1, "epochs": 1, "leaves": 4}
    hw3.cross_validate(old_rows.assign(bm25=old_rows["bm25"] + 1), init_model=forest, **options)
    assert "have the qid of a training query of the initial model" in capsys.readouterr().err
    hw3.cross_validate(old_rows, init_model=replace(forest, training_queries=None), **options)
    assert "does not record its training queries" in capsys.readouterr().err
    hw3.train(old_rows[:200], old_rows[200:], init_model=forest, epochs=1, leaves=4)
    assert "the validation value is too high" in capsys.readouterr().err


def test_incompatible_ranker_or_data_is_rejected(network, forest, new_rows):
    for model, algorithm, options, message in (
        (network, "lambdamart", {}, "continues only a lambdamart model, got lambdarank"),
        (forest, "gbrank", {}, "continues only a gbrank model"),
        (forest, "ranknet", {}, "trains the scorer 'network'"),
        (network, "ranknet+linear", {}, "expected W1 of shape"),
        (network, None, {"hidden": 9}, "hidden cannot change"),
        (network, None, {"scale": "query"}, "scale cannot change"),
        (network, "recommended", {}, "trains the scorer 'silu-mixture'"),
        (network, "blend", {}, "blend cannot continue"),
    ):
        with pytest.raises(InputError, match=message):
            hw3.train(new_rows, None, algorithm, init_model=model, epochs=1, **options)
    with pytest.raises(InputError, match="no column 'day'"):
        hw3.train(new_rows.drop(columns="day"), init_model=network, epochs=1)


def test_estimator_continues_from_model(forest, new_rows):
    pytest.importorskip("sklearn")
    from experiments.estimator import RankingEstimator

    estimator = RankingEstimator("lambdamart", init_model=forest, epochs=1)
    estimator.fit(new_rows.drop(columns="grade"), new_rows["grade"], qid=new_rows["query"])
    expected = hw3.train(new_rows, init_model=forest, epochs=1).predict(new_rows)
    assert_array_equal(estimator.predict(new_rows), expected)
