"""The learners that train on a log, and `clicks learn`."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hw3
from experiments.clicks import own_log, studies, unbiased
from experiments.clicks.settings import SimulationSettings
from experiments.clicks.simulation import simulate_logs
from experiments.console.options import configured
from experiments.data.scaling import Scaling
from experiments.training import Part, step
from experiments.training.batch import pad_to_bucket
from query import load_queries


@pytest.mark.parametrize("name", ["naive", "ips", "dla"])
def test_training_depends_on_labels_only_through_log(name, make_queries):
    def create_parts(scramble_labels):
        queries = make_queries().values()
        for query in queries if scramble_labels else ():
            query.set_labels(2 - query.labels[::-1])
        return [Part.of(subset, Scaling(5)) for subset in (queries[:20], queries[20:])]

    logs = [list(log) for log in simulate_logs(create_parts(False), SimulationSettings(), 0)]
    learner = configured(unbiased.learners()[name], {"epochs": 3})
    original, scrambled = (
        learner.fit(
            *map(unbiased.aggregate_log, create_parts(scramble), logs, [10, 10], strict=True)
        )
        for scramble in (False, True)
    )
    assert original.curve == scrambled.curve
    for key, weights in original.model.params.items():
        assert_array_equal(weights, scrambled.model.params[key])


@pytest.mark.parametrize("name", ["naive", "ips", "dla", "labels"])
def test_batch_gradient_is_mean_of_query_gradients(name, make_queries):
    part = Part.of([*make_queries(3, sizes=(5, 20)), *make_queries(1, sizes=(40, 50))], Scaling(5))
    options = {"batch_queries": len(part)}
    if name == "labels":
        ranker = configured(unbiased.LABEL_RANKER, options)
    else:
        learner = configured(unbiased.learners()[name], options)
        part = unbiased.aggregate_log(part, simulate_logs([part], SimulationSettings(), 0)[0], 10)
        ranker = learner.create_ranker(part)
        if name != "dla":
            examination = learner.estimate_examination(part)
            part = unbiased.weight_clicks(part, examination, learner.max_weight)
    ranker = replace(ranker, update=lambda ranker, state, grads: (grads, state[1]))
    rng = np.random.RandomState(0)
    state = ranker.init_state(rng, 5)
    [chunk] = ranker.create_batch_source(part).iter_chunks(rng)
    assert chunk.stop == unbiased.MIN_EPOCH_STEPS
    actual, metrics = step.run_epoch(ranker.trainer, state, [replace(chunk, stop=1)])

    compute_gradients = jax.jit(lambda batch: ranker.gradients(ranker, state.params, batch))
    per_query = [compute_gradients(pad_to_bucket(part.get_batch(i), 128)) for i in range(len(part))]
    losses, expected = jax.tree.map(lambda *values: np.mean(values, axis=0), *per_query)
    assert_allclose(metrics[0], losses, rtol=1e-5)
    assert all(np.abs(expected[key]).max() > 1e-4 for key in expected.keys() - {"b2"})
    assert (unbiased.EXAMINATION_PARAM in expected) == (name == "dla")
    for key, values in expected.items():
        assert_allclose(actual.params[key], values, rtol=1e-3, atol=1e-6)


def test_batch_queries_option_changes_training(run_clicks, folds, tmp_path):
    flags = ["--data", folds, "--fold", 1, "--epochs", 1, "--algo", "ips", "--batch-queries", 4]
    result = run_clicks("learn", *flags, "--out", tmp_path, "--json").json
    assert result["settings"]["batch_queries"] == 4 and result["results"][0]["mean_ndcg"] > 0.8
    [sequential] = studies.learn(folds, algorithm="ips", fold=1, epochs=1).folds
    batched = hw3.load_model(tmp_path / "ips/fold1/model.npz")
    assert not np.allclose(batched.params["W1"], sequential.model.params["W1"], atol=1e-3)


def test_learn_saves_loadable_models_and_reproducible_config(run_clicks, run_cli, folds, tmp_path):
    user, config = json.dumps({"name": "position-based", "eta": 2}), tmp_path / "config.toml"
    flags = ["--data", folds, "--fold", 1, "--epochs", 2, "--user", user, "--out", tmp_path]
    report = run_clicks("learn", *flags, "--json").json
    assert [result["algo"] for result in report["results"]] == ["naive", "ips", "dla", "labels"]
    assert " clicks learn --data " in report["settings"]["command"]
    scores = run_cli("predict", tmp_path / "dla/fold1/model.npz", folds / "Fold1/test.txt").out
    assert scores == (tmp_path / "dla/fold1/test.scores.txt").read_text()
    assert run_clicks("learn", "--config", config, "--json").json["results"] == report["results"]
    changed = run_clicks("learn", "--config", config, "--user", "dbn", "--out", tmp_path, status=2)
    assert "differs in user" in changed.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--algo", "ips", "--shuffle", 0], "cannot separate position from relevance"),
        (["--algo", "ips", "--propensities", "1,0.5"], "expected 10 propensities"),
        (["--algo", "naive", "--max-weight", 3], "max_weight is not a setting"),
        (["--algo", "naive", "--user", '{"name": "threshold", "threshold": 9}'], "has no clicks"),
        (["--position", "rank"], "--model"),
    ],
)
def test_learn_rejects_invalid_options(run_clicks, folds, flags, message):
    assert message in run_clicks("learn", "--data", folds, "--fold", 1, *flags, status=2).err


def create_log_frame(rank_noise, query_count=40, page_count=60):
    """Return a log whose order follows `promoted`, and whose clicks depend only on `match`."""
    pandas, rng = pytest.importorskip("pandas"), np.random.default_rng(0)
    promoted, match = rng.random((2, query_count, 8))
    query = np.repeat(np.arange(query_count), page_count)[:, None]
    item = np.argsort(rng.normal(0, rank_noise, (len(query), 8)) - promoted[query[:, 0]])
    position = np.arange(1, 9)
    columns = {
        "query": query,
        "item": item,
        "position": position,
        "click": rng.random(item.shape) < (0.4 + 0.5 * match[query, item]) / position,
        "relevance": match[query, item],
        "promoted": promoted[query, item],
        "match": match[query, item],
    }
    return pandas.DataFrame({k: np.broadcast_to(v, item.shape).ravel() for k, v in columns.items()})


def test_ips_removes_position_bias_from_log_table(run_clicks, run_cli, tmp_path):
    frame, model = create_log_frame(0.2), tmp_path / "model.npz"
    frame = frame.assign(dwell_time=30 * frame["click"], propensity_score=1 / frame["position"])
    frame.to_csv(tmp_path / "log.csv", index=False)
    frame[["match", "promoted"]][:99].to_csv(tmp_path / "new.csv", index=False)
    report = run_clicks("learn", "--data", tmp_path / "log.csv", "--model", model, "--json").json
    assert report["algo"] == "ips"
    assert_allclose(report["examination"], 1 / np.arange(1, 9), atol=0.04)
    scores = np.array(run_cli("predict", model, tmp_path / "new.csv").out.split(), float)
    assert np.corrcoef(scores, frame["match"][:99])[0, 1] > 0.9
    naive_scores = own_log.train(frame, algorithm="naive").predict(frame[:99])
    assert np.corrcoef(naive_scores, frame["promoted"][:99])[0, 1] > 0.7


def test_fixed_order_needs_dla_or_propensities(capsys):
    frame = create_log_frame(0)
    assert own_log.train(frame, epochs=1).algo == "dla"
    assert "cannot separate position from relevance" in capsys.readouterr().err
    with pytest.raises(ValueError, match="--propensities"):
        own_log.train(frame, "ips")
    model = own_log.train(frame, propensities=1 / np.arange(1, 9))
    assert np.corrcoef(model.predict(frame[:99]), frame["match"][:99])[0, 1] > 0.9


def test_id_and_label_columns_are_not_features():
    frame = create_log_frame(0.2).rename(columns={"item": "product_id"})
    model = own_log.train(frame, epochs=1)
    assert (model.algo, model.scaling.schema.names) == ("ips", ("promoted", "match"))
    with pytest.raises(ValueError, match="'query_text' holds one text for each query"):
        own_log.train(frame.assign(query_text=frame["query"].map("text {}".format)))


def test_model_from_simulated_table_scores_letor_file(run_clicks, folds, tmp_path):
    pytest.importorskip("pyarrow")
    log, model = tmp_path / "log.csv", tmp_path / "model.npz"
    run_clicks("simulate", "--data", folds / "Fold1/train.txt", "--out", log)
    run_clicks("learn", "--data", log, "--model", model)
    test = load_queries(folds / "Fold1/test.txt")
    assert hw3.evaluate(test, hw3.predict(model, test))["ndcg"] > 0.8
