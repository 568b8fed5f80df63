"""Runs the examples of docs/training.md, and loads the model of its custom scorer."""

import io
import json
import os
import re
import shlex
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hw3
from experiments.errors import InputError


@pytest.fixture
def blocks(root, products, tmp_path, monkeypatch):
    """The page's code blocks by language, in a directory with the tables that they name."""
    monkeypatch.chdir(tmp_path)
    products[:300].to_csv("judgments.csv", index=False)
    products[300:].to_csv("new.csv", index=False)
    page = (root / "docs/training.md").read_text("utf-8")
    pattern = r"(?ms)^```{}\n(.*?)^```"
    return {name: "".join(re.findall(pattern.format(name), page)) for name in ("sh", "python")}


def test_commands_run(blocks, run_cli):
    pytest.importorskip("lightgbm")
    for command in re.findall(r"(?m)^python hw3\.py (.*)", blocks["sh"]):
        run_cli(*shlex.split(command), "--leaves", 4)
    assert hw3.load_model("updated.npz").settings["monotone"] == ["bm25:+1", "day:-1"]


def test_model_of_custom_scorer_loads_only_with_its_code(blocks, run_cli, monkeypatch):
    monkeypatch.setitem(hw3.RANKERS, "centered", None)  # Removes the example's entry afterwards.
    exec(blocks["python"], namespace := {})
    scores, scorer = namespace["scores"], namespace["SCORER"]
    assert np.ptp(scores) > 0.01
    assert_array_equal(scores, namespace["model"].predict("new.csv"))
    output = json.loads(run_cli("predict", "centered.npz", "new.csv", "--json").out)
    assert_array_equal(np.float32(output["scores"]), scores)

    monkeypatch.delitem(hw3.RANKERS, "centered")
    assert "pass scorer=" in run_cli("predict", "centered.npz", "new.csv", status=2).err
    assert_array_equal(hw3.load_model("centered.npz", scorer).predict("new.csv"), scores)
    edited = replace(scorer, apply=lambda *args: -scorer.apply(*args))
    with pytest.raises(InputError, match="gives other scores"):
        hw3.load_model("centered.npz", edited)


@pytest.mark.parametrize(
    ("params", "message"),
    [({"layer": {"w": np.ones(5)}}, "flat dict"), ({"scaling/w": np.ones(5)}, "reserve")],
)
def test_parameters_that_model_file_cannot_store_are_rejected(params, message, make_queries):
    base = hw3.RANKERS["ranknet"]
    ranker = replace(base, scorer=replace(base.scorer, init=lambda rng, sizes: params))
    with pytest.raises(InputError, match=message):
        hw3.train(make_queries(), algorithm=ranker, epochs=1)


def test_pickled_array_in_model_file_is_not_executed(root, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    np.save(content := io.BytesIO(), np.array([CreatesDirectory()], object))
    path = tmp_path / "model.npz"
    path.write_bytes((root / "tests/fixtures/format1/lambdarank.npz").read_bytes())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("extra.npy", content.getvalue())
    with pytest.raises(InputError, match="not an hw3 model file"):
        hw3.load_model(path)
    assert not (tmp_path / "executed").exists()
