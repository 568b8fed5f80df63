"""`evaluate`: matching runs to judgments, in every format."""

import gzip
import json
import os
import re
import threading
from collections import defaultdict

import numpy as np
import pytest
from pytest import approx

import hw3
from experiments.errors import InputError
from experiments.io import ids, trec
from query import load_queries

LETOR = "0 qid:7 1:1 #docid = a\n2 qid:7 1:2 #docid = b\n1 qid:7 1:3 #docid = c\n"
QRELS = "7 0 a 0\n7 0 b 2\n7 0 c 1\n"
IDEAL_RUN = "7 Q0 b 1 0.9 x\n7 Q0 c 2 0.5 x\n7 Q0 a 3 0.1 x\n"
TREC_NAMES = {"ndcg": "ndcg_cut_10", "map": "map", "mrr": "recip_rank", "precision": "P_10"}


def generate_qrels_and_run(rng):
    def draw_subset(values, max_count):
        return rng.choice(values, rng.integers(1, max_count + 1), replace=False).tolist()

    names = [f"{prefix}{number}" for prefix in ("d", "D", "é") for number in range(15)]
    names[0] *= rng.choice([1, 10, 50])  # One long id changes the dtype of a file's ids.
    labels, score_count = [-2, -1, 0, 0, 0, 1, 2, 3], rng.choice([1, 3, 1000])
    # pytrec_eval crashes on a query whose labels are all below -1.
    qrels = {
        qid: {name: int(rng.choice(labels)) for name in draw_subset(names, 19)} | {"zero": 0}
        for qid in ["0", *draw_subset(list("1234"), 3)]
    }
    run = {  # pytrec_eval compares scores as float32, so these are exact in that type.
        qid: {name: float(1 + rng.integers(score_count)) for name in draw_subset(names, 39)}
        for qid in ["0", *draw_subset(list("1234"), 3)]
    }
    return qrels, run


def format_lines(template, mapping):
    return [template.format(qid, *item) for qid in mapping for item in mapping[qid].items()]


def test_trec_convention_matches_trec_eval_on_random_runs(write_files):
    pytrec_eval, rng = pytest.importorskip("pytrec_eval"), np.random.default_rng(0)
    for _ in range(100):
        qrels, run = generate_qrels_and_run(rng)
        paths = write_files(
            qrels="".join(format_lines("{} 0 {} {}\n", qrels)),
            run="".join(rng.permutation(format_lines("{} Q0 {} 0 {} x\n", run))),
        )
        expected = pytrec_eval.RelevanceEvaluator(qrels, set(TREC_NAMES.values())).evaluate(run)
        for sources in (paths, (qrels, run)):
            actual = hw3.evaluate(*sources, convention="trec", per_query=True)
            assert {query["qid"] for query in actual["per_query"]} == expected.keys()
            for name, trec_name in TREC_NAMES.items():
                values = [expected[query["qid"]][trec_name] for query in actual["per_query"]]
                assert [query[name] for query in actual["per_query"]] == approx(values)
                assert actual[name] == approx(np.mean(values))
            assert actual["unranked_queries"] == len(qrels.keys() - run.keys())
            assert actual["unjudged_queries"] == len(run.keys() - qrels.keys())


@pytest.mark.parametrize("level", [1, 2])
def test_cutoffs_and_relevance_level_match_trec_eval(level):
    pytrec_eval, rng = pytest.importorskip("pytrec_eval"), np.random.default_rng(0)
    names = {"ndcg": "ndcg_cut", "map": "map_cut", "precision": "P", "recall": "recall"}
    requested = {"map", "recip_rank", *(f"{name}.3,20" for name in names.values())}
    for _ in range(30):
        qrels, run = generate_qrels_and_run(rng)
        expected = pytrec_eval.RelevanceEvaluator(qrels, requested, level).evaluate(run)
        options = {"k": [3, 20], "convention": "trec", "relevance_level": level}
        for query in hw3.evaluate(qrels, run, per_query=True, **options)["per_query"]:
            values = expected[query["qid"]]
            assert query["map"] == approx(values["map"])
            assert query["recall"] == approx(values["recall_3"])
            for k in (3, 20):
                actual = [query[f"{name}@{k}"] for name in names]
                assert actual == approx([values[f"{name}_{k}"] for name in names.values()])
                reciprocal_rank = values["recip_rank"]
                assert query[f"mrr@{k}"] == approx(reciprocal_rank * (reciprocal_rank >= 1 / k))


