"""Exported models give the original's scores in ONNX Runtime and in LightGBM."""

import json
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hw3
from experiments.data.fitting import ScalingParameters
from experiments.data.scaling import Scaling
from experiments.errors import InputError
from experiments.serving.export import export
from experiments.serving.lightgbm_text import widen_thresholds
from experiments.training import Model
from query import Queries, Query, load_queries

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_1_MODELS = sorted(FIXTURES.glob("format1/*.npz"))
RANKNET = hw3.RANKERS["ranknet"]
# The other scorers are covered by the saved models.
UNTRAINED_RANKERS = ("ranknet", "ordinal+attention", "ordinal+transformer", "irgan-list")


@pytest.fixture
def lightgbm():
    return pytest.importorskip("lightgbm")


@pytest.fixture
def open_onnx(lightgbm):
    """Return a function that maps a path to the file's metadata and its scoring function."""
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("jax2onnx")
    checker = pytest.importorskip("onnx.checker")

    def open_model(path):
        checker.check_model(path)
        session = runtime.InferenceSession(path)
        entries = session.get_modelmeta().custom_metadata_map
        metadata = {key: json.loads(value) for key, value in entries.items()}
        dtype = metadata["dtype"]
        return metadata, lambda x: session.run(["scores"], {"features": np.asarray(x, dtype)})[0]

    return open_model


@pytest.fixture
def assert_onnx_matches(open_onnx, tmp_path):
    def assert_matches(model, queries):
        export(model, tmp_path / "model.onnx")
        _, score_query = open_onnx(tmp_path / "model.onnx")
        actual = np.concatenate([score_query(query.features) for query in queries])
        assert np.ptp(actual) > 0.01
        assert_allclose(actual, model.predict(queries), rtol=0, atol=1e-4)

    return assert_matches


def create_random_model(ranker, scaling):
    """Random weights test the conversion as well as trained ones, without compiling a step."""
    rng = np.random.RandomState(0)
    params = ranker.scorer.init(rng, [scaling.output_count, *ranker.hidden])
    params = {name: np.float32(w + rng.normal(0, 0.05, np.shape(w))) for name, w in params.items()}
    return Model(ranker.name, ranker.scorer, params, scaling, {})


def replace_network(model, network):
    return replace(model, scorer=replace(model.scorer, apply=network))


@pytest.fixture(scope="module")
def irregular_rows(products):
    """Rows with an unknown category, missing values, outliers, and a query of one document."""
    rows = products.head(60).copy()
    rows.loc[:5, "colour"] = ["pink", None] * 3
    rows.loc[3:8, "bm25"] = [np.nan, 0, -5, 1e12, 1.7e308, -1.7e308]
    rows.loc[59, "query"] = "single"
    return rows


@pytest.mark.parametrize("name", [*UNTRAINED_RANKERS, "gbrank"])
def test_onnx_scores_raw_table_rows(name, products, irregular_rows, open_onnx, tmp_path, capsys):
    queries = Queries.from_arrays(products.iloc[:, 1:-1], products["grade"], products["query"])
    if name in UNTRAINED_RANKERS:
        model = create_random_model(hw3.RANKERS[name], Scaling.fit("auto", queries))
    else:
        model = hw3.train(queries, algorithm=name, epochs=2)
    assert export(model, tmp_path / "model.onnx").dtype == "float64"  # The day needs it.
    assert "pads" not in capsys.readouterr().err
    metadata, score_query = open_onnx(tmp_path / "model.onnx")
    assert metadata["columns"] == ["bm25", "price, net", "day", "colour"]
    coded = irregular_rows.assign(colour=irregular_rows["colour"].map(metadata["codes"]["colour"]))
    groups = coded.groupby("query", sort=False)
    actual = np.concatenate([score_query(rows[metadata["columns"]]) for _, rows in groups])
    assert_allclose(actual, model.predict(irregular_rows, qid="query"), rtol=0, atol=1e-4)


@pytest.mark.parametrize("method", ["none", "query", "standard", "bounded", "log-query"])
def test_onnx_contains_scaling(method, make_queries, assert_onnx_matches):
    def rescale_features(query):
        x = query.features * (1 if method == "none" else [1, -50, 1e6, 1e-20, 0])
        x[0, 1] = 0 if method == "log-query" else np.nan
        return Query(query.qid, np.float32(x), query.labels)

    queries = [rescale_features(query) for query in make_queries(6)]
    if method in ("bounded", "log-query"):  # These have no fitted parameters.
        scaling = Scaling.from_parameters(5, ScalingParameters(method))
    else:
        scaling = Scaling.fit(method, queries[:3])
    assert_onnx_matches(create_random_model(RANKNET, scaling), queries)


