"""`LambdaRankHW`, used as the course's scripts use it."""

import pickle
import shutil

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hw3
from hw3 import LambdaRankHW
from query import Queries, Query


@pytest.fixture
def queries(make_queries):
    return make_queries()


@pytest.fixture
def unscaled_queries(queries):
    return Queries.of(Query(q.qid, q.features * 5000 - 70, q.labels) for q in queries)


def train_model(model, queries, epochs=5):
    model.train_with_queries(queries, epochs)
    return model


def get_centered_scores(model, query):
    """Pairwise losses do not determine the output bias."""
    scores = model.score(query)
    return scores - scores.mean()


def compute_negated_lambdas(self, labels, scores):
    return -hw3.lambdarank_lambdas(scores, labels)


class NegatedRanker(LambdaRankHW):
    lambda_function = compute_negated_lambdas


class SkeletonRanker(LambdaRankHW):
    def train_once(self, X_train, query, labels):
        lambdas = self.compute_lambdas_theano(query, labels)
        lambdas.resize((hw3.BATCH_SIZE,))
        X_train.resize((hw3.BATCH_SIZE, self.feature_count), refcheck=False)
        return self.iter_funcs["train"](X_train, lambdas)


@pytest.mark.parametrize("algorithm", ["pointwise", "Pairwise", "LISTWISE"])
def test_learns_and_prints_every_ten_epochs(queries, algorithm, capsys):
    model = train_model(LambdaRankHW(5, algorithm, seed=0), queries, 20)
    assert model.ndcg(queries).mean() > 0.9
    assert [line[:8] for line in capsys.readouterr().out.splitlines()] == ["Epoch 10", "Epoch 20"]


def test_train_yields_each_epoch_and_zero_epochs_change_nothing(queries):
    model = LambdaRankHW(5, seed=0)
    assert_array_equal(model.score(queries[0]), train_model(model, queries, 0).score(queries[0]))
    epochs = model.train(queries)
    assert [next(epochs)["number"] for _ in range(3)] == [1, 2, 3]
    expected = train_model(LambdaRankHW(5, seed=0), queries, 3).score(queries[0])
    assert_array_equal(model.score(queries[0]), expected)


def test_overridden_lambdas_affect_lambdarank_but_not_pointwise(queries):
    assert train_model(NegatedRanker(5, seed=0), queries).ndcg(queries).mean() < 0.2
    actual, expected = (
        train_model(cls(5, "pointwise", seed=0), queries).score(queries[0])
        for cls in (NegatedRanker, LambdaRankHW)
    )
    assert_array_equal(actual, expected)


def test_algorithm_attribute_keeps_given_name():
    assert LambdaRankHW(64, "pairwise").algorithm == "pairwise"


def test_method_assigned_to_instance_or_class_is_used(queries, monkeypatch):
    model = LambdaRankHW(5, seed=0)
    model.compute_lambdas_theano = lambda query, labels: compute_negated_lambdas(
        model, labels, model.score(query)
    )
    assert train_model(model, queries).ndcg(queries).mean() < 0.2
    monkeypatch.setattr(LambdaRankHW, "lambda_function", compute_negated_lambdas)
    assert train_model(LambdaRankHW(5, seed=0), queries).ndcg(queries).mean() < 0.2


@pytest.mark.parametrize("fixture_name", ["queries", "unscaled_queries"])
def test_python_loop_matches_compiled_epoch(fixture_name, request):
    data = request.getfixturevalue(fixture_name)
    actual, expected = (
        get_centered_scores(train_model(cls(5, seed=1), data, 2), data[0])
        for cls in (SkeletonRanker, LambdaRankHW)
    )
    assert_allclose(actual, expected, atol=1e-4)


def test_pointwise_ignores_zero_padding(queries):
    query, losses = queries[0], []
    for row_count in (len(query), 1000):
        x = query.get_feature_vectors()
        x.resize((row_count, 5))
        losses.append(LambdaRankHW(5, "pointwise", seed=0).train_once(x, query, query.labels))
    assert losses[0] == losses[1]


def test_returned_arrays_are_writable_float32_and_own_their_data(queries):
    model, query = LambdaRankHW(5, seed=0), queries[0]
    scores = model.score(query)
    assert scores.shape == (len(query), 1)
    lambdas = model.lambda_function(query.labels, scores)
    for array in (scores, lambdas, model.compute_lambdas_theano(query, query.labels)):
        assert (array.dtype, array.flags.owndata, array.flags.writeable) == (np.float32, True, True)


