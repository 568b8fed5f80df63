"""`predict` on tables, and the files that it writes."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hw3
from experiments.data.scaling import Scaling
from experiments.io.tabular.reader import read_table
from experiments.storage import model_file
from query import Queries, Query

pandas = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

ROW_COUNT = 480
QIDS = np.arange(ROW_COUNT) // 16
COLUMNS = {"qid": "query", "label": "grade", "ignore": "doc"}


@pytest.fixture(scope="module")
def frame():
    """Three numbers and two categories make five inputs, as in other tests' compiled code."""
    x = np.random.default_rng(0).random((ROW_COUNT, 5))
    columns = {
        "query": [f"0{qid}" for qid in QIDS],
        "doc": ["=1+1", 'say "a,b"', *(f"d{row}" for row in range(2, ROW_COUNT))],
        "grade": np.digitize(x[:, 0] + (x[:, 3] > 0.5), [0.8, 1.5]),
        "bm25": (30 * x[:, 0]).round(4),
        "price": np.where(x[:, 1] > 0.9, np.nan, np.exp(9 * x[:, 1]).round(2)),
        "in_stock": x[:, 2] > 0.5,
        "condition": np.where(x[:, 3] > 0.5, "new", "used"),
    }
    return pandas.DataFrame(columns)


@pytest.fixture(scope="module")
def model(frame):
    return hw3.train(frame, epochs=20, **COLUMNS)


