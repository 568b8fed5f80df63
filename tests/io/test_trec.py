"""Reading and writing TREC runs and qrels. tests/metrics covers what `evaluate` accepts."""

import numpy as np
import pytest

from experiments.errors import InputError
from experiments.io import trec


def group_by_query(entries, values):
    return {
        qid: list(zip(entries.decode_document_ids(rows), values[rows].tolist(), strict=True))
        for qid, rows in entries.iter_queries()
    }


def test_read_run_keeps_ranks_on_request(write_file):
    path = write_file("run", "7 Q0 a 2 0.5 x\n# comment\n3 Q0 é 1 1e-2 x\n\n7 Q0 b 1 0.5 x\n")
    run = trec.read_run(path, keep_ranks=True)
    assert group_by_query(run, run.values) == {"7": [("a", 0.5), ("b", 0.5)], "3": [("é", 0.01)]}
    assert run.extras["RANK"].tolist() == [2, 1, 1]


def test_rank_column_is_validated_only_if_kept(write_file):
    path = write_file("run", "7 Q0 a 1 0.5 x\n7 Q0 b - 0.25 x\n")
    assert trec.read_run(path).values.tolist() == [0.5, 0.25]
    with pytest.raises(InputError, match="line 2: '-' is not a finite number"):
        trec.read_run(path, keep_ranks=True)


def test_read_qrels_keeps_subtopics(write_file):
    path = write_file("qrels", "1 1 a 1\n1 2.b a 0\n2 1 a 3\n")
    qrels = trec.read_qrels(path, keep_subtopics=True)
    expected = {"1": [("a", b"1"), ("a", b"2.b")], "2": [("a", b"1")]}
    assert group_by_query(qrels, qrels.extras["SUBTOPIC"]) == expected
    assert qrels.values.tolist() == [1, 0, 3]


def test_three_column_qrels_have_no_subtopics(write_file):
    path = write_file("qrels", "1 a 2\n")
    assert trec.read_qrels(path).document_ids.tolist() == [b"a"]
    with pytest.raises(InputError, match="line 1: expected QID SUBTOPIC DOCID LABEL"):
        trec.read_qrels(path, keep_subtopics=True)


def test_blocks_with_different_id_widths_are_joined(write_file, monkeypatch):
    monkeypatch.setattr("experiments.io.text.BLOCK_LENGTH", 10)
    ids = ["a", "b" * 20, "c" * 100, "d"]
    run = trec.read_run(write_file("run", "".join(f"7 Q0 {name} 1 2 x\n" for name in ids)))
    assert group_by_query(run, run.values) == {"7": [(name, 2) for name in ids]}


def test_format_scores_round_trips_float32():
    lower = np.random.default_rng(0).lognormal(0, 10, 1000).astype(np.float32)
    scores = np.concatenate([lower, np.nextafter(lower, np.float32(np.inf))])
    parsed = np.array(trec.format_scores(scores).split(), float)
    assert (parsed[1000:] > parsed[:1000]).all() and (parsed.astype(np.float32) == scores).all()


def test_format_run_sorts_by_score_and_escapes_ids():
    run = trec.format_run([1, "#q", 1], ["b", "c d", "a"], [1.00000001, 5, 1.00000002], "hw3")
    assert run == "1 Q0 a 1 1.00000002 hw3\n1 Q0 b 2 1.00000001 hw3\n%23q Q0 c%20d 1 5.0 hw3\n"


def test_format_run_rejects_duplicate_document():
    with pytest.raises(InputError, match="query 1 has the document id 'a' twice"):
        trec.format_run([1, 1], ["a", "a"], [2, 1], "hw3")