def test_scaling_is_fitted_in_training_and_saved(unscaled_queries, capsys, tmp_path):
    model, query = train_model(LambdaRankHW(5, seed=0), unscaled_queries, 40), unscaled_queries[0]
    assert "signed log" in capsys.readouterr().err
    assert model.ndcg(unscaled_queries).mean() > 0.9
    scores = model.score(query)
    assert_allclose(model.score(Query(1, query.features[:1])), scores[:1], atol=1e-5)
    assert not np.allclose(model.iter_funcs["out"](query.features), scores)
    model.save(tmp_path / "model.npz")
    assert_array_equal(hw3.predict(tmp_path / "model.npz", [query]), scores[:, 0])


def test_model_of_unit_features_rejects_unscaled_ones(queries, unscaled_queries):
    with pytest.raises(ValueError, match=r"unscaled features in \[0, 1\]"):
        train_model(LambdaRankHW(5, seed=0), queries).score(unscaled_queries[0])


def test_unpickled_model_continues_training_identically(unscaled_queries):
    model = train_model(LambdaRankHW(5, seed=0), unscaled_queries, 1)
    copy = pickle.loads(pickle.dumps(model))
    actual, expected = (
        train_model(instance, unscaled_queries, 2).score(unscaled_queries[0])
        for instance in (copy, model)
    )
    assert_array_equal(actual, expected)
    assert copy.iter_funcs["out"].__self__ is copy


def test_rejects_invalid_input(queries):
    with pytest.raises(ValueError, match="nothing to learn"):
        train_model(LambdaRankHW(5), [Query(1, np.ones((3, 5)), [1, 1, 1])])
    with pytest.raises(ValueError, match="feature 5 is unknown"):
        LambdaRankHW(4).score(queries[0])
    with pytest.raises(ValueError, match="did you mean ranknet"):
        LambdaRankHW(5, "rankent")
    with pytest.raises(ValueError, match=r"\(3, 5\).*\(2,\)"):
        LambdaRankHW(5).train_once(np.ones((3, 5)), None, [0, 1])


def test_missing_super_init_gets_a_hint(queries):
    class UninitializedRanker(LambdaRankHW):
        def __init__(self):
            pass

    with pytest.raises(AttributeError, match=r"call super\(\).__init__"):
        UninitializedRanker().score(queries[0])
    with pytest.raises(AttributeError, match=r"call super\(\).__init__"):
        UninitializedRanker().lambda_function([1, 0], [0, 1])


def test_queries_of_one_bucket_share_compiled_code(make_queries):
    model, (first_query, *other_queries) = LambdaRankHW(5, seed=0), make_queries(sizes=(2, 32))

    def use_query(query):
        model.train_once(query.features, query, query.labels)
        model.compute_lambdas_theano(query, query.labels)

    use_query(first_query)
    with jax.no_tracing(True):  # It raises if a jitted function is traced again.
        for query in other_queries:
            use_query(query)


def test_renamed_copy_runs_without_extras(run_python, root, folds, tmp_path):
    for name in ("query.py", "document.py"):
        shutil.copy(root / name, tmp_path)
    shutil.copytree(root / "experiments", tmp_path / "experiments")
    shutil.copy(root / "hw3.py", tmp_path / "12345hw3.py")
    for name in ("hw3", "tqdm", "matplotlib", "lightgbm", "distributed", "sklearn", "equinox"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('hidden from this run')")
    command = ["12345hw3.py", "--data", folds, "--epochs", 2, "--algo"]
    process = run_python(*command, "pointwise,pointwise+linear", "--out", "out", cwd=tmp_path)
    assert "best single feature" in process.stdout
    assert 'pip install ".[plot]"' in process.stderr
    assert (tmp_path / "out/table.tex").exists()
    process = run_python(*command, "lambdamart", cwd=tmp_path, status=2)
    assert process.stderr.count("\n") == 1
    assert 'pip install ".[trees]"' in process.stderr


def test_trains_in_float32_when_x64_is_enabled(queries):
    expected = get_centered_scores(train_model(LambdaRankHW(5, seed=0), queries), queries[0])
    with jax.enable_x64():
        model = train_model(LambdaRankHW(5, seed=0), queries)
        assert model.score(queries[0]).dtype == np.float32
        assert_allclose(get_centered_scores(model, queries[0]), expected, atol=1e-4)
