"""The commands and the example of docs/search.md."""

import gzip
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from experiments.analysis import plots

pytest.importorskip("bm25s")
pytest.importorskip("lightgbm")
pandas = pytest.importorskip("pandas")

PAGE = (Path(__file__).parents[2] / "docs/search.md").read_text("utf-8")
SCRIPT = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).replace("\\\n", "")
COMMANDS = [shlex.split(line.removeprefix("python hw3.py")) for line in SCRIPT.splitlines()]
COMMANDS = [[*command, "--epochs", 5] if "--algo" in command else command for command in COMMANDS]


@pytest.fixture(autouse=True)
def work_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "render_plots", lambda result: [])  # Slow, and tested elsewhere.
    monkeypatch.chdir(tmp_path)
    Path("data/cranfield").mkdir(parents=True)


def run_experiment(run_cli):
    """Run the first three commands. Return the experiment's NDCG by name, and `evaluate`'s."""
    _, experiment, evaluation = (json.loads(run_cli(*c, "--json").out) for c in COMMANDS[:3])
    return {row["algo"]: row["mean_ndcg"] for row in experiment["results"]}, evaluation["ndcg"]


def test_commands_go_from_collection_to_exported_reranker(run_cli, collection):
    xgboost = pytest.importorskip("xgboost")
    for path in collection.iterdir():  # The example's query has the word "2".
        content = path.read_bytes().replace(b" w2 ", b" 2 ")
        Path(f"data/cranfield/{path.name}.gz").write_bytes(gzip.compress(content))
    Path("new.jsonl").write_text('{"_id": "new", "text": "w5 w17 w80"}\n')
    assert len(COMMANDS) < 10
    ndcg, evaluated_ndcg = run_experiment(run_cli)
    assert ndcg["lambdamart"] == pytest.approx(evaluated_ndcg)
    assert ndcg["lambdamart"] > ndcg["bm25"] + 0.05
    for command in COMMANDS[3:]:
        run_cli(*command)
    ranked, booster = pandas.read_csv("ranked.csv"), xgboost.Booster(model_file="reranker.json")
    scores = booster.inplace_predict(ranked[booster.feature_names])
    np.testing.assert_allclose(scores, ranked["score"], atol=1e-4)
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], namespace := {})
    assert namespace["candidates"]["score"].nunique() > 1


def test_reranker_beats_bm25_on_cranfield(run_cli, real_data):
    for path in (real_data / "cranfield").iterdir():
        path.copy_into("data/cranfield")
    ndcg, evaluated_ndcg = run_experiment(run_cli)
    assert ndcg["lambdamart"] == pytest.approx(evaluated_ndcg)
    assert ndcg["bm25"] >= 0.385
    assert ndcg["lambdamart"] >= 0.46
