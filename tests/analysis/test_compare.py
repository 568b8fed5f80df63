"""`compare`, on new experiments and on directories that earlier releases saved."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import hw3
from experiments.analysis import plots

FORMAT_2_DIRECTORIES = ("one", "two", "tuned", "clicks-online")


@pytest.fixture(autouse=True)
def stub_plots(monkeypatch):
    monkeypatch.setattr(plots, "render_plots", lambda result: [])


@pytest.fixture
def format_1(root, tmp_path, monkeypatch):
    """Work in a copy of the format 1 fixtures: "one", "two" and their "data.txt"."""
    shutil.copytree(root / "tests/fixtures/format1/out", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def format_2(root, tmp_path, monkeypatch):
    """Work in a copy of the `FORMAT_2_DIRECTORIES` and their "data.txt"."""
    fixtures = root / "tests/fixtures/format2"
    shutil.copytree(fixtures / "out", tmp_path, dirs_exist_ok=True)
    shutil.copy(fixtures / "inputs/unit.train.txt", tmp_path / "data.txt")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_compare(run_cli):
    return lambda *args: json.loads(run_cli("compare", *args, "--json").out)


def read_text(path):
    return Path(path).read_text("utf-8")


def read_json(path):
    return json.loads(read_text(path))


def assert_models_give_saved_scores(directory):
    row_qids = [line.split()[1].removeprefix("qid:") for line in read_text("data.txt").splitlines()]
    run_directories = list(Path(directory).glob("*/fold*"))
    assert run_directories
    for path in run_directories:
        qids = read_json(path / "history.json")["qids"]
        rows = np.concatenate([np.flatnonzero(np.array(row_qids) == qid) for qid in qids])
        scores = hw3.predict(path / "model.npz", "data.txt")[rows]
        np.testing.assert_allclose(scores, np.loadtxt(path / "test.scores.txt"), atol=1e-6)


def test_reads_format_1_with_two_algorithms(run_compare, format_1):
    actual, expected = run_compare("two", "--out", "new"), read_json("two/results.json")
    assert all(actual[key] == expected[key] for key in ("results", "data", "notes"))
    actual, expected = actual["comparison"], expected["comparison"]
    assert actual["means"] == expected["means"]
    for name, interval in expected["intervals"].items():
        assert actual["intervals"][name] == pytest.approx(interval, abs=1e-7)
    assert actual["pairs"] == [pytest.approx(expected["pairs"][0])]
    assert read_text("new/queries.csv") == read_text("two/queries.csv")
    page = read_text("new/report.html")
    assert "<td>21</td><td>0.05</td>" in page and "Gradient mass" not in page
    assert_models_give_saved_scores("two")


def test_reads_format_1_with_two_seeds(run_compare, run_cli, format_1):
    [actual] = run_compare("one", "--out", "new")["results"]
    assert actual["mean_ndcg"] == read_json("one/results.json")["results"][0]["mean_ndcg"]
    assert "2, seed 1" in run_cli("compare", "one").out
    assert "<title>ranknet on data.txt</title>" in read_text("new/report.html")
    assert_models_give_saved_scores("one")


@pytest.mark.parametrize("name", FORMAT_2_DIRECTORIES)
def test_reads_format_2(run_compare, format_2, name):
    actual, expected = run_compare(name, "--out", "new"), read_json(f"{name}/results.json")
    assert all(actual[key] == expected[key] for key in expected.keys() - {"format", "settings"})
    assert actual["settings"]["runs"] == {name: expected["settings"]}
    for path in Path("new").glob("*"):
        if path.suffix in (".csv", ".md"):
            assert read_text(path) == read_text(Path(name, path.name))
    unmarked = re.sub(
        r"\\textbf\{(.*?)\}|\$\^.*?\$|\. Bold: .*(?=\})", r"\1", read_text("new/table.tex")
    )
    assert unmarked == read_text(f"{name}/table.tex")
    assert ("Gradient mass" in read_text("new/report.html")) == (name != "clicks-online")
    assert_models_give_saved_scores(name)


def test_compares_new_experiment_with_format_1(run_compare, run_cli, format_1, tmp_path):
    result = hw3.cross_validate("data.txt", "lambdarank", epochs=2, out="new/two")
    printed = run_compare("two", "new/two")
    means = {entry["algo"]: entry["mean_ndcg"] for entry in printed["results"]}
    assert list(means) == ["pointwise", f"lambdarank ({tmp_path.name}/two)", "lambdarank (new/two)"]
    assert means["lambdarank (new/two)"] == result.mean_ndcg
    assert len(printed["comparison"]["pairs"]) == 3
    assert "version of hw3" in run_cli("--data", "data.txt", "--out", "two", status=2).err


def test_compares_new_experiment_with_format_2(run_compare, format_2):
    hw3.cross_validate("data.txt", fold=1, epochs=1, out="new")
    printed = run_compare("tuned", "clicks-online", "new")
    names = [entry["algo"] for entry in printed["results"]]
    assert names == ["lambdarank (tuned)", "pdgd", "lambdarank (new)"]
    assert (
        read_json("new/held_out.json")["baselines"]
        == read_json("tuned/held_out.json")["references"]
    )


def test_force_replaces_format_2_with_the_same_values(run_compare, run_cli, format_2):
    shutil.copytree("two", "repeated")
    command = ("--config", "two/config.toml", "--data", "data.txt", "--out", "repeated")
    assert "version of hw3" in run_cli(*command, status=2).err
    run_cli(*command, "--force")
    means = [entry["mean_ndcg"] for entry in run_compare("two", "repeated")["results"]]
    assert means[2:] == pytest.approx(means[:2])


def test_equals_one_joint_experiment_and_does_not_import_jax(run_python, root, folds, tmp_path):
    expected = hw3.cross_validate(folds, "pointwise,ranknet", epochs=2).to_dict()
    for name in ("pointwise", "ranknet"):
        hw3.cross_validate(folds, name, epochs=2, out=tmp_path / name)
    command = ["-X", "importtime", root / "hw3.py", "compare", "pointwise", "ranknet", "--json"]
    process = run_python(*command, cwd=tmp_path)
    actual = json.loads(process.stdout)
    assert actual["results"] == expected["results"]
    assert actual["comparison"] == json.loads(json.dumps(expected["comparison"]))
    assert " jax\n" not in process.stderr and " scipy\n" not in process.stderr


def test_rejects_incomparable_or_invalid_directories(run_cli, format_1):
    def get_error(*args):
        return run_cli("compare", *args, status=2).err

    hw3.cross_validate("data.txt", epochs=1, convention="trec", out="trec")
    Path("data.txt").write_text(read_text("data.txt").replace("1:0.86", "1:0.85", 1))
    hw3.cross_validate("data.txt", epochs=1, out="changed")
    assert "different data (data.txt has changed)" in get_error("two", "changed")
    assert "different folds" in get_error("two", "one")
    assert "different conventions" in get_error("two", "trec")
    assert "twice" in get_error("two", "./two")
    assert "its subdirectories changed, one" in get_error(".")
    assert "contains an experiment" in get_error("two", "--out", "two", "--force")
    Path("trec/results.json").unlink()
    assert "not finished" in get_error("trec")
    Path("two/pointwise/fold3/history.json").write_text('{"algo": "pointwise"}')
    assert "history.json: corrupt" in get_error("two")
    Path("changed/run.json").write_text('{"format": 99}')
    assert "saved by a newer hw3" in get_error("changed")


def test_shows_data_sets_side_by_side(run_compare, run_cli, format_1, folds):
    other = hw3.cross_validate(folds, "pointwise", epochs=2, baseline="3", out="other")
    first, second = run_compare("two", "other", "--out", "both")["data_sets"]
    assert first["results"] == read_json("two/results.json")["results"]
    assert second["results"] == other.to_dict()["results"]
    header, *rows = csv.reader(read_text("both/table.csv").splitlines())
    assert header == ["ranker", "data.txt", folds.name]
    assert [row[0] for row in rows[:3]] == ["pointwise", "lambdarank", "3"]
    assert float(rows[0][2]) == other.mean_ndcg and rows[1][2] == rows[2][1] == ""
    assert read_text("both/table.tex").count(r"\textbf") == 2
    assert "pointwise - 3" in run_cli("compare", "two", "other").out
    hw3.cross_validate(folds, "pointwise", epochs=1, fold=1, measure="map", out="map")
    assert "different metrics" in run_cli("compare", "two", "map", status=2).err


def test_replaces_only_its_unmodified_outputs(run_cli, format_1):
    run_cli("compare", "two", "--out", "out")
    run_cli("compare", "one", "--out", "out")
    assert not Path("out/pairs.csv").exists()
    assert len(list(csv.reader(read_text("out/table.csv").splitlines()))) == 2
    Path("out/table.tex").write_text("edited")
    assert "table.tex: exists" in run_cli("compare", "two", "--out", "out", status=2).err
    assert read_text("out/table.tex") == "edited"
    run_cli("compare", "two", "--out", "out", "--force")


def test_documented_commands_run(run_cli, root, format_1):
    section = read_text(root / "docs/experiments.md").partition("## Saved runs")[2]
    lines = [line for line in section.split("```")[1].splitlines() if "python hw3" in line]
    *experiments, comparison = (line.split()[2:] for line in lines)
    for arguments in experiments:
        run_cli(*arguments, "--data", "data.txt", "--fold", 1, "--epochs", 1)
    assert "ranknet (before)" in run_cli(*comparison).out
    assert Path("runs/both/report.html").exists()
