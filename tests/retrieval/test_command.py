"""The command `features`: the layouts that it reads, and the tables that it writes."""

import gzip
import json
import shutil

import numpy as np
import pytest

pytest.importorskip("bm25s")

from experiments.io.sources import read_dataset

DOCUMENT, QUERY = '{"_id": "d", "text": "wing"}\n', '{"_id": "q", "text": "wings"}\n'
FILES = {"corpus.jsonl": DOCUMENT, "queries.jsonl": QUERY, "qrels.txt": "q 0 d 1\n"}


@pytest.fixture
def run_features(run_cli, tmp_path):
    """Run `features` on `FILES` with some replaced, and return the result and the rows."""

    def run(files, *args, status=0):
        for name, text in (FILES | files).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            if text is not None:
                content = text.encode()
                (tmp_path / name).write_bytes(gzip.compress(content) if ".gz" in name else content)
        result = run_cli("features", tmp_path, "--out", tmp_path / "t.jsonl", *args, status=status)
        lines = [] if status else (tmp_path / "t.jsonl").read_text("utf-8").splitlines()
        return result, list(map(json.loads, lines))

    return run


def test_formats_hold_same_dataset(run_cli, collection, tmp_path):
    datasets = []
    for name in ("t.parquet", "t.csv.gz", "t.tsv", "t.jsonl", "t.feather"):
        result = run_cli("features", collection, "--out", tmp_path / name, "--depth", 5, "--json")
        datasets.append(read_dataset(tmp_path / name, qid="qid", label="label", docid="docid"))
        report = json.loads(result.out)
        assert (report["queries"], report["rows"]) == (30, datasets[-1].row_count)
        assert report["features"] == list(datasets[-1].schema.names)
        np.testing.assert_allclose(datasets[-1].features, datasets[0].features, rtol=1e-7)
        np.testing.assert_array_equal(datasets[-1].labels, datasets[0].labels)


def test_beir_layout_uses_test_split_unless_another_is_named(run_features, tmp_path):
    header = "query-id\tcorpus-id\tscore\n"
    files = {"qrels.txt": None, "corpus.jsonl": None, "corpus.jsonl.gz": DOCUMENT}
    files |= {"qrels/test.tsv": f"{header}q\td\t1\n", "qrels/train.tsv": f"{header}q\td\t2\n"}
    result, [row] = run_features(files)
    assert row["label"] == 1
    assert "using qrels/test.tsv" in result.err
    assert run_features(files, "--qrels", tmp_path / "qrels/train.tsv")[1][0]["label"] == 2


def test_new_queries_do_not_get_labels_of_same_qids(run_features, tmp_path):
    files = {"new.jsonl": '{"query_id": "q", "query": "wing"}'}
    _, [row] = run_features(files, "--queries", tmp_path / "new.jsonl")
    assert list(row)[:3] == ["qid", "docid", "bm25"]


def test_ids_with_spaces_and_formulas_survive_csv(run_cli, write_json_lines, tmp_path):
    ids = ["=1+1", 'a "b", c', "007"]
    write_json_lines(tmp_path / "corpus.jsonl", [{"_id": i, "text": "wing \ud800"} for i in ids])
    (tmp_path / "queries.jsonl").write_text(QUERY)
    (tmp_path / "qrels.json").write_text(json.dumps({"q": dict(zip(ids, [1, 2, 3], strict=True))}))
    run_cli("features", tmp_path, "--out", tmp_path / "t.csv")
    options = {"qid": "qid", "label": "label", "docid": "docid", "keep_comments": True}
    dataset = read_dataset(tmp_path / "t.csv", **options)
    assert np.array(dataset.comments)[np.argsort(dataset.labels)].tolist() == ids


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"corpus.jsonl": None}, "has no corpus.jsonl"),
        ({"queries.jsonl": None}, "has no queries.jsonl"),
        ({"corpus.jsonl.gz": DOCUMENT}, "has both corpus.jsonl and corpus.jsonl.gz"),
        ({"corpus.jsonl": ""}, "holds no rows"),
        ({"corpus.jsonl": DOCUMENT * 2}, "line 2: the id 'd' is also on line 1"),
        ({"corpus.jsonl": DOCUMENT + '{"text": "a"}'}, "line 2: expected an object"),
        ({"corpus.jsonl": '{"_id": 1.5, "text": "a"}'}, "must be text or an integer, got 1.5"),
        ({"corpus.jsonl": '{"_id": "d", "year": 1}'}, "expected 1 to 32 text fields, got 0"),
        ({"corpus.jsonl": '{"_id": "d", "text": "the"}'}, "no words other than stopwords"),
        ({"corpus.jsonl": '{"_id": "d", "a b": "x", "a-b": "y"}'}, "differ only in"),
        ({"queries.jsonl": '{"_id": "q", "body": "wing"}'}, "query 'q' has no text"),
        ({"queries.jsonl": '{"_id": "q", "text": "river"}'}, "no query has a word of the corpus"),
        ({"qrels.txt": "1 0 d 1"}, "judges none of the queries; its qids are '1'"),
        ({"qrels.txt": "q 0 D 1"}, "judges none of the documents; its ids are 'D'"),
        ({"qrels.txt": "q 0 d 1\nq 0 d 0"}, "has the document id 'd' twice"),
        ({"qrels.txt": None, "a.qrels": "", "b.qrels": ""}, "select one with --qrels"),
        ({"t.jsonl": "mine"}, "not overwritten"),
    ],
)
def test_invalid_collection_is_rejected(run_features, files, message):
    assert message in run_features(files, status=2)[0].err


def test_output_must_be_table_and_no_input(run_cli, collection, tmp_path):
    shutil.copytree(collection, tmp_path, dirs_exist_ok=True)
    for name, message in {"t.xlsx": "must end in", "corpus.jsonl": "is also an input"}.items():
        result = run_cli("features", tmp_path, "--out", tmp_path / name, "--force", status=2)
        assert message in result.err