def test_command_shows_each_cutoff_and_tests_any_measure(write_files, run_cli):
    qrels, run, worse = write_files(qrels=QRELS, run=IDEAL_RUN, worse="7 Q0 c 1 0.9 x\n")
    header, means = run_cli("evaluate", qrels, run, "-k", "1,2").out.splitlines()[:2]
    cells = dict(zip(header.split(), means.split(), strict=True))
    assert (cells["Recall@1"], cells["Recall@2"], cells["MRR@2"]) == ("0.5000", "1.0000", "1.0000")
    arguments = "evaluate", qrels, run, worse, "--measure", "recall@3", "--relevance-level", 2
    assert json.loads(run_cli(*arguments, "--json").out)["pairs"][0]["difference"] == 1
    assert "Recall@3 difference" in run_cli(*arguments).out
    assert "at least one cutoff" in run_cli("evaluate", qrels, run, "-k", ",", status=2).err


@pytest.mark.parametrize("year", [2009, 2010])
def test_trec_convention_matches_trec_eval_on_real_run(real_data, year):
    pytrec_eval, qrels = pytest.importorskip("pytrec_eval"), defaultdict(dict)
    with gzip.open(real_data / f"trec-diversity/{year}.qrels.gz", "rt") as lines:
        for qid, _, document, label in map(str.split, lines):  # The maximum over the subtopics.
            qrels[qid][document] = max(int(label), qrels[qid].get(document, 0))
    with gzip.open(run := real_data / f"trec-diversity/{year}.run.gz", "rt") as lines:
        evaluator = pytrec_eval.RelevanceEvaluator(qrels, set(TREC_NAMES.values()))
        expected = evaluator.evaluate(pytrec_eval.parse_run(lines)).values()
    actual = hw3.evaluate(qrels, run, convention="trec")
    for name, trec_name in TREC_NAMES.items():
        assert 0 < actual[name] == approx(np.mean([query[trec_name] for query in expected]))


def test_hash_collision_is_retried_with_another_salt(write_files, monkeypatch):
    def hash_with_collisions(arrays, salt):
        return [hashes * np.uint64(salt > 0) for hashes in ids.hash_ids(arrays, salt)]

    monkeypatch.setattr("experiments.metrics.join.hash_ids", hash_with_collisions)
    assert hw3.evaluate(*write_files(qrels=QRELS, run=IDEAL_RUN))["ndcg"] == 1


def test_query_without_relevant_document_counts_and_is_reported(run_cli, write_files):
    paths = write_files(
        data="1 qid:1 1:1\n0 qid:1 1:1\n0 qid:2 1:1\n0 qid:2 1:1\n",
        scores="1.00000002\n1.00000001\n2\n1\n",
    )
    assert hw3.evaluate(*paths)["ndcg"] == 0.5
    assert "of which 1 with no relevant document" in run_cli("evaluate", *paths).out


def test_unranked_query_counts_except_under_trec(run_cli, write_files):
    run = IDEAL_RUN + "9 Q0 a 1 1 x\n7 Q0 z 4 0 x\n"
    paths = write_files(qrels=QRELS + "8 0 a 1\n", run=run)
    assert hw3.evaluate(*paths)["ndcg"] == 0.5
    assert hw3.evaluate(*paths, convention="trec")["ndcg"] == 1
    assert hw3.evaluate(*paths, convention="trec", complete=True)["map"] == 0.5
    output = run_cli("evaluate", *paths, "--convention", "trec").out
    for count in ("lacks: 1 (left out", "no judgments: 1", "Unjudged documents: 1"):
        assert count in output


def test_unjudged_rows_keep_their_ranks(write_files):
    data, scores = write_files(data="-1 qid:1 1:1\n-1 qid:1 1:2\n1 qid:1 1:3\n", scores="3\n2\n1\n")
    assert hw3.evaluate(data, scores, negative_labels="unjudged")["ndcg"] == 0.5
    assert hw3.evaluate(load_queries(data, negative_labels="unjudged"), [3, 2, 1])["ndcg"] == 0.5
    with pytest.raises(InputError, match="--negative-labels"):
        hw3.evaluate(data, scores)


