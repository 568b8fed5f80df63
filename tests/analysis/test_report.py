"""The report: its page, plots and tables."""

import csv
import re
import sys

import numpy as np
import pytest

import hw3
from experiments.analysis import plots, report
from experiments.analysis.report_tables import create_gradient_table, create_worst_query_table
from experiments.console.tables import Table
from experiments.harness.results import ExperimentResult, HeldOutQueries
from experiments.harness.runs import AlgorithmResult, Run
from query import Query

MARKUP_TEXTS = ["<script>", "=1+1", "|", "a_b%", r"$\x$"]


@pytest.fixture
def err_result():
    """A result with another metric, additional curves, and a query with no relevant document."""
    metrics = {"ERR-IA": np.array([0.6, 0.0, 0.3])}
    curves = {"generator": [3.0, 2.0], "discriminator": [1.0, 1.5]}
    run = Run("irgan", 1, 0, "ERR-IA", metrics, 2, 2, vali_curve=[0.1, 0.2], curves=curves)
    held_out = HeldOutQueries(1, ["a", "b", "c"], [5, 6, 7], [2, 0, 1])
    data = {"name": "C:\\sets\\topics", "synthetic": False, "test_queries": 3}
    return ExperimentResult([AlgorithmResult("irgan", [run], 0.3)], [held_out], data)


def test_report_is_self_contained_and_escapes_user_text(
    run_cli, make_queries, write_folds, tmp_path, monkeypatch
):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    name, out = "=1+1|<script>a_b%", tmp_path / "out"
    queries = [
        Query(f"{MARKUP_TEXTS[index % 5]}{index}", query.features, query.labels)
        for index, query in enumerate(make_queries())
    ]
    write_folds(tmp_path / name, queries)
    printed = run_cli("--data", name, "--algo", "all", "--epochs", 3, "--out", out).out
    assert all(text in printed for text in ("not significant", "random order", "95%"))
    page = (out / "report.html").read_text("utf-8")
    assert "<script" not in page and "=1+1|&lt;script&gt;a_b%" in page
    assert "--algo all" in page and "jax " in page
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * 12
    plot_names = {path.relative_to(out).as_posix() for path in out.glob("figures/*.png")}
    assert len(plot_names) == 12
    assert plot_names < set(report.list_file_names(["pointwise", "ranknet", "lambdarank"]))
    assert r"=1+1\|&lt;script&gt;a\_b%" in (out / "table.md").read_text()
    latex = (out / "table.tex").read_text()
    assert r"=1+1\textbar{}\textless{}script\textgreater{}a\_b\%" in latex
    for path in out.glob("*.csv"):
        rows = list(csv.reader(path.read_text().splitlines()))
        assert len({len(row) for row in rows}) == 1
        assert not any(cell.startswith("=") for row in rows for cell in row)


def test_table_keeps_negative_numbers_and_escapes_control_characters():
    table = Table(["a", "b"], [["-x", -0.5], ["\x1b[2J\n", None]])
    assert table.to_csv() == "a,b\n'-x,-0.5\n\\x1b[2J\\n,\n"
    assert "\x1b" not in table.to_text()


def test_report_of_one_algorithm_shows_network_and_gradient(folds, tmp_path):
    pytest.importorskip("matplotlib")
    hw3.cross_validate(folds, "ranknet", fold=1, epochs=2, learning_rate=0.002, out=tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"<title>ranknet on {folds.name}</title>" in page
    assert "<td>200</td><td>1,401</td><td>0.002</td>" in page
    assert "random order" in page and "Significance tests" not in page
    stems = {path.stem for path in tmp_path.glob("figures/*")}
    assert stems == {"curves-ranknet", "cutoffs", "gradients", "means", "training-ranknet-loss"}


def test_gradient_mass_with_one_relevant_document_in_16(make_queries, tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "render_plots", lambda result: [])
    queries = [Query(q.qid, q.features, np.eye(16)[0]) for q in make_queries(sizes=(16, 17))]
    uniform = hw3.from_lambdas(lambda labels, scores: np.ones(len(labels)), "uniform")
    result = hw3.cross_validate(queries, ["ranknet", uniform], epochs=1, out=tmp_path)
    ranknet_row, uniform_row = create_gradient_table(result).rows
    # A pair's lambda has the same magnitude for both of its documents.
    assert ranknet_row[2:] == pytest.approx([0.5, 1 / 16])
    assert uniform_row[1:] == pytest.approx([10 / 16, 1 / 16, 1 / 16])


def test_report_shows_another_metric_and_additional_curves(err_result):
    pytest.importorskip("matplotlib")
    files = report.render_report(err_result)
    names = {f"figures/training-irgan-{name}.png" for name in ("generator", "discriminator")}
    assert names < files.keys()
    assert "irgan on topics" in files["report.html"] and "NDCG@" not in files["report.html"]


def test_worst_queries_have_a_relevant_document(err_result):
    table = create_worst_query_table(err_result, "irgan")
    assert table.rows == [["c", 1, 7, 1, 0.3], ["a", 1, 5, 2, 0.6]]


def test_report_without_matplotlib_names_the_extra(err_result, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    files = report.render_report(err_result)
    assert files.keys() == {"report.html", "queries.csv", "table.csv", "table.md", "table.tex"}
    assert "no plots" in files["report.html"] and ".[plot]" in files["report.html"]
