"""`--qrels`, `--baseline`, `--measure` and the out-of-fold run, compared with `evaluate`."""

import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest

import hw3
from experiments.errors import InputError
from query import Query, load_queries

FAST = {"algorithm": "ranknet", "epochs": 2}
COLUMNS = {"qid": "qid", "label": "label", "docid": "doc"}


@pytest.fixture(scope="module")
def collection(tmp_path_factory, make_queries, write_queries):
    """30 queries as a LETOR file and as a table. Their qrels have two more relevant documents."""
    directory, queries = tmp_path_factory.mktemp("collection"), make_queries()
    qrels, rows = {}, [["qid", "doc", "label", *"abcde", "engine"]]
    for query in queries:
        ids = [comment.split()[-1] for comment in query.comments]
        judged = dict(zip(ids, query.labels.astype(int).tolist(), strict=True))
        qrels[query.qid] = dict(reversed(judged.items())) | {"missed": 2, "also-missed": 1}
        for document_id, x in zip(ids, query.features.tolist(), strict=True):
            rows.append([query.qid, document_id, judged[document_id], *x, round(3 * x[0])])
    with open(directory / "table.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    lines = (f"{q} 0 {d} {label}\n" for q, judged in qrels.items() for d, label in judged.items())
    (directory / "qrels.txt").write_text("".join(lines))
    return SimpleNamespace(
        letor=write_queries(directory / "data.txt", queries),
        table=directory / "table.csv",
        qrels=qrels,
        qrels_path=directory / "qrels.txt",
    )


@pytest.mark.parametrize("convention", ["standard", "trec", "letor", "lightgbm"])
def test_evaluate_on_written_runs_agrees_despite_ties(collection, tmp_path, convention):
    pytest.importorskip("pyarrow")
    options = {"ignore": "engine", "baseline": "engine", "convention": convention}
    result = hw3.cross_validate(
        collection.table, qrels=collection.qrels_path, out=tmp_path, **FAST, **COLUMNS, **options
    )
    assert result.algorithms == ["ranknet", "engine"] and result.data["features"] == 5
    for name in result.algorithms:
        run = tmp_path / name / "test.run"
        expected = hw3.evaluate(collection.qrels_path, run, convention=convention)
        assert result[name].mean_ndcg == pytest.approx(expected["ndcg"], abs=1e-12)


def test_qrels_lower_the_values_and_the_output_names_the_ideal(collection, run_cli):
    arguments = "--data", collection.letor, "--algo", "ranknet", "--epochs", 2
    plain = json.loads(run_cli(*arguments, "--json").out)
    judged = json.loads(run_cli(*arguments, "--json", "--qrels", collection.qrels_path).out)
    assert (plain["ideal"], judged["ideal"]) == ("candidates", "qrels")
    for before, after in zip(*(r["results"][0]["folds"] for r in (plain, judged)), strict=True):
        assert after["ndcg"] < before["ndcg"] and after["vali_ndcg"] < before["vali_ndcg"]
    assert "covers only the candidates" in " ".join(run_cli(*arguments).out.split())


def test_baseline_is_tested_saved_and_merged(collection, tmp_path, run_cli):
    arguments = "--data", collection.letor, "--epochs", 2, "--baseline=1,-2", "--json"
    result = json.loads(run_cli(*arguments, "--algo", "ranknet", "--out", tmp_path / "a").out)
    means = {entry["algo"]: entry["mean_ndcg"] for entry in result["results"]}
    queries = load_queries(collection.letor)
    for name, column, sign in (("1", 0, 1), ("-2", 1, -1)):
        expected = np.mean([hw3.ndcg(sign * q.features[:, column], q.labels) for q in queries])
        assert means[name] == pytest.approx(expected)
    assert len(result["comparison"]["pairs"]) == 3
    assert "<td>-2</td>" in (tmp_path / "a/report.html").read_text()
    run_cli(*arguments, "--algo", "pointwise", "--out", tmp_path / "b")
    merged = json.loads(run_cli("compare", tmp_path / "a", tmp_path / "b", "--json").out)
    assert [entry["algo"] for entry in merged["results"]] == ["ranknet", "pointwise", "1", "-2"]
    assert "the numbers 1 to 5" in run_cli(*arguments[:2], "--baseline", "bm25", status=2).err


def test_resumed_experiment_writes_the_same_runs(collection, tmp_path):
    lines = [line.split(" #")[0] + "\n" for line in collection.letor.read_text().splitlines()]
    (data := tmp_path / "shuffled.txt").write_text("".join(lines[1::2] + lines[::2]))
    result = hw3.cross_validate(data, out=tmp_path / "out", seeds=2, **FAST)
    paths = [tmp_path / "out/ranknet" / name for name in ("test.run", "test-seed1.run")]
    values = [hw3.evaluate(data, path)["ndcg"] for path in paths]
    assert values[0] != values[1] and np.mean(values) == pytest.approx(result.mean_ndcg)
    expected = paths[0].read_text()
    paths[0].unlink()
    hw3.cross_validate(data, out=tmp_path / "out", seeds=2, **FAST)
    assert paths[0].read_text() == expected


def test_run_is_omitted_if_ids_are_ambiguous(make_queries, tmp_path, capsys):
    queries = [Query(q.qid, q.features, q.labels, ["same"] * len(q)) for q in make_queries()]
    hw3.cross_validate(queries, out=tmp_path, fold=1, **FAST)
    assert "test.run is not written" in capsys.readouterr().err
    assert (tmp_path / "results.json").exists() and not (tmp_path / "ranknet/test.run").exists()


def test_metrics_use_the_labels_and_queries_of_the_qrels(collection, tmp_path):
    qrels = {
        qid: {document: min(label, 1) for document, label in judged.items()}
        for qid, judged in list(collection.qrels.items())[3:]
    }
    result = hw3.cross_validate(collection.letor, qrels=qrels, out=tmp_path, **FAST)
    expected = hw3.evaluate(qrels, tmp_path / "ranknet/test.run")
    assert result.data["test_queries"] == expected["queries"] == 27
    assert result["ranknet"].mean_over_queries == pytest.approx(expected["ndcg"])
    assert f"{expected['ndcg']:.4f}" in str(result)
    assert "have another label" in result.notes[0] and "lacks 3 of" in result.notes[1]
    with pytest.raises(InputError, match="differs in qrels"):
        hw3.cross_validate(collection.letor, qrels=collection.qrels, out=tmp_path, **FAST)


@pytest.mark.parametrize(
    ("qrels", "message"),
    [({"x": {"D1-0": 1}}, "none of its qids"), ({"1": {"x": 1}}, "none of its documents")],
)
def test_unrelated_qrels_are_rejected(collection, qrels, message):
    with pytest.raises(InputError, match=message):
        hw3.cross_validate(collection.letor, qrels=qrels, **FAST)


@pytest.mark.parametrize(
    ("measure", "title", "key", "k"),
    [
        ("NDCG@3", "NDCG@3", "ndcg", 3),
        ("map", "MAP", "map", 10),
        ("p@5", "P@5", "precision", 5),
        ("err", "ERR@10", "err", 10),
    ],
)
def test_measure_is_validated_and_reported(folds, measure, title, key, k):
    def compute_expected(model, role):
        path = folds / f"Fold1/{role}.txt"
        return pytest.approx(hw3.evaluate(path, model.predict(path), k=k)[key])

    result = hw3.cross_validate(folds, fold=1, measure=measure, **FAST)
    [run] = result.folds
    assert result.metric == title and result.mean_ndcg == compute_expected(run.model, "test")
    assert max(run.vali_curve) == compute_expected(run.model, "vali")
    model = hw3.train(folds / "Fold1/train.txt", folds / "Fold1/vali.txt", measure=measure, **FAST)
    assert model.settings["metric"] == title
    assert model.settings["vali_ndcg"] == compute_expected(model, "vali")


@pytest.mark.parametrize("measure", ["auc", "ndcg@0", "ndcg@", "ndcg@1.5"])
def test_unknown_measure_is_rejected(run_cli, measure):
    assert "measure must be ndcg, map" in run_cli("--measure", measure, status=2).err