@pytest.fixture(autouse=True)
def working_directory(frame, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.npz")
    frame.to_csv("rows.csv", index=False)


def test_score_does_not_depend_on_other_rows(frame, model):
    scores = model.predict(frame)
    assert hw3.evaluate(frame, scores, qid="query", label="grade")["ndcg"] > 0.98
    for rows in (slice(3, 4), slice(0, 8), slice(0, 16)):
        assert_allclose(model.predict(frame[rows]), scores[rows], atol=1e-6)
        assert_allclose(model.predict(frame[rows].drop(columns="query")), scores[rows], atol=1e-6)


def test_columns_are_matched_by_name(frame, model):
    scores, names = model.predict(frame), ["condition", "price", "in_stock", "bm25"]
    shuffled = frame[[*names, "query"]].assign(other="x").rename(columns=str.upper)
    assert_array_equal(hw3.predict(model, shuffled), scores)
    assert_array_equal(model.predict(Queries.from_arrays(frame[names], frame.grade, QIDS)), scores)
    assert_array_equal(model.predict(frame[names], qid=QIDS), scores)
    assert_array_equal(model.predict(pytest.importorskip("polars").from_pandas(shuffled)), scores)


def test_rejects_missing_column(frame, model):
    incomplete = frame.drop(columns=["price", "doc"])
    for data in (incomplete, [Query(1, incomplete)]):
        with pytest.raises(ValueError, match="column 'price'"):
            model.predict(data)
    with pytest.raises(ValueError, match="the rows have 3 features, but the model has 4"):
        model.predict(np.ones((2, 3)))


def test_query_relative_model_requires_qids(frame, model):
    query_relative = replace(model, scaling=Scaling.fit("query", model.read(frame)))
    with pytest.raises(ValueError, match="needs their qids"):
        query_relative.predict(frame.drop(columns="query"))


def test_output_table_has_input_cells_score_and_rank(run_cli, frame, model):
    scores = model.predict(frame)
    ranks = frame.assign(score=scores).groupby("query").score.rank("first", ascending=False)
    assert run_cli("predict", "model.npz", "rows.csv", "--out", "out.csv").out == ""
    inputs, outputs = (Path(name).read_text().splitlines() for name in ("rows.csv", "out.csv"))
    assert outputs[0] == inputs[0] + ",score,rank"
    assert outputs[1].startswith(inputs[1].replace("=1+1", "'=1+1"))
    assert all(map(str.startswith, outputs[2:], inputs[2:], strict=True))

    run_cli("predict", "model.npz", "out.csv", "--out", "out.parquet")
    parquet = pandas.read_parquet("out.parquet")
    assert_array_equal(parquet["score_2"], scores)
    assert parquet["rank_2"].tolist() == ranks.tolist() == parquet["rank"].astype(int).tolist()
    assert (parquet["query"][0], parquet["bm25"][0]) == ("00", frame["bm25"][0])
    result = json.loads(run_cli("predict", "model.npz", "out.parquet", "--json").out)
    assert_array_equal(np.float32(result["scores"]), scores)


def test_gzipped_outputs_read_back(frame, model):
    scores = hw3.predict(model, frame, out="frame.tsv.gz", trec="run.txt.gz")
    assert_array_equal(np.float32(pandas.read_csv("frame.tsv.gz", sep="\t")["score"]), scores)
    expected = hw3.evaluate(frame, scores, qid="query", label="grade")
    assert hw3.evaluate(frame, "run.txt.gz", qid="query", label="grade") == expected


@pytest.mark.parametrize("name", ["a.jsonl", "a.feather", "a.csv.zst", "a.tsv.zip", "a.pq.zip"])
def test_output_format_follows_suffix(frame, model, name):
    scores, table = hw3.predict(model, "rows.csv", out=name), read_table(name)
    assert_array_equal(np.float32(table.read_numbers("score")), scores)
    assert_array_equal(table.read_numbers("price"), frame["price"])
    assert table.read_strings("query") == frame["query"].tolist()


def test_rows_are_ranked_by_qid_column_with_another_name(run_cli, frame):
    frame.rename(columns={"query": "query_id"}).to_csv("renamed.csv", index=False)
    run_cli("predict", "model.npz", "renamed.csv", "--out", "out.csv")
    assert pandas.read_csv("out.csv")["rank"].max() == 16


def test_output_keeps_spreadsheet_dialect(run_cli, frame, model):
    dialect = {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}
    frame.drop(columns="grade").to_csv("german.csv", index=False, **dialect)
    run_cli("predict", "model.npz", "german.csv", "--out", "out.csv", "--trec", "run.txt")
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbfquery;doc;")
    scores = model.predict(frame)
    assert_array_equal(np.float32(pandas.read_csv("out.csv", **dialect)["score"]), scores)
    top_document = frame.doc[scores[:16].argmax()].replace(" ", "%20")
    assert Path("run.txt").read_text().startswith(f"00 Q0 {top_document} 1 ")


def test_letor_input_gives_table_of_ids(run_cli, model, write_file):
    rows = ["0 qid:b 1:1 2:5 # x", "0 qid:a 1:9 2:5 # y", "0 qid:b 1:29 2:5 # z"]
    run_cli("predict", "model.npz", write_file("rows.txt", "\n".join(rows)), "--out", "out.csv")
    table = pandas.read_csv("out.csv")
    assert table.drop(columns="score").values.tolist() == [
        ["b", "x", 2],
        ["a", "y", 1],
        ["b", "z", 1],
    ]
    assert_array_equal(np.float32(table["score"]), model.predict("rows.txt"))


@pytest.mark.parametrize(
    ("flag", "name"),
    [("--out", "scores.txt"), ("--out", "a.csv"), ("--out", "a.parquet"), ("--trec", "run.txt")],
)
def test_replaces_only_unmodified_outputs(run_cli, flag, name):
    command, path = ["predict", "model.npz", "rows.csv", flag], Path(name)
    run_cli(*command, name)
    run_cli(*command, name)
    content = path.read_bytes()
    for other_path, other_content in ((Path(f"copy-{name}"), content), (path, content + b"\n")):
        other_path.write_bytes(other_content)
        assert "--force" in run_cli(*command, other_path, status=2).err
        assert other_path.read_bytes() == other_content
        run_cli(*command, other_path, "--force")
        assert other_path.read_bytes() == content
    for input_name in ("rows.csv", "model.npz"):
        assert "also an input" in run_cli(*command, input_name, "--force", status=2).err


@pytest.mark.parametrize(
    ("flag", "content"), [("--out", "0.123456791\n-1.5\n"), ("--trec", "1 Q0 d1 1 0.5 hw3\n")]
)
def test_does_not_replace_output_of_another_tool(run_cli, write_file, flag, content):
    path = write_file("theirs.txt", content)
    assert "--force" in run_cli("predict", "model.npz", "rows.csv", flag, path, status=2).err
    assert path.read_text() == content


def test_rejects_model_with_invalid_header():
    arrays, settings, _ = model_file.load_model("model.npz", "ranking")
    model_file.save_model("model.npz", "ranking", arrays, settings | {"scaling": {"x": 1}})
    with pytest.raises(ValueError, match="corrupt model file"):
        hw3.load_model("model.npz")


def test_docs_examples_run(run_cli, frame, root):
    frame.to_csv("judgments.csv", index=False)
    frame.drop(columns="grade").to_csv("new.csv", index=False)
    page, namespace = (root / "docs/tables.md").read_text("utf-8"), {}
    for arguments in map(shlex.split, re.findall(r"^python hw3\.py (.*)", page, re.M)):
        run_cli(*arguments, *(["--epochs", 2] if "--label" in arguments else []))
    for code in re.findall(r"^```python\n(.*?)^```", page, re.S | re.M):
        exec(code, namespace)
    assert Path("ranked.csv").read_text().partition("\n")[0].endswith("condition,score,rank")
    assert namespace["new"]["score"].std() > 0
