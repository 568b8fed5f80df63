"""`tune`: the search within each fold, its files, and resuming."""

import json
import shutil
import tomllib
from concurrent.futures import CancelledError
from dataclasses import replace

import numpy as np
import pytest

import hw3
from experiments.console.options import SearchRange
from experiments.harness import tuning
from experiments.harness.trials import Trial, get_search_space, propose_settings, run_trial

pytest.importorskip("optuna")

# Only the learning rate is searched, so all trials share one compiled step.
FIXED_OPTIONS = ("--epochs", 6, "--hidden", 200, "--l2", 0)


@pytest.fixture
def run_tune(run_cli):
    """Return the JSON output of `tune`."""

    def run(data, out, *options):
        output = run_cli("tune", "--data", data, "--out", out, "--json", *FIXED_OPTIONS, *options)
        return json.loads(output.out)

    return run


def read_trials(directory):
    return sorted(json.loads((directory / "trials.json").read_text())["trials"], key=json.dumps)


def select_fold_trials(trials, fold):
    return [trial for trial in trials if trial["fold"] == fold and trial["number"] is not None]


def test_tests_best_trial_of_each_fold_and_saves_best_mean(run_tune, run_cli, folds, tmp_path):
    def compute_vali_mean(**settings):
        return np.mean([run.vali_ndcg for run in hw3.cross_validate(folds, **settings).folds])

    printed = run_tune(folds, tmp_path, "--trials", 9)
    trials, [result] = read_trials(tmp_path), printed["results"]
    assert {trial["state"] for trial in trials} == {"complete", "pruned"}
    assert all(len(trial["curve"]) < 6 for trial in trials if trial["state"] == "pruned")
    fixed = {"epochs": 6, "l2": 0}
    for run, entry in zip(result["folds"], printed["tuning"]["folds"], strict=True):
        values = [trial["value"] for trial in select_fold_trials(trials, run["fold"])]
        assert len(values) == 9 and run["vali_ndcg"] == max(values)
        repeated = hw3.cross_validate(folds, fold=run["fold"], **fixed, **entry["settings"])
        assert run["ndcg"] == repeated.mean_ndcg

    best = tomllib.loads((tmp_path / "best.toml").read_text())
    assert best.pop("algo") == "lambdarank" and best["epochs"] == 6
    best_mean = compute_vali_mean(**best)
    assert best_mean == pytest.approx(printed["tuning"]["best"]["vali_ndcg"])
    for entry in printed["tuning"]["folds"]:
        assert compute_vali_mean(**fixed, **entry["settings"]) <= best_mean
    model, config = tmp_path / "model.npz", tmp_path / "best.toml"
    output = run_cli("train", folds / "Fold1/train.txt", "--model", model, "--config", config)
    assert "held-out training queries select the number of epochs" in output.err
    assert hw3.load_model(model).settings["learning_rate"] == best["learning_rate"]


def test_search_is_independent_of_test_labels_and_other_folds(
    run_tune, folds, tmp_path, make_queries, write_queries
):
    edited = shutil.copytree(folds, tmp_path / "data")
    for name in ("Fold1/test.txt", "Fold2/vali.txt"):
        write_queries(edited / name, make_queries(seed=5).values()[24:])
    one_fold = run_tune(folds, tmp_path / "a", "--trials", 10, "--fold", 1)
    all_folds = run_tune(edited, tmp_path / "b", "--trials", 10)
    assert one_fold["tuning"]["folds"][0] == all_folds["tuning"]["folds"][0]
    assert select_fold_trials(read_trials(tmp_path / "b"), 1) == read_trials(tmp_path / "a")


def test_resumed_search_equals_uninterrupted_one(run_tune, run_cli, folds, tmp_path, monkeypatch):
    options, out, started = ("--trials", 10, "--fold", 2), tmp_path / "b", []
    expected = run_tune(folds, tmp_path / "a", *options)

    def interrupt_once(experiment, train_and_choose, job, on_epoch_end):
        started.append(job.trial.number)
        if job.trial.number == 6 and started.count(6) == 1:
            raise CancelledError
        return run_trial(experiment, train_and_choose, job, on_epoch_end)

    monkeypatch.setattr(tuning, "run_trial", interrupt_once)
    with pytest.raises(CancelledError):
        run_tune(folds, out, *options)
    resumed = run_cli("tune", "--config", out / "config.toml", "--out", out, "--json")
    assert [started.count(number) for number in (0, 1, 2, 3, 6, 9)] == [1, 1, 1, 1, 2, 1]
    assert read_trials(out) == read_trials(tmp_path / "a")
    assert json.loads(resumed.out)["results"] == expected["results"]


