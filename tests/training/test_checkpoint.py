"""An interrupted command resumes, and ends with the model of an uninterrupted one."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import optax
import pytest

import hw3
from experiments.training import checkpoint, step


class InterruptionError(Exception):
    pass


@pytest.fixture
def epochs(monkeypatch):
    """Counts trained epochs, and interrupts after `limit`. Every epoch writes a checkpoint."""
    for name in ("INITIAL_DELAY_SECONDS", "MIN_INTERVAL_SECONDS", "INTERVAL_FRACTION"):
        monkeypatch.setattr(checkpoint, name, 0)
    counter = SimpleNamespace(count=0, limit=np.inf)

    def run_counted_epoch(*arguments):
        if counter.count >= counter.limit:
            raise InterruptionError
        counter.count += 1
        return step.run_epoch(*arguments)

    monkeypatch.setattr(step.fit, "__defaults__", (run_counted_epoch,))
    return counter


@pytest.fixture
def interrupt(run_cli, epochs):
    def run_until(limit, *arguments):
        epochs.count, epochs.limit = 0, limit
        with pytest.raises(InterruptionError):
            run_cli(*arguments)
        epochs.count, epochs.limit = 0, np.inf

    return run_until


def assert_models_equal(actual_path, expected_path):
    actual, expected = hw3.load_model(actual_path), hw3.load_model(expected_path)
    assert actual.settings == expected.settings
    np.testing.assert_equal(dict(actual.params), dict(expected.params))


@pytest.mark.parametrize(
    ("options", "has_validation"),
    [
        (["--epochs", 9, "--patience", 0], True),
        (["--patience", 4], False),  # Several runs on holdouts, and then one on all queries.
        (["--algo", "recommended", "--epochs", 3], True),
        (["--algo", "blend", "--epochs", 3], True),
    ],
)
def test_train_resumes_to_same_model(
    options, has_validation, run_cli, interrupt, epochs, folds, tmp_path
):
    if "blend" in options:
        pytest.importorskip("lightgbm")
    validation = ["--vali", folds / "Fold1/vali.txt"] if has_validation else []
    command = ["train", folds / "Fold1/train.txt", *validation, *options, "--model"]
    run_cli(*command, tmp_path / "expected.npz")
    total = epochs.count
    interrupt(total - 1, *command, tmp_path / "actual.npz")
    assert "resuming" in run_cli(*command, tmp_path / "actual.npz").err
    assert epochs.count <= (
        2 if has_validation else 7
    )  # The first epoch of each run, and the last.
    assert_models_equal(tmp_path / "actual.npz", tmp_path / "expected.npz")
    assert not list(tmp_path.glob(".*.checkpoints"))


@pytest.mark.parametrize("has_output_directory", [True, False])
def test_experiment_resumes_to_same_result(
    has_output_directory, run_cli, interrupt, epochs, folds, tmp_path
):
    command = ["--data", folds, "--fold", 2, "--epochs", 8, "--json"]
    expected = json.loads(run_cli(*command).out)["results"]
    command += ["--out", tmp_path / "out"] if has_output_directory else []
    interrupt(6, *command)
    assert json.loads(run_cli(*command).out)["results"] == expected
    assert epochs.count == 1 + 2


@pytest.mark.parametrize("change", ["option", "label", "corrupt file"])
def test_stale_or_corrupt_checkpoint_is_not_used(
    change, run_cli, interrupt, epochs, folds, tmp_path
):
    data, text = tmp_path / "train.txt", (folds / "Fold1/train.txt").read_text()
    data.write_text(text)
    command = ["train", data, "--epochs", 8, "--model"]
    interrupt(6, *command, tmp_path / "actual.npz")
    if change == "option":
        command[2:2] = ["--learning-rate", 0.002]
    elif change == "label":
        data.write_text("3" + text[1:])
    else:
        [path] = tmp_path.glob(".actual.npz.checkpoints/*-4.checkpoint")
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 0xFF
        path.write_bytes(content)
    run_cli(*command, tmp_path / "actual.npz")
    assert epochs.count == (1 + 5 if change == "corrupt file" else 8)
    run_cli(*command, tmp_path / "expected.npz")
    assert_models_equal(tmp_path / "actual.npz", tmp_path / "expected.npz")


def test_python_call_without_output_writes_no_checkpoint(epochs, folds, monkeypatch):
    writes = []
    monkeypatch.setattr(checkpoint.CheckpointStore, "write", lambda *args: writes.append(args))
    hw3.cross_validate(folds, fold=1, epochs=3)
    assert not writes
    replace(hw3.WORKBENCH, command_line="hw3").cross_validate(folds, fold=1, epochs=3)
    assert len(writes) == 2


def test_edit_that_takes_effect_after_first_epoch_starts_new_run(epochs, folds, tmp_path):
    def create_ranker(late_factor):
        schedule = optax.piecewise_constant_schedule(1e-3, {40: late_factor})  # 18 steps an epoch
        return replace(hw3.RANKERS["pointwise"], make_optimizer=lambda _: optax.adam(schedule))

    options = {"fold": 1, "epochs": 6, "out": tmp_path, "force": True}
    epochs.limit = 5
    with pytest.raises(InterruptionError):
        hw3.cross_validate(folds, create_ranker(0.1), **options)
    epochs.count, epochs.limit = 0, np.inf
    (unrelated := tmp_path / ".checkpoints/other.checkpoint").write_text("not written by hw3")
    hw3.cross_validate(folds, create_ranker(0.5), **options)
    assert epochs.count == 6
    assert list(unrelated.parent.iterdir()) == [unrelated]