@pytest.mark.parametrize("judgments", [LETOR, QRELS, QRELS * 2])
def test_truncated_run_is_normalized_by_all_judgments(write_files, judgments):
    paths = write_files(data=judgments, run="7 Q0 z 1 2 x\n7 Q0 c 2 1 x\n")
    actual = hw3.evaluate(*paths, convention="trec")
    assert actual["ndcg"] == approx(1 / np.log2(3) / (2 + 1 / np.log2(3)))
    assert [actual[name] for name in ("map", "mrr", "precision")] == approx([0.25, 0.5, 0.1])


def test_trec_convention_compares_scores_as_float64():
    run = {"q": {"a": 20.0000005, "b": 20.00000001}}
    assert hw3.evaluate({"q": {"a": 1, "b": 0}}, run, convention="trec")["mrr"] == 1


def test_trec_convention_omits_query_without_relevant_document_from_err():
    qrels, run = {"1": {"a": 4}, "2": {"a": 0}}, {"1": {"a": 1}, "2": {"a": 1}}
    result = hw3.evaluate(qrels, run, convention="trec")
    assert (result["err"], result["ndcg"]) == (15 / 16, 0.5)
    assert hw3.evaluate(qrels, run)["err"] == 15 / 32
    runs = [run, {"1": {"z": 1}, "2": {"a": 1}}]
    [pair] = hw3.evaluate(qrels, runs, convention="trec", measure="err")["pairs"]
    assert pair["difference"] == 15 / 16


def test_judgments_and_runs_may_be_json(run_cli, write_files):
    qrels, letor, run, scores = write_files(
        qrels_json='{"7": {"a": 0, "b": 1}}',
        data="0 qid:7 1:1 # a\n1 qid:7 1:1 # b\n",
        run_json_gz=gzip.compress(b'{\n"7": {"b": 0.5, "a": 2}}'),
        scores_json='{"scores": [2, 0.5]}',
    )
    for paths in ((qrels, run), (letor, run), (letor, scores)):
        assert hw3.evaluate(*paths)["mrr"] == 0.5
    for content, message in (
        ('{"7": {"a": 1, "a": 2}}', "the key 'a' twice"),
        ('{"7": {"a": 1}', "invalid JSON"),
        ('{"7": {"a": null}}', "must be"),
        ('{"7": ["a", "b"]}', "expected JSON of the form"),
    ):
        [invalid] = write_files(invalid_json=content)
        assert message in run_cli("evaluate", qrels, invalid, status=2).err
        assert message in run_cli("evaluate", invalid, run, status=2).err


@pytest.mark.parametrize(
    "files",
    [
        {"beir_tsv": "query-id\tcorpus-id\tscore\n7\tb\t2\n7\tc\t1\n"},
        {"qrels_csv": "qid,docno,label\n7,b,2\n7,c,1\n7,a,-1\n"},
        {"qrels_jsonl": '{"query_id": "7", "doc_id": "b", "relevance": 2, "iteration": "0"}'},
    ],
)
def test_qrels_table_needs_no_column_options(write_files, files):
    pytest.importorskip("pyarrow")
    assert hw3.evaluate(*write_files(**files, run=IDEAL_RUN))["ndcg"] == 1


def test_run_that_shares_no_document_with_qrels_is_reported(run_cli, write_files):
    paths = write_files(qrels=QRELS, run="7 Q0 x 1 1 x\n")
    assert "none of its documents, such as 'x'" in run_cli("evaluate", *paths).err


def test_err_max_label_depends_on_convention(write_files):
    paths = write_files(data=LETOR, scores="0\n2\n1\n")
    assert hw3.evaluate(*paths)["err"] == approx(3 / 4 + 1 / 4 * 1 / 4 / 2)
    assert hw3.evaluate(*paths, convention="trec")["err"] == approx(3 / 16 + 13 / 16 * 1 / 16 / 2)


