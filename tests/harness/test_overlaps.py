"""Queries that occur in several splits of a fold, or several times in one."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hw3
from experiments.errors import InputError
from query import Query


@pytest.fixture
def run_fold(write_queries, tmp_path):
    """Write one fold, and return its result."""

    def run(sparse=False, **queries_by_role):
        for role, queries in queries_by_role.items():
            write_queries(tmp_path / f"{role}.txt", queries, sparse)
        return hw3.cross_validate(tmp_path, epochs=2)

    return run


def copy_query(query, qid=None, rows=slice(None)):
    return Query(qid or query.qid, query.features[rows], query.labels[rows])


@pytest.mark.parametrize(
    ("qid_prefix", "rows"),
    [("", slice(None)), ("", slice(None, None, -1)), ("", slice(5)), ("x", slice(None, None, -1))],
    ids=["equal", "reordered", "subset", "other qid"],
)
def test_test_queries_are_dropped_from_training_and_validation(
    run_fold, make_queries, qid_prefix, rows
):
    queries = make_queries().values()
    train, vali, test = queries[:18], queries[18:24], queries[24:]
    expected = run_fold(train=train, vali=vali, test=test)
    copies = [copy_query(query, qid_prefix + query.qid, rows) for query in test[:3]]
    actual = run_fold(train=copies[:2] + train, vali=vali + copies[2:], test=test)
    assert not expected.notes
    assert_array_equal(actual.folds[0].scores, expected.folds[0].scores)
    assert actual.folds[0].vali_curve == expected.folds[0].vali_curve
    training_note, validation_note = actual.notes
    assert f"2 of 20 queries (the first has qid {qid_prefix}25) are test queries" in training_note
    assert "1 of 7 queries" in validation_note and "dropped from validation" in validation_note


def test_overlap_is_found_if_only_one_file_needs_float64(run_fold, make_queries):
    queries = make_queries().values()
    raw = Query("raw", queries[0].features.astype(np.float64) * 1234.56789, queries[0].labels)
    result = run_fold(train=[raw, *queries[1:25]], test=queries[24:])
    assert "1 of 25 queries (the first has qid 25) are test queries" in result.notes[0]


def test_sparse_test_query_is_dropped_from_training(run_fold):
    features = np.eye(120)
    queries = [Query(k, features[4 * k : 4 * k + 4], [0, 1, 0, 0]) for k in range(30)]
    test = [copy_query(queries[3], "x", slice(None, None, -1)), queries[29]]
    result = run_fold(sparse=True, train=queries[:29], test=test)
    assert "1 of 29 queries (the first has qid 3) are test queries" in result.notes[0]


def test_independently_numbered_queries_are_kept(run_fold, make_queries):
    train = make_queries(18)
    result = run_fold(train=train, test=make_queries(6, seed=1))
    assert "count as different queries" in result.notes[0]
    assert not any("dropped" in note for note in result.notes)


@pytest.mark.parametrize("qid_prefix", ["", "x"])
def test_rejects_training_on_only_test_queries(run_fold, make_queries, qid_prefix):
    test = make_queries(6)
    with pytest.raises(InputError, match=r"6 of 6 queries .* are test queries, and nothing can be"):
        run_fold(train=[copy_query(query, qid_prefix + query.qid) for query in test], test=test)


def test_data_that_repeats_one_query_still_trains(make_queries):
    [query] = make_queries(1)
    result = hw3.cross_validate([copy_query(query, f"q{k}") for k in range(30)], fold=1, epochs=2)
    assert "repeats the same few queries" in result.notes[0]


@pytest.mark.parametrize("copy_count", [4, 5, 40])
def test_repeated_test_queries_agree_with_predict_and_evaluate(
    run_fold, make_queries, tmp_path, copy_count
):
    queries = make_queries(9).values()
    test = [copy_query(q, f"{q.qid}-{k}") for k in range(copy_count) for q in queries[6:]]
    [run] = run_fold(train=queries[:6], test=test).folds
    scores = hw3.predict(run.model, tmp_path / "test.txt")
    assert_array_equal(run.scores, scores)
    assert run.ndcg == hw3.evaluate(tmp_path / "test.txt", scores)["ndcg"]
