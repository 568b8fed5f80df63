"""Query weights: how they are read, and their effect on every kind of ranker."""

import json
from dataclasses import fields, replace

import numpy as np
import optax
import pytest

import hw3
from experiments.errors import InputError
from experiments.io.folds import load_folds
from experiments.io.sources import read_dataset
from experiments.training.course.adapter import CourseClassRanker
from query import Queries, Query, load_queries

WEIGHTS = [3, 1, 0, 2]
ROWS = "1 qid:b 1:1\n0 qid:a 1:2\n0 qid:b 1:3\n1 qid:a 1:4\n2 qid:a 1:5\n"


def copy_query(query, qid, weight=None, labels=None):
    copy = Query(qid, query.features, query.labels if labels is None else labels)
    copy.weight = weight
    return copy


def create_student_class(kind):
    class OwnLambdas(hw3.LambdaRankHW):
        def lambda_function(self, labels, scores):
            return hw3.ranknet_lambdas(scores, labels)

    class OwnLoop(hw3.LambdaRankHW):
        def train_once(self, X_train, query, labels):
            lambdas = hw3.ranknet_lambdas(self.score(query), labels)
            return self.iter_funcs["train"](X_train, lambdas)

        def train(self, queries):
            while True:
                for query in queries:
                    self.train_once(query.get_feature_vectors(), query, query.get_labels())
                yield {"number": 1, "train_loss": 0.0}

    class OwnUpdates(hw3.LambdaRankHW):
        def train(self, queries):
            self.iter_funcs["train"](queries[0].get_feature_vectors(), queries[0].get_labels())
            yield {"number": 1, "train_loss": 0.0}

    return {"own lambdas": OwnLambdas, "own loop": OwnLoop, "own updates": OwnUpdates}[kind]


def create_ranker(kind):
    """Plain gradient descent on one batch, so that the update is the gradient of the whole set."""
    ranker = hw3.RANKERS.get(kind, hw3.RANKERS["ranknet"])
    if kind == "python lambdas":
        ranker = hw3.from_lambdas(lambda labels, scores: hw3.ranknet_lambdas(scores, labels))
    ranker = replace(ranker, make_optimizer=optax.sgd, learning_rate=1.0, batch_queries=8, epochs=1)
    if not kind.startswith("own"):
        return ranker
    settings = {spec.name: getattr(ranker, spec.name) for spec in fields(ranker)}
    return CourseClassRanker(**settings, course_class=create_student_class(kind))


@pytest.mark.parametrize(
    "kind", ["pointwise", "lambdarank", "python lambdas", "own lambdas", "own loop"]
)
def test_integer_weights_give_the_gradient_of_repeated_queries(make_queries, kind):
    ranker, queries = create_ranker(kind), make_queries(4, sizes=(12, 16))
    initial = ranker.init_state(np.random.RandomState(0), 5).params

    def compute_gradient(training_queries):
        params = hw3.train(training_queries, algorithm=ranker, epochs=1).params
        return np.concatenate([np.ravel(initial[name] - params[name]) for name in params])

    pairs = list(zip(queries, WEIGHTS, strict=True))
    actual = compute_gradient([copy_query(query, query.qid, weight) for query, weight in pairs])
    expected = compute_gradient([copy_query(q, f"{q.qid}-{k}") for q, w in pairs for k in range(w)])
    tolerance = 1e-3 * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, atol=tolerance)
    assert np.abs(compute_gradient(list(queries)) - expected).max() > 10 * tolerance


def test_updates_outside_train_once_are_rejected(make_queries):
    queries = [copy_query(query, query.qid, 2.0) for query in make_queries(4)]
    with pytest.raises(InputError, match="weight is unknown"):
        hw3.train(queries, algorithm=create_ranker("own updates"), epochs=1)