@pytest.mark.parametrize(
    "run",
    [
        "7\tb\t1\n7\tc\t2\n7\ta\t3\n",  # MS MARCO
        "7 a 0.1\n7 b 0.9\n7 c 0.5\n",
        "7\t2\t0.5\n7\t0\t0.1\n7\t1\t0.9\n",  # RankLib
        "7 0 1.0\n7 2 2.0\n7 1 3.0\n",
        "7 3 0.5\n7 1 0.1\n7 2 0.9\n",
        "7 0 0.1\n7 0 0.9\n7 0 0.5\n",
        "7 Q0 docid = b inc = 1 1 0.9 indri\n7 Q0 c 2 0.5 indri\n7 Q0 docid = a 3 0.1 indri\n",
        "\ufeff# run\r\n\r\n" + IDEAL_RUN.replace("\n", " \r\n").replace(" Q0 ", "\tQ0\t").rstrip(),
        "# a b c 1 x\n" + IDEAL_RUN,
    ],
)
@pytest.mark.parametrize("name", ["run", "run_tsv", "run_gz"])
def test_detects_run_layout(write_files, run, name):
    content = gzip.compress(run.encode()) if name == "run_gz" else run
    assert hw3.evaluate(*write_files(data=LETOR, **{name: content}))["ndcg"] == 1


def test_ambiguous_layout_needs_option(run_cli, write_files):
    paths = write_files(qrels_tsv=QRELS.replace(" ", "\t"), run="7 a 3\n7 b 1\n7 c 2\n")
    assert "--layout" in run_cli("evaluate", *paths, status=2).err
    assert hw3.evaluate(*paths, layout="rank")["mrr"] == 1
    assert hw3.evaluate(*paths, layout="score")["mrr"] == 0.5
    paths = write_files(data="0 qid:1 1:1 # 1\n1 qid:1 1:1 # 0\n", run="1 0 0.9\n1 1 0.1\n")
    assert "--layout" in run_cli("evaluate", *paths, status=2).err
    assert hw3.evaluate(*paths, layout="ranklib")["mrr"] == 0.5
    assert hw3.evaluate(*paths, layout="score")["mrr"] == 1


@pytest.mark.parametrize(
    ("judgments", "run", "message"),
    [
        (LETOR, "1\r\n2\r\n3\r\n".encode("utf-16"), "UTF-16, as PowerShell"),
        (LETOR, "", "no rows"),
        (LETOR, "1\n2\n", "has 2 scores, but the data has 3 rows"),
        (LETOR, "7 0 1.5\n7 1 1.5\n7 1 1.5\n", "does not count each query's rows"),
        (LETOR, "8 0 1.5\n7 1 1.5\n7 2 1.5\n", "has the qid 8"),
        (LETOR, "7 x 1\n7 y 2\n7 z 3\n", "names no row or document"),
        (LETOR, "7 Q0 x 1 1 x\n", "none of its documents"),
        (LETOR, "7 Q0  1 0.5 indri\n", "line 1: names no document"),
        (LETOR + "0 qid:7 1:4 #docid = a\n", IDEAL_RUN, "judgments: query 7 has the document id"),
        (QRELS, "1\n2\n3\n", "names no documents"),
        (QRELS, IDEAL_RUN + "7 Q0 a 4 0 x\n", "'a' twice"),
        (QRELS, IDEAL_RUN + "7 Q0 d 4 nan x\n", "line 4: 'nan'"),
        (QRELS, IDEAL_RUN + "7 Q0 d 4\n", "line 4: expected QID Q0"),
        (QRELS, "8 Q0 a 1 1 x\n", "none of its qids"),
        (QRELS + "7 1 a 1\n", IDEAL_RUN, "judged both 0 and 1"),
        (QRELS + "7 0 d 1e9\n", IDEAL_RUN, "above 1000"),
        (IDEAL_RUN, QRELS, "give the judgments first"),
    ],
)
def test_rejects_invalid_or_mismatched_files(run_cli, write_files, judgments, run, message):
    paths = write_files(judgments=judgments, run=run)
    assert message in run_cli("evaluate", *paths, status=2).err


