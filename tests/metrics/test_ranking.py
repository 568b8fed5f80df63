"""Metric values: against known values, brute force and other libraries."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hw3
from experiments.metrics.ranking import Judgments, rank_rows
from query import Queries, load_queries


@pytest.fixture
def queries():
    rng = np.random.default_rng(1)
    qids = np.repeat(np.arange(40), rng.integers(2, 30, 40))
    labels = rng.choice(4, len(qids), p=[0.8, 0.1, 0.05, 0.05])
    return Queries.from_arrays(qids[:, None], labels, qids)


@pytest.fixture
def scores(queries):
    return np.random.default_rng(2).normal(size=sum(map(len, queries)))


def compute_all_metrics(ranking):
    with_cutoff = [ranking.ndcg(3), ranking.precision(3), ranking.err(3, 2)]
    with_cutoff += [ranking.recall(3), ranking.reciprocal_rank(2), ranking.average_precision(3)]
    without_cutoff = [ranking.average_precision(), ranking.reciprocal_rank(), ranking.r_precision()]
    return np.array(with_cutoff + without_cutoff)


@pytest.mark.parametrize(
    ("labels", "scores", "convention", "expected"),
    [
        ([1, 0, 0], [0, 0, 0], "standard", 0.710310),
        ([0, 0, 1], [0, 0, 0], "standard", 0.710310),
        ([0, 0, 1], [0, 0, 0], "lightgbm", 0.5),
        ([1, 2, 0], [3, 2, 1], "standard", 0.796708),
        ([1, 2, 0], [3, 2, 1], "trec", 0.859719),
        ([1, 2, 0], [3, 2, 1], "letor", 0),
        ([0, 1] + [0] * 8, range(10, 0, -1), "letor", 1),
        ([0, 1, 0], [3, 2, 1], "standard", 0.630930),
        ([1] * 12, range(12), "standard", 1),
        ([0, 0], [2, 1], "standard", 0),
        ([0, 0], [2, 1], "lightgbm", 1),
        ([0, 40], [2, 1], "standard", 0.630930),
        ([0, 1000], [2, 1], "standard", 0.630930),
        ([1, 0], [1.00000002, 1.00000001], "standard", 1),
    ],
)
def test_ndcg_matches_known_values(labels, scores, convention, expected):
    assert hw3.ndcg(scores, labels, convention=convention) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([np.nan] * 3, [1, 0, 0]), "scores must be finite"),
        (([1], [-1]), "labels must lie in"),
        (([], []), "at least one document"),
        (([1], [1], 0), "k must be an integer"),
        (([1], [1], 1, "yahoo"), "unknown convention"),
    ],
)
def test_ndcg_rejects_invalid_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        hw3.ndcg(*arguments)


def test_ideal_dcg_matches_formula():
    judgments = Judgments([1, 0, 2, 1, 0, 0], [4, 2])
    assert_allclose(judgments.ideal_dcg(2), [3 + 1 / np.log2(3), 0])
    assert_allclose(judgments.ideal_dcg(10), [3 + 1 / np.log2(3) + 1 / 2, 0])


def test_err_matches_formula():
    ranking = Judgments([1, 0, 2]).rank_by([3, 2, 1])
    assert ranking.err()[0] == pytest.approx(1 / 4 + 3 / 4 * 3 / 4 / 3)


@pytest.mark.parametrize("seed", range(12))
def test_tied_metrics_are_means_over_all_orders(seed):
    rng = np.random.default_rng(seed)
    labels, scores = rng.choice([0, 0, 1, 2], 6), rng.integers(0, 1 + seed % 3, 6)
    orders = np.array(list(permutations(range(6))))
    untied = Judgments(np.tile(labels, 720), [6] * 720).rank_by((scores + orders / 10).ravel())
    tied = Judgments(np.tile(labels, 2), [6, 6]).rank_by(np.tile(scores, 2))
    expected = compute_all_metrics(untied).mean(axis=1)
    assert_allclose(compute_all_metrics(tied)[:, 1], expected, atol=1e-12)


def test_rank_rows_matches_complete_ranking():
    rng = np.random.default_rng(0)
    scores, relevant = rng.integers(0, 9, (20, 30)), rng.random((20, 30)) < 0.1
    relevant[:, 0] = True
    complete = Judgments(relevant.ravel(), [30] * 20).rank_by(scores.ravel())
    assert_allclose(compute_all_metrics(rank_rows(scores, relevant)), compute_all_metrics(complete))


def test_standard_convention_matches_scikit_learn_given_exponential_gains(queries, scores):
    ndcg_score = pytest.importorskip("sklearn.metrics").ndcg_score
    for query in queries:
        tied_scores = scores[: len(query)].round()
        expected = ndcg_score([2.0**query.labels - 1], [tied_scores], k=10)
        assert hw3.ndcg(tied_scores, query.labels) == pytest.approx(expected)


def test_lightgbm_convention_matches_lightgbm(queries, scores):
    lightgbm = pytest.importorskip("lightgbm")
    dataset, scores = queries.to_dataset(), scores.round()
    data = lightgbm.Dataset(
        scores[:, None], dataset.labels, group=dataset.lengths, init_score=scores
    )
    booster = lightgbm.Booster({"objective": "lambdarank", "eval_at": [10], "verbose": -1}, data)
    actual = hw3.evaluate(queries, scores, convention="lightgbm")["ndcg"]
    assert actual == pytest.approx(booster.eval_train()[0][2])


def test_trec_convention_matches_trec_eval(queries, scores):
    pytrec_eval, remaining_scores = pytest.importorskip("pytrec_eval"), iter(scores.tolist())
    qrels = {q.qid: {str(row): int(label) for row, label in enumerate(q.labels)} for q in queries}
    run = {qid: {name: next(remaining_scores) for name in labels} for qid, labels in qrels.items()}
    names = {"ndcg": "ndcg_cut_10", "map": "map", "mrr": "recip_rank", "precision": "P_10"}
    expected = pytrec_eval.RelevanceEvaluator(qrels, set(names.values())).evaluate(run)
    for actual in hw3.evaluate(queries, scores, convention="trec", per_query=True)["per_query"]:
        for name, trec_name in names.items():
            assert actual[name] == pytest.approx(expected[actual["qid"]][trec_name])


@pytest.mark.parametrize("fold", range(1, 6))
def test_letor_convention_matches_letor_script(real_data, fold):
    test = load_queries(real_data / f"mq2008/S{(fold + 3) % 5 + 1}.txt.gz")
    stem = real_data / f"mq2008-letor-scores/Fold{fold}"
    lines = stem.with_suffix(".test.eval.txt").read_text().splitlines()
    rows = [line.split()[1:] for line in lines]
    expected = dict(zip(rows[0] + rows[3], map(float, rows[1] + rows[4]), strict=True))
    for k in range(1, 11):
        actual = hw3.evaluate(test, stem.with_suffix(".test.scores.txt"), k=k, convention="letor")
        for name, letor_name in (("ndcg", f"NDCG@{k}"), ("precision", f"P@{k}"), ("map", "MAP")):
            assert actual[name] == pytest.approx(expected[letor_name], abs=1e-4)
