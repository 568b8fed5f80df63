"""The exports for search engines, scored by XGBoost and by the rules of each engine's parser."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hw3
from experiments.errors import InputError
from experiments.serving.export import export
from experiments.serving.forests import collect_thresholds

pytest.importorskip("lightgbm")
pandas = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

BRANDS, SIZES = [f"brand {index:02}" for index in range(12)], ["7", "8", "10"]


def create_frame(row_count, seed):
    """Each column but `constant` affects the grade, and is a hard case for some engine."""
    rng = np.random.default_rng(seed)
    frame = pandas.DataFrame(
        {
            "query": np.arange(row_count) // 20,
            "constant": "a",
            "bm25(title)": rng.integers(0, 8, row_count) * 0.1,
            "price-net": rng.integers(-3, 3, row_count) * 1.0,
            "2019": rng.integers(1, 6, row_count) * 1e-9,
            "stock[0]": np.where(rng.random(row_count) < 0.4, np.nan, rng.random(row_count)),
            "brand": rng.choice([*BRANDS, None], row_count),
            "size": pandas.Categorical(rng.choice(SIZES, row_count)),
        }
    )
    signals = [
        frame["bm25(title)"] > 0.3,
        frame["price-net"] < 0,
        frame["2019"] > 2e-9,
        frame["stock[0]"].isna(),
        frame["brand"].isin(BRANDS[::2]),
        frame["size"] == "8",
    ]
    return frame.assign(grade=np.sum(signals, axis=0) + rng.integers(0, 2, row_count))


def train_trees(frame, algorithm="lambdamart", epochs=8):
    return hw3.train(frame, None, algorithm, qid="query", label="grade", epochs=epochs, leaves=24)


@pytest.fixture(scope="module", params=["lambdamart", "gbrank"])
def model(request):
    return train_trees(create_frame(1000, 0), request.param)


@pytest.fixture(scope="module")
def rows(model):
    """Features with missing values, unknown categories, and the float32 around each threshold."""
    frame = create_frame(600, 1).iloc[:, 1:-1].astype({"size": object})
    rng = np.random.default_rng(0)
    thresholds = collect_thresholds(model.params["trees"])
    assert sorted(thresholds) == [1, 2, 3, 4]
    for column, values in thresholds.items():
        centers = np.float32([value for value in values if 1e-30 < abs(value) < 1e30])
        neighbors = [np.nextafter(centers, np.float32(limit)) for limit in (-np.inf, np.inf)]
        extremes = [np.nan, 0, -1e-17, 1e-17, *np.finfo(np.float32).max * np.array([-1, 1])]
        frame.iloc[:400, column] = rng.choice(np.r_[centers, *neighbors, extremes * 3], 400)
    frame.loc[::7, ["brand", "size"]] = ["unknown", None]
    return frame


def export_json(model, directory, format):
    export(model, directory / "ranker.json", format=format)
    return json.loads((directory / "ranker.json").read_text("utf-8"))


def encode_rows(rows, metadata):
    coded = rows.assign(**{name: rows[name].map(c) for name, c in metadata["codes"].items()})
    return coded[metadata["columns"]].to_numpy(np.float32)


def assert_scores_match(actual, model, rows):
    assert_allclose(actual, model.predict(rows), rtol=0, atol=1e-4)


def test_xgboost_reproduces_scores(model, rows, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    export(model, tmp_path / "ranker.json", format="xgboost")
    booster = xgboost.Booster({"nthread": 1}, model_file=tmp_path / "ranker.json")
    assert booster.feature_names[1:5] == ["bm25(title)", "price-net", "2019", "stock_0_"]
    x = encode_rows(rows, json.loads(booster.attr("hw3_metadata")))
    x[::14, 5] = -1  # The code that pandas gives to an unknown category.
    matrix = xgboost.DMatrix(x, feature_names=booster.feature_names, nthread=1)
    assert_scores_match(booster.predict(matrix), model, rows)
    assert_scores_match(booster.predict(matrix, pred_contribs=True).sum(axis=1), model, rows)


def test_xgboost_json_follows_rules_of_plugins(model, rows, tmp_path):
    learner = export_json(model, tmp_path, "xgboost")["learner"]
    assert learner["feature_types"] == ["float"] * 7
    assert learner["objective"]["name"] == "rank:ndcg"

    def score_tree(tree, row, node=0):
        while tree["left_children"][node] != -1:
            value = row[tree["split_indices"][node]]
            is_less = value < np.float32(tree["split_conditions"][node])
            is_left = tree["default_left"][node] == 1 if math.isnan(value) else is_less
            node = tree["left_children" if is_left else "right_children"][node]
        return tree["base_weights"][node]

    x = encode_rows(rows, json.loads(learner["attributes"]["hw3_metadata"]))
    trees = learner["gradient_booster"]["model"]["trees"]
    assert_scores_match([sum(score_tree(tree, row) for tree in trees) for row in x], model, rows)


def test_solr_json_follows_rules_of_solr(model, rows, tmp_path):
    document = export_json(model, tmp_path, "solr")
    assert (document["name"], document["params"]["isNullSameAsZero"]) == ("ranker", False)
    x, columns = encode_rows(rows, document["hw3_metadata"]), {}
    for feature, values in zip(document["features"], x.T, strict=True):
        with np.errstate(over="ignore"):
            std = feature["norm"]["params"]["std"] if "norm" in feature else "1"
            columns[feature["name"]] = values / np.float32(std)
    assert list(columns) == list(rows)
    assert "norm" not in document["features"][5]

    def score_node(node):
        assert not any(isinstance(value, int | float) for value in node.values())
        if "feature" not in node:
            return float(node["value"])
        values = columns[node["feature"]]
        is_less = values <= np.float32(node["threshold"]) + np.float32(1e-6)
        is_left = np.where(np.isnan(values), node["missing"] == "left", is_less)
        return np.where(is_left, score_node(node["left"]), score_node(node["right"]))

    trees = document["params"]["trees"]
    assert_scores_match(sum(float(t["weight"]) * score_node(t["root"]) for t in trees), model, rows)


def test_lightgbm_json_follows_rules_of_vespa(model, rows, tmp_path):
    document = export_json(model, tmp_path, "lightgbm-json")
    names, infos = document["feature_names"], document["feature_infos"]
    assert names[1:5] == ["bm25(title)", "price_net", "feature_2019", "stock_0_"]
    assert document["objective"] in ("lambdarank", "regression")
    columns = [index for index, name in enumerate(names) if infos.get(name, {}).get("values")]
    categories = dict(zip(columns, document["pandas_categorical"], strict=True))
    assert all(isinstance(value, str) for values in categories.values() for value in values)
    features = [rows[name].to_numpy() for name in rows]

    def score_node(node):
        if "left_child" not in node:
            return node["leaf_value"]
        values = features[column := node["split_feature"]]
        if node["decision_type"] == "==":
            members = {categories[column][int(code)] for code in node["threshold"].split("||")}
            is_left = [value in members for value in values]
            assert not node["default_left"]
        else:
            threshold = node["threshold"]
            is_left = ~(values >= threshold) if node["default_left"] else values < threshold
        return np.where(is_left, score_node(node["left_child"]), score_node(node["right_child"]))

    scores = sum(score_node(tree["tree_structure"]) for tree in document["tree_info"])
    assert_scores_match(scores, model, rows)


@pytest.mark.parametrize("format", ["xgboost", "solr"])
@pytest.mark.parametrize("first_day", [20240311, 0])
def test_float32_format_rejects_column_that_needs_float64(format, first_day, products, tmp_path):
    frame = products.assign(day=products["day"].mask(products.index < 60, first_day))
    with pytest.raises(InputError, match="'day' at differences that float32 cannot represent"):
        export(train_trees(frame, epochs=2), tmp_path / "ranker.json", format=format)
    assert not list(tmp_path.iterdir())


def test_large_counts_export_with_warning(products, run_cli, tmp_path):
    frame = products.drop(columns="day").assign(bm25=(products["bm25"] * 1e7).round())
    train_trees(frame, epochs=2).save(path := tmp_path / "model.npz")
    result = run_cli("export", path, tmp_path / "ranker.json", "--format", "xgboost", "--json")
    assert "rounds 'bm25' to float32" in result.err
    assert json.loads(result.out)["dtype"] == "float32"


def test_forest_above_node_limit_is_rejected(model, tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.serving.float32_trees.MAX_NODES", 100)
    with pytest.raises(InputError, match="exceed 100 nodes"):
        export(model, tmp_path / "ranker.json", format="solr")


def test_lightgbm_json_rejects_category_with_quotation_mark(products, tmp_path):
    model = train_trees(products.assign(colour=products["colour"] + '"'), epochs=2)
    with pytest.raises(InputError, match="Vespa cannot import the category"):
        export(model, tmp_path / "ranker.json")
