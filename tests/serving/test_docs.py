"""Runs the examples of docs/serving.md."""

import inspect
import re
import shlex

import pytest
from numpy.testing import assert_allclose

import hw3
from experiments.serving.client import encode_cell


def test_examples_go_from_csv_to_onnx_scores(root, run_cli, products, tmp_path, monkeypatch):
    for module_name in ("jax2onnx", "onnxruntime", "lightgbm", "sklearn", "matplotlib"):
        pytest.importorskip(module_name)
    monkeypatch.chdir(tmp_path)
    products[:500].to_csv("judgments.csv", index=False)
    products[500:].to_csv("held_out.csv", index=False)
    products[580:].drop(columns="grade").iloc[:, ::-1].to_csv("candidates.csv", index=False)
    page, namespace = (root / "docs/serving.md").read_text("utf-8"), {}
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert inspect.getsource(encode_cell) in blocks[1][1]  # `export` verifies this function.
    for language, code in blocks:
        if language == "python":
            exec(code, namespace)
        for command in re.findall(r"^python hw3\.py (.*)", code, re.MULTILINE):
            run_cli(*shlex.split(command))
    expected = hw3.predict("model.npz", "candidates.csv")
    assert_allclose(namespace["scores"], expected, rtol=0, atol=1e-4)
    assert hw3.ndcg(namespace["scores"], products["grade"][580:]) > 0.9
