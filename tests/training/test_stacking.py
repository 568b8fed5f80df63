"""The programs for an accelerator give the CPU's results."""

import threading
from dataclasses import replace

import jax
import numpy as np
import pytest

import hw3
from experiments.training import stacking


@pytest.fixture
def stack_sizes(monkeypatch):
    """The number of runs in each stacked call."""
    sizes, execute = [], stacking._Group.execute

    def record_size(group, requests):
        sizes.append(len(requests))
        return execute(group, requests)

    monkeypatch.setattr(stacking._Group, "execute", record_size)
    return sizes


def assert_runs_match(actual, expected):
    for actual_run, expected_run in zip(actual.folds, expected.folds, strict=True):
        assert actual_run.epochs == expected_run.epochs
        assert actual_run.best_epoch == expected_run.best_epoch
        actual_scores, expected_scores = actual_run.scores, expected_run.scores
        np.testing.assert_allclose(
            actual_scores - actual_scores.mean(),
            expected_scores - expected_scores.mean(),
            atol=1e-4 * np.ptp(expected_scores),
        )


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("lambdarank", {"seeds": 2, "epochs": 12}),
        ("recommended", {"epochs": 2, "fold": 1, "seeds": 2, "refit_epochs": 1}),
    ],
)
def test_stacked_runs_match_threads(algorithm, options, folds, stack_sizes, monkeypatch):
    expected = hw3.cross_validate(folds, algorithm, patience=2, **options)
    assert not stack_sizes
    monkeypatch.setenv("HW3_STACK", "on")
    assert_runs_match(hw3.cross_validate(folds, algorithm, patience=2, **options), expected)
    assert max(stack_sizes) == len(expected.folds)
    if algorithm == "lambdarank":  # Runs stop at different epochs.
        assert min(stack_sizes) < max(stack_sizes)


def test_accelerator_programs_match_cpu_and_have_no_branches(
    make_queries, stack_sizes, monkeypatch
):
    queries = make_queries(count=15, features=7, sizes=(5, 70))
    options = {"epochs": 3, "fold": 1, "seeds": 2}
    expected = hw3.cross_validate(queries, **options)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    hw3.lambdarank.clear_cache()
    try:
        assert_runs_match(hw3.cross_validate(queries, **options), expected)
        batch = hw3.Batch.from_query(np.arange(70.0) % 3, np.zeros((70, 7), np.float32))
        program = hw3.lambdarank.lower(np.zeros(70, np.float32), batch).as_text()
    finally:
        hw3.lambdarank.clear_cache()
    assert set(stack_sizes) == {2}
    assert "stablehlo.while" not in program and "stablehlo.case" not in program


def test_tuning_trials_are_stacked(run_cli, folds, stack_sizes, monkeypatch):
    pytest.importorskip("optuna")
    monkeypatch.setenv("HW3_STACK", "on")
    options = ["--fold", 1, "--trials", 3, "--epochs", 2, "--hidden", 200, "--l2", 0]
    run_cli("tune", "--data", folds, *options)
    assert max(stack_sizes) == 3


def test_failure_of_one_run_does_not_block_its_stack(folds, monkeypatch):
    threads = []

    def fail_in_fold_2(ranker, fold):
        threads.append(threading.current_thread())
        if fold.train.fold == 2:
            raise FloatingPointError("fold 2")
        return hw3.run_fold(ranker, fold)

    monkeypatch.setenv("HW3_STACK", "on")
    with pytest.raises(FloatingPointError, match="fold 2"):
        replace(hw3.WORKBENCH, run_fold=fail_in_fold_2).cross_validate(folds, epochs=2)
    for thread in threads:
        thread.join(timeout=100)
        assert not thread.is_alive()
