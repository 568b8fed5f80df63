"""The examples of the pages on clicks and federated learning, and those of release 0.2.0."""

import re
import runpy
import shlex
import shutil

import pytest

import hw3
from experiments.cli import parse_command_line

RELEASE_DIRECTORY = "tests/fixtures/release-0.2.0"
# Other tests run these commands, so here they are only parsed.
SLOW_COMMANDS = ("learn --data data/", "online", "federated", "server", "client")
BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
WALKTHROUGH_PATTERN = re.compile(r"## From a log to a served model\n.*?\n(?=## )", re.DOTALL)


def test_walkthrough_ends_in_decision_and_served_model(root, run_cli, folds, tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    pytest.importorskip("lightgbm")
    monkeypatch.chdir(tmp_path)
    shutil.copy(folds / "Fold1/train.txt", ".")
    [text] = WALKTHROUGH_PATTERN.findall((root / "docs/clicks.md").read_text(encoding="utf-8"))
    outputs = [
        run_cli(*shlex.split(line)).out
        for line in re.findall(r"^python hw3.py (.*)", text, re.MULTILINE)
    ]
    assert re.search(r"network.npz +logged .* the first is better", outputs[-2])
    better, worse = (
        hw3.evaluate("train.txt", hw3.predict(path, "train.txt"))["ndcg"]
        for path in re.findall(r"(\w+\.npz) +(\w+\.npz) ", outputs[-2])[0]
    )
    assert better > worse  # The true labels agree with the order of the two models.
    exec(dict(BLOCK_PATTERN.findall(text))["python"], namespace := {})
    expected = list(map(float, run_cli("predict", "trees.npz", "april.csv").out.split()[:10]))
    assert namespace["scores"] == pytest.approx(expected, abs=1e-5)


def test_current_and_released_examples(root, run_clicks, run_cli, folds, tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(folds / "Fold1", ".", dirs_exist_ok=True)
    shutil.copytree(folds, "data/mq2008")
    pages = [root / "docs/clicks.md", root / "docs/federated.md"]
    pages.append(root / RELEASE_DIRECTORY / "examples/clicks.md")
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    blocks = BLOCK_PATTERN.findall(WALKTHROUGH_PATTERN.sub("", text))
    for language, code in dict.fromkeys(blocks):  # A block that both pages have runs once.
        if language == "python":
            exec(code, {})
        elif language == "toml":
            (tmp_path / "user.toml").write_text(code)
            flags = ["--data", "test.txt", "--config", "user.toml", "--out", "log"]
            assert "120 pages" in run_clicks("simulate", *flags).out
        elif not language:
            (tmp_path / "shoes").write_text(code)
            assert "on 2 pages" in run_clicks("fit", "shoes", "shoes").out
        for program, line in re.findall(r"^python (hw3.py|-m \S+) (.*)", code, re.MULTILINE):
            arguments = ["clicks"] * (program != "hw3.py") + shlex.split(line)
            if line.startswith(SLOW_COMMANDS):
                parse_command_line(arguments)
            else:
                assert run_cli(*arguments).out


def test_released_lesson_runs(root, tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib").use("Agg")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(root / RELEASE_DIRECTORY / "lessons/4_position_bias.py")
    output = capsys.readouterr().out
    assert "naive ranks them A" in output and "ips ranks them F H E" in output