def test_onnx_distinguishes_timestamps_one_second_apart(assert_onnx_matches):
    timestamps = 1_700_000_000.0 + np.random.default_rng(0).integers(0, 4, (200, 1))
    queries = Queries.from_arrays(timestamps, timestamps[:, 0] % 2, np.arange(200) // 20)
    assert_onnx_matches(hw3.train(queries, algorithm="lambdamart", epochs=3), queries)
    assert_onnx_matches(create_random_model(RANKNET, Scaling.fit("auto", queries)), queries)


@pytest.mark.parametrize(
    ("model_path", "data_path"),
    [
        *((f"format1/{path.name}", "format1/data.txt") for path in FORMAT_1_MODELS),
        ("format2/models/blend.npz", "format2/inputs/raw.test.txt"),
        ("format2/models/raw-recommended.npz", "format2/inputs/raw.test.txt"),
    ],
)
def test_saved_model_exports_to_onnx(model_path, data_path, assert_onnx_matches):
    assert_onnx_matches(hw3.load_model(FIXTURES / model_path), load_queries(FIXTURES / data_path))


def test_blend_with_every_member_exports_to_onnx(make_queries, assert_onnx_matches):
    model = hw3.train(make_queries(), algorithm="blend", epochs=1, holdout=0)
    assert model.params["coefficients"].all() and model.params["shares"].all()
    assert_onnx_matches(model, make_queries(3, seed=1))


def test_network_with_static_shapes_is_padded(
    make_queries, assert_onnx_matches, open_onnx, tmp_path, capsys
):
    def apply_network(params, x, mask, key=None):
        return hw3.network(params, x, mask) * jnp.asarray(np.linspace(1, 1, len(x)), jnp.float32)

    model = replace_network(create_random_model(RANKNET, Scaling(5)), apply_network)
    assert_onnx_matches(model, make_queries(3))
    assert "1,000 rows" in capsys.readouterr().err
    _, score_query = open_onnx(tmp_path / "model.onnx")
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        score_query(np.zeros((1001, 5)))


@pytest.mark.usefixtures("open_onnx")
def test_nothing_is_written_if_conversion_or_verification_fails(tmp_path, monkeypatch):
    def apply_network(params, x, mask, key=None):
        shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
        roots = jax.pure_callback(np.sqrt, shape, abs(x), vmap_method="broadcast_all")
        return hw3.network(params, roots, mask)

    model, path = create_random_model(RANKNET, Scaling(5)), tmp_path / "model.onnx"
    with pytest.raises(InputError, match="does not convert"):
        export(replace_network(model, apply_network), path)
    monkeypatch.setattr("experiments.serving.onnx_model._scale_features", lambda scaling, x: -x)
    with pytest.raises(InputError, match="scores differ from the original's"):
        export(model, path)
    assert not list(tmp_path.iterdir())


def test_lightgbm_text_takes_raw_features(lightgbm, run_cli, products, irregular_rows, tmp_path):
    model = hw3.train(products, algorithm="lambdamart", qid="query", label="grade", epochs=8)
    model.save(tmp_path / "model.npz")
    output = run_cli("export", tmp_path / "model.npz", tmp_path / "model.txt", "--json").out
    assert json.loads(output)["features"] == 4
    booster = lightgbm.Booster(model_file=tmp_path / "model.txt")
    assert booster.feature_name() == ["bm25", "price__net", "day", "colour"]
    assert booster.feature_importance()[[0, 2, 3]].all()
    rows = irregular_rows.iloc[:, 1:-1].replace("pink", None).astype({"colour": "category"})
    assert_allclose(booster.predict(rows), model.predict(irregular_rows), rtol=0, atol=1e-4)


def test_sparse_model_takes_raw_column_indices(lightgbm, assert_onnx_matches, tmp_path):
    sparse, x = pytest.importorskip("scipy.sparse"), np.zeros((200, 20_000), np.float32)
    x[:, [7, 900, 19_999]] = np.random.default_rng(0).integers(0, 3, (200, 3))
    queries = Queries.from_arrays(sparse.csr_matrix(x), x[:, 900], np.arange(200) // 20)
    trees = hw3.train(queries, algorithm="lambdamart", epochs=3)
    assert trees.scaling.sparse
    export(trees, tmp_path / "model.txt")
    booster = lightgbm.Booster(model_file=tmp_path / "model.txt")
    assert booster.feature_name()[booster.feature_importance("gain").argmax()] == "feature_901"
    assert_allclose(booster.predict(x), trees.predict(queries), rtol=0, atol=1e-4)
    assert_onnx_matches(trees, queries)
    assert_onnx_matches(create_random_model(RANKNET, Scaling.fit("auto", queries)), queries)


@pytest.mark.usefixtures("lightgbm")
def test_only_unmodified_export_is_replaced_without_force(run_cli, make_queries, tmp_path):
    model_path, output_path = tmp_path / "model.npz", tmp_path / "model.txt"
    hw3.train(make_queries(), algorithm="lambdamart", epochs=1).save(model_path)
    run_cli("export", model_path, output_path)
    run_cli("export", model_path, output_path)
    output_path.write_text(edited := output_path.read_text() + "\n")
    assert "--force" in run_cli("export", model_path, output_path, status=2).err
    assert output_path.read_text() == edited
    run_cli("export", model_path, output_path, "--force")
    assert output_path.read_text() != edited
    assert "also an input" in run_cli("export", model_path, model_path, "--force", status=2).err


def test_network_is_rejected_as_lightgbm_text(run_cli, tmp_path):
    model_path = FIXTURES / "format1/lambdarank.npz"
    assert ".onnx" in run_cli("export", model_path, tmp_path / "model.txt", status=2).err


@pytest.fixture(scope="module")
def forest(products):
    pytest.importorskip("lightgbm")
    frame = products.rename(columns={"bm25": "a b", "price, net": "a_b", "day": "a_b_1"})
    return hw3.train(frame, algorithm="lambdamart", qid="query", label="grade", epochs=1)


def test_feature_names_are_distinct(lightgbm, forest, tmp_path):
    export(forest, tmp_path / "model.txt")
    names = lightgbm.Booster(model_file=tmp_path / "model.txt").feature_name()
    assert names == ["a_b_2", "a_b", "a_b_1", "colour"]


def test_suffix_or_option_selects_format(lightgbm, forest, run_cli, tmp_path):
    forest.save(model_path := tmp_path / "model.npz")
    run_cli("export", model_path, tmp_path / "model.json")
    run_cli("export", model_path, tmp_path / "model.lgb", "--format", "lightgbm")
    actual = json.loads((tmp_path / "model.json").read_text())
    assert actual.pop("hw3_metadata")["codes"] == {"colour": {"blue": 0, "green": 1, "red": 2}}
    assert actual.keys() == lightgbm.Booster(model_file=tmp_path / "model.lgb").dump_model().keys()
    for arguments, message in (
        (["model.pmml"], "must end in .onnx, .txt, .json; or pass --format"),
        (["model.onnx", "--format", "lightgbm"], "names the format onnx, not lightgbm"),
        (["model.bin", "--format", "pmml"], "format must be one of"),
    ):
        output_path, *options = arguments
        assert (
            message in run_cli("export", model_path, tmp_path / output_path, *options, status=2).err
        )


def test_lightgbm_text_scores_float64_values_at_thresholds(lightgbm, tmp_path):
    steps = np.random.default_rng(0).integers(0, 20, (600, 1))
    queries = Queries.from_arrays(steps * 0.2, steps[:, 0] % 3, np.arange(600) // 20)
    model = hw3.train(queries, algorithm="lambdamart", epochs=5)
    export(model, tmp_path / "model.txt")
    booster, served = lightgbm.Booster(model_file=tmp_path / "model.txt"), np.c_[:40] * 0.1
    expected = model.predict(served)
    assert len(set(expected)) > 10
    for dtype in (np.float64, np.float32):
        assert_allclose(booster.predict(served.astype(dtype)), expected, rtol=0, atol=1e-6)


def test_widened_threshold_is_last_float64_that_rounds_to_left_side():
    rng = np.random.default_rng(0)
    thresholds = rng.normal(size=1000) * 10.0 ** rng.integers(-36, 30, 1000)
    thresholds = np.r_[thresholds, np.float32(thresholds), 0]
    widened = widen_thresholds(thresholds)
    assert (np.float32(widened) <= thresholds).all()
    assert (np.float32(np.nextafter(widened, np.inf)) > thresholds).all()


def test_onnx_rejects_values_far_outside_unit_range(make_queries, open_onnx, tmp_path):
    model = create_random_model(RANKNET, Scaling.fit("auto", make_queries(3)))
    export(model, tmp_path / "model.onnx")
    _, score_query = open_onnx(tmp_path / "model.onnx")
    assert np.isfinite(score_query([[0, 9, np.nan, np.inf, 1]])).all()
    with pytest.raises(Exception, match=r"far outside \[0, 1\]"):
        score_query([[0, 0, 0, 0, 0], [0, 50, 0, 0, 0]])
