"""Flags, config files, and unused settings."""

import json

import numpy as np
import pytest

import hw3
from query import Query


@pytest.fixture
def run_json(run_cli):
    return lambda *options: json.loads(run_cli(*options, "--json").out)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", 'data = "{}"\nfold = 2\nalgo = "ranknet"\nepochs = 3\nhidden = [200]\n'),
        ("a.toml", '\ufeffData = "{}"\r\nfold = "2"\r\nalgo = ["ranknet"]\r\nepochs = 3\r\n'),
        ("a.json", '{{"data": "{}", "fold": 2, "algo": "ranknet", "epochs": 3, "l2": null}}'),
    ],
)
def test_config_equals_flags_and_flags_take_precedence(run_json, folds, tmp_path, name, text):
    (config := tmp_path / name).write_bytes(text.format(folds.as_posix()).encode())
    flags = run_json("--data", folds, "--fold", 2, "--algo", "ranknet", "--epochs", 3)
    assert run_json("--config", config)["results"] == flags["results"]
    assert run_json("--epochs", 1, "--config", config)["results"][0]["folds"][0]["epochs"] == 1


def test_train_reads_paths_from_config(run_cli, folds, tmp_path):
    values = {"data": str(folds / "Fold1/train.txt"), "model": str(tmp_path / "m"), "epochs": 2}
    (tmp_path / "c.json").write_text(json.dumps(values))
    assert "epoch 2" in run_cli("train", "--config", tmp_path / "c.json").err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learnig_rate = 1", "unknown key 'learnig_rate' (did you mean learning_rate?)"),
        ("epochs = 2.5", "epochs must be"),
        ("epochs = true", "epochs must be"),
        ("force = 'no'", "true or false"),
        ("data = 3", "data must be text"),
        ("epochs = ", "c.toml: Invalid value"),
    ],
)
def test_invalid_config_is_rejected(run_cli, tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    assert message in run_cli("--config", tmp_path / "c.toml", status=2).err


def test_output_directory_holds_config_that_repeats_run(run_json, folds, tmp_path, monkeypatch):
    monkeypatch.chdir(folds.parent)
    options = [
        "--fold",
        2,
        "--epochs",
        3,
        "--seed",
        4,
        "--learning-rate",
        0.01,
        "--algo",
        "Pairwise",
    ]
    first = run_json("--data", folds.name, *options, "--out", tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    assert run_json("--config", "out/config.toml")["results"] == first["results"]


def test_unused_setting_is_rejected(run_cli, folds):
    options = ["--data", folds, "--fold", 1, "--epochs", 1, "--hidden", 200, "--algo"]
    assert (
        "hidden is not a setting of ranknet+linear"
        in run_cli(*options, "ranknet+linear", status=2).err
    )
    run_cli(*options, "ranknet+linear,ranknet")
    with pytest.raises(ValueError, match=r"did you mean epochs"):
        hw3.cross_validate(folds, epoch=3)


def test_oversized_settings_are_rejected_before_allocation(run_cli):
    assert "seeds must be" in run_cli("--seeds", 1_000_000_000, status=2).err
    assert "hidden must be" in run_cli("--hidden", 99_999, status=2).err
    wide = [Query(1, np.random.default_rng(0).random((2, 100_000)), [0, 1])]
    with pytest.raises(ValueError, match="weights"):
        hw3.train(wide, hidden=9999)
    with pytest.raises(ValueError, match="too long"):
        hw3.train([Query(1, np.ones((90_000, 1)), np.arange(90_000) % 2)], hidden=9999)