def test_judgments_and_runs_may_be_tables(run_cli, write_files):
    pytest.importorskip("pyarrow")
    table = "Query;Doc ID;Title;Grade\nred shoes;a 1;x;0\nred shoes;b;y;2\nred shoes;c;z;1\n"
    [judgments], columns = write_files(judgments_csv=table), {"qid": "query", "label": "grade"}
    expected = hw3.evaluate(*write_files(data=LETOR, scores="3\n1\n2\n"))
    for run in write_files(
        scores="3\n1\n2\n",
        run=trec.format_run(["red shoes"] * 3, ["a 1", "b", "c"], [3.0, 1, 2], "x"),
        ids_csv="query;doc_id;score\nred shoes;c;0,2\nred shoes;a 1;0,3\nred shoes;b;0,1\n",
        rows_csv="grade,score\n0,3\n2,1\n1,2\n",
    ):
        assert hw3.evaluate(judgments, run, **columns) == expected
    assert "'Grade'" in run_cli("evaluate", judgments, run, status=2).err
    with pytest.raises(InputError, match="line 2: is not that row"):
        hw3.evaluate(judgments, *write_files(sorted_csv="grade,score\n2,3\n1,2\n0,1\n"), **columns)
    beir = write_files(test_tsv="query-id\tcorpus-id\tscore\n7\tb\t2\n7\tc\t1\n", run=IDEAL_RUN)
    assert hw3.evaluate(*beir, qid="query-id", label="score")["ndcg"] == 1


def test_judgments_and_runs_may_be_frames():
    pandas, columns = pytest.importorskip("pandas"), {"qid": "q", "label": "y"}
    judgments = pandas.DataFrame({"q": 7, "doc_id": list("abc"), "y": [0, 0, 1], "source": "web"})
    assert hw3.evaluate(judgments, pandas.Series([3, 2, 1]), **columns)["ndcg"] == 0.5
    run = pandas.DataFrame({"q": 7, "doc_id": list("cba"), "score": np.uint8([0, 1, 2])})
    assert hw3.evaluate(judgments, run, **columns)["ndcg"] == 0.5


def test_several_runs_get_paired_tests(run_cli, write_files):
    def format_run(top_document, query_count):
        return "".join(f"{i} Q0 {top_document} 1 2 x\n{i} Q0 z 2 1 x\n" for i in range(query_count))

    paths = write_files(
        qrels="".join(f"{qid} 0 a 1\n" for qid in range(8)),
        wrong=format_run("b", 8),
        ideal=format_run("a", 8),
        partial=format_run("a", 1),
    )
    result = json.loads(run_cli("evaluate", *paths, "--convention", "trec", "--json").out)
    assert [run["ndcg"] for run in result["runs"]] == [0, 1, 1]
    wrong, ideal, partial = map(str, paths[1:])
    pairs = {(pair["first"], pair["second"]): pair for pair in result["pairs"]}
    assert (pairs[ideal, wrong]["p_uncorrected"], pairs[ideal, wrong]["p"]) == (2 / 2**8, 6 / 2**8)
    assert pairs[ideal, partial]["wins"] == 7 and not pairs[partial, wrong]["significant"]
    assert "0.0234  yes" in run_cli("evaluate", *paths, "--per-query").out


def test_named_runs_are_tested_on_chosen_metric(write_files):
    runs = {"a": [0, 2, 1], "b": [2, 0, 1]}
    result = hw3.evaluate(*write_files(data=LETOR), runs, measure="mrr")
    assert result["pairs"][0]["difference"] == 0.5


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_both_files_may_be_pipes(tmp_path):
    for name, text in (("qrels", QRELS), ("run", IDEAL_RUN)):
        os.mkfifo(pipe := tmp_path / name)
        threading.Thread(target=pipe.write_text, args=[text], daemon=True).start()
    assert hw3.evaluate(tmp_path / "qrels", tmp_path / "run")["ndcg"] == 1


def test_command_imports_neither_jax_nor_an_extra(run_python, write_files):
    paths = write_files(qrels=QRELS, a=IDEAL_RUN, b=IDEAL_RUN)
    import_log = run_python("-X", "importtime", "hw3.py", "evaluate", *paths).stderr
    assert "numpy" in import_log
    assert not any(name in import_log for name in ("jax", "scipy", "pyarrow", "pandas"))


def test_docs_example_runs(root):
    page, namespace = (root / "docs/metrics.md").read_text("utf-8"), {}
    exec(re.search(r"^```python\n(.*?)^```", page, re.S | re.M)[1], namespace)
    assert namespace["metrics"]["unjudged_documents"] == 1