@pytest.mark.parametrize("algorithm", ["lambdamart", "gbrank", "recommended"])
def test_heavier_queries_determine_the_ranking(make_queries, algorithm):
    if algorithm != "recommended":
        pytest.importorskip("lightgbm")
    queries = make_queries()
    training_queries = [
        copy_query(query, query.qid, 1, 2 - query.labels)
        if index % 3
        else copy_query(query, query.qid, 100)
        for index, query in enumerate(queries)
    ]
    model = hw3.train(training_queries, algorithm=algorithm, epochs=5)
    test = make_queries(seed=1)  # Two thirds of the training queries have the reverse order.
    assert hw3.evaluate(test, model.predict(test))["ndcg"] > 0.75


@pytest.mark.parametrize(
    ("text", "expected"),
    [("2\n0.5\n", [2, 0.5]), ("\ufeff2\r\n5\r\n2\r\n5\r\n5", [2, 5]), ("1\n2\n3\n4\n6\n", [2, 4])],
)
def test_weight_file_has_one_value_for_each_query_or_row(tmp_path, text, expected):
    (path := tmp_path / "data.txt").write_text(ROWS)
    (tmp_path / "data.txt.weight").write_text(text, "utf-8")
    assert [query.weight for query in load_queries(path)] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n2\n3\n", "each of 5 rows or each of 2 queries, got 3"),
        ("1\n-2\n", "weight number 2 is -2"),
        ("1\nnan\n", "line 2"),
        ("0\n0\n", "has the weight 0"),
    ],
)
def test_invalid_weight_file_is_rejected(tmp_path, text, message):
    (path := tmp_path / "data.txt").write_text(ROWS)
    (tmp_path / "data.txt.weight").write_text(text)
    with pytest.raises(InputError, match=message):
        hw3.train(path, epochs=1)
    assert hw3.evaluate(path, np.arange(5))["queries"] == 2


def test_each_fold_has_the_weights_of_its_own_file(tmp_path, make_queries, write_folds):
    write_folds(tmp_path, make_queries(5))
    (tmp_path / "Fold2/train.txt.weight").write_text("5\n6\n7\n")
    data = load_folds(tmp_path)
    weights = [data.dataset.weights[data.splits[k]["train"].indices].tolist() for k in (1, 2)]
    assert weights == [[1, 1, 1], [5, 6, 7]]


def test_validation_is_weighted(folds):
    train, vali = (load_queries(folds / f"Fold1/{role}.txt") for role in ("train", "vali"))
    for weight, query in enumerate(vali):
        query.weight = weight
    model = hw3.train(train, vali, "ranknet", epochs=2)
    values = [hw3.ndcg(model.predict([query]), query.labels) for query in vali]
    assert model.settings["vali_ndcg"] == pytest.approx(
        np.average(values, weights=range(len(vali)))
    )


def test_column_arrays_and_estimator_agree(make_queries, tmp_path, run_cli):
    pandas, _ = pytest.importorskip("pandas"), pytest.importorskip("sklearn")
    from experiments.estimator import RankingEstimator

    dataset = make_queries().to_dataset()
    frame = pandas.DataFrame(dataset.features, columns=list("abcde"))
    frame = frame.assign(
        q=dataset.query_indices, y=dataset.labels, visits=dataset.query_indices % 4
    )
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    options = "--qid", "q", "--label", "y", "--weight", "visits"
    run_cli("convert", path, tmp_path / "converted", *options)
    assert read_dataset(tmp_path / "converted").weights[:5].tolist() == [0, 1, 2, 3, 0]
    run_cli("train", path, *options, "--epochs", 2, "--model", tmp_path / "model.npz")
    expected = hw3.predict(tmp_path / "model.npz", frame[list("abcde")])
    queries = Queries.from_arrays(frame, frame.y, frame.q, weights=frame.visits)
    np.testing.assert_allclose(hw3.train(queries, epochs=2).predict(frame), expected, atol=1e-5)
    estimator = RankingEstimator(epochs=2).fit(frame, frame.y, frame.visits, qid=frame.q)
    np.testing.assert_allclose(estimator.predict(frame), expected, atol=1e-5)
    unweighted = hw3.train(frame, qid="q", label="y", ignore="visits", epochs=2)
    assert np.abs(unweighted.predict(frame) - expected).max() > 1e-3
    output = run_cli("--data", path, *options, "--epochs", 1, "--fold", 1, "--json").out
    assert json.loads(output)["data"]["weighted"]