def test_force_starts_a_new_search_from_the_saved_config(run_tune, run_cli, folds, tmp_path):
    run_tune(folds, tmp_path, "--trials", 2, "--fold", 1)
    output = run_cli("tune", "--config", tmp_path / "config.toml", "--out", tmp_path, "--force")
    assert "resumed" not in output.err and "2 of 2 trials" in output.err
    assert "best mean" in output.out


def test_cluster_runs_the_same_trials(run_tune, folds, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = ("--trials", 5, "--fold", 1)
    with distributed.LocalCluster(
        n_workers=1, processes=False, dashboard_address=None, protocol="tcp", host="127.0.0.1"
    ) as cluster:
        remote = run_tune(folds, tmp_path / "a", *options, "--scheduler", cluster.scheduler_address)
    assert remote["results"] == run_tune(folds, tmp_path / "b", *options)["results"]
    assert read_trials(tmp_path / "a") == read_trials(tmp_path / "b")


def test_trial_with_invalid_settings_fails_without_ending_the_search(folds):
    search = tuning.Search(hw3.train_and_choose, {"hidden": [(10_000,) * 3]}, 2)
    replace(hw3.WORKBENCH, run_jobs=search).cross_validate(folds, fold=1, epochs=2)
    assert [trial.state for trial in search.get_trials(1)] == ["complete", "failed"]


def test_proposals_approach_the_optimum():
    space = {"learning_rate": SearchRange(1e-4, 1, log=True), "hidden": [(8,), (16, 8)]}
    trials = [
        Trial(1, number, settings, "complete", -abs(np.log10(settings["learning_rate"]) + 1))
        for number, settings in enumerate(propose_settings(space, [], range(30)), 1)
    ]
    learning_rates = [
        settings["learning_rate"] for settings in propose_settings(space, trials, range(9))
    ]
    assert 0.03 < np.median(learning_rates) < 0.3


@pytest.mark.parametrize("name", [name for name in hw3.RANKERS if "+" not in name or "lam" in name])
def test_ranker_accepts_values_from_its_search_space(name):
    for settings in propose_settings(get_search_space(hw3.RANKERS[name]), [], range(3)):
        [learner] = hw3.WORKBENCH.create_learners(name, settings)
        assert learner.learning_rate == settings["learning_rate"]


def test_never_resumes_from_trials_of_another_search(run_tune, run_cli, folds, tmp_path):
    options, first, second = ("--trials", 1, "--fold", 1), tmp_path / "a", tmp_path / "b"
    run_tune(folds, first, *options)
    second.mkdir()
    shutil.copy(first / "trials.json", second)
    command = ("tune", "--data", folds, "--out", second, *FIXED_OPTIONS, *options, "--seed", 1)
    assert "trials.json: exists" in run_cli(*command, status=2).err
    run_cli(*command, "--force")
    assert read_trials(second) != read_trials(first)


def test_rejects_invalid_input(run_cli, folds, tmp_path):
    def get_error(*options):
        return run_cli("tune", "--data", folds, "--fold", 1, "--trials", 1, *options, status=2).err

    assert "no option left to search" in get_error(*FIXED_OPTIONS, "--learning-rate", 0.1)
    assert "one algorithm" in get_error("--algo", "all")
    (tmp_path / "best.toml").write_text("custom = 1\n")
    assert "best.toml" in get_error(*FIXED_OPTIONS, "--out", tmp_path)
    assert (tmp_path / "best.toml").read_text() == "custom = 1\n"
    shutil.copytree(folds, tmp_path / "data", ignore=shutil.ignore_patterns("vali.txt"))
    assert "no validation queries" in get_error("--data", tmp_path / "data", "--holdout", 0)


def test_search_holds_out_queries_without_validation_file(run_tune, folds, tmp_path):
    data = shutil.copytree(folds, tmp_path / "data", ignore=shutil.ignore_patterns("vali.txt"))
    printed = run_tune(data, tmp_path / "out", "--trials", 2, "--fold", 1)
    assert printed["tuning"]["best"]["vali_ndcg"] > 0.8
    assert printed["results"][0]["mean_ndcg"] > 0.8


def test_best_config_does_not_overfit_cranfield(run_cli, real_data, tmp_path):
    pandas = pytest.importorskip("pandas")
    table = pandas.read_csv(real_data / "cranfield/features.csv.gz")
    train, test = tmp_path / "train.csv", table[table.qid % 5 == 0]
    table[table.qid % 5 > 0].to_csv(train, index=False)
    columns, out, model = ("--qid", "qid", "--label", "label"), tmp_path / "out", tmp_path / "m.npz"
    run_cli("tune", "--data", train, *columns, "--fold", 1, "--trials", 3, "--out", out)
    run_cli("train", train, *columns, "--config", out / "best.toml", "--model", model)
    # With the default settings, all 500 epochs give 0.44.
    assert hw3.evaluate(test, hw3.predict(model, test), qid="qid", label="label")["ndcg"] > 0.525
