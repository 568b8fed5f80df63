"""`--out`: its files, their protection, and resuming."""

import json
import os
import signal
from dataclasses import replace

import numpy as np
import pytest

import hw3
from experiments.errors import InputError
from experiments.storage.outputs import MANIFEST_NAME

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST_NAME)
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def run_experiment(run_cli, folds, tmp_path):
    """Run a small experiment whose output directory is `tmp_path`."""

    def run(*options, status=0):
        return run_cli("--data", folds, "--epochs", 3, "--out", tmp_path, *options, status=status)

    return run


def test_saves_models_scores_and_results(run_experiment, run_cli, folds, tmp_path):
    printed = json.loads(run_experiment("--json").out)
    assert json.loads((tmp_path / "results.json").read_text()) == printed
    for run in printed["results"][0]["folds"]:
        directory = tmp_path / f"lambdarank/fold{run['fold']}"
        test_file, scores_file = (
            folds / f"Fold{run['fold']}/test.txt",
            directory / "test.scores.txt",
        )
        assert run_cli("predict", directory / "model.npz", test_file).out == scores_file.read_text()
        assert hw3.evaluate(test_file, scores_file)["ndcg"] == run["ndcg"]
        history = json.loads((directory / "history.json").read_text())
        assert len(history["train_loss"]) == 3
        assert np.mean(history["metrics"]["NDCG@10"]) == run["ndcg"]


def test_scores_follow_the_row_order_of_a_partition_file(make_queries, write_queries, tmp_path):
    queries, rng = make_queries().values(), np.random.default_rng(0)
    for index in range(5):
        path = write_queries(tmp_path / f"data/S{index + 1}.txt", queries[index::5])
        path.write_text("".join(rng.permutation(path.read_text().splitlines(True))))
    result = hw3.cross_validate(tmp_path / "data", fold=1, epochs=1, out=tmp_path / "out")
    saved = np.loadtxt(tmp_path / "out/lambdarank/fold1/test.scores.txt", np.float32)
    np.testing.assert_array_equal(saved, result.folds[0].model.predict(tmp_path / "data/S5.txt"))


def test_resumes_only_from_intact_files(run_experiment, tmp_path):
    run_experiment()
    expected = read_files(tmp_path)
    scores_file = tmp_path / "lambdarank/fold2/test.scores.txt"
    for size in (40, 0):
        scores_file.write_bytes(scores_file.read_bytes()[:size])
        assert "test.scores.txt: was modified" in run_experiment(status=2).err
    scores_file.unlink()
    assert "resumed 4 of 5 runs" in run_experiment().err
    actual = read_files(tmp_path)
    assert actual.keys() == expected.keys()
    assert [name for name in actual if actual[name] != expected[name]] == []


def test_resuming_keeps_edited_files(run_experiment, tmp_path):
    run_experiment("--fold", 1)
    (tmp_path / "config.toml").write_text("# edited")
    assert "resumed 1 of 1" in run_experiment("--fold", 1).err
    (tmp_path / "table.tex").write_text("% edited")
    files = read_files(tmp_path)
    assert "table.tex: was modified" in run_experiment("--fold", 1, status=2).err
    assert "differs in seed" in run_experiment("--fold", 1, "--seed", 1, status=2).err
    assert read_files(tmp_path) == files
    assert files["config.toml"] == b"# edited"


def test_rejects_directory_of_another_experiment(run_cli, folds, make_queries, tmp_path):
    hw3.cross_validate(folds, epochs=1, out=tmp_path)
    results = (tmp_path / "results.json").read_bytes()
    assert "differs in epochs" in run_cli("--data", folds, "--out", tmp_path, status=2).err
    with pytest.raises(InputError, match="differs in data"):
        hw3.cross_validate(make_queries(seed=1), epochs=1, out=tmp_path)
    edited = replace(hw3.RANKERS["lambdarank"], lambdas=hw3.ranknet)
    with pytest.raises(InputError, match="differs in code"):
        hw3.cross_validate(folds, edited, epochs=1, out=tmp_path)
    (tmp_path / "run.json").unlink()
    assert "without its run.json" in run_cli("--data", folds, "--out", tmp_path, status=2).err
    assert (tmp_path / "results.json").read_bytes() == results


@pytest.mark.parametrize("name", ["table.tex", "figures/means.png", "lambdarank/fold5/model.npz"])
def test_rejects_foreign_file_before_training(run_experiment, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("user data")
    assert "is not overwritten" in run_experiment(status=2).err
    assert read_files(tmp_path) == {name: b"user data"}


def test_force_removes_earlier_outputs_and_keeps_other_files(run_cli, folds, tmp_path):
    reused, fresh = tmp_path / "reused", tmp_path / "fresh"
    run_cli("--data", folds, "--epochs", 1, "--algo", "all", "--seeds", 2, "--out", reused)
    user_files = {"notes.txt", "figures/curves-custom.png", "ranknet/fold1-seed0/notes.txt"}
    for name in user_files:
        (reused / name).write_text("user data")
    for out in (reused, fresh):
        run_cli("--data", folds, "--epochs", 2, "--fold", 3, "--out", out, "--force")
    assert read_files(reused).keys() == read_files(fresh).keys() | user_files
    assert not (reused / "pointwise").exists()


def test_force_never_replaces_an_input(run_cli, folds, tmp_path):
    data, config = tmp_path / "report.html", tmp_path / "config.toml"
    data.write_bytes((folds / "Fold1/train.txt").read_bytes())
    config.write_text("epochs = 1\n")
    files = read_files(tmp_path)
    for inputs in (["--data", data], ["--data", folds, "--config", config]):
        assert "also an input" in run_cli(*inputs, "--out", tmp_path, "--force", status=2).err
        assert read_files(tmp_path) == files


def test_directory_is_locked_during_training(folds, tmp_path):
    def run_fold(learner, fold):
        with pytest.raises(InputError, match="another run is writing"):
            hw3.cross_validate(folds, epochs=2, out=tmp_path, force=True)
        return hw3.run_fold(learner, fold)

    replace(hw3.WORKBENCH, run_fold=run_fold).cross_validate(folds, fold=1, epochs=1, out=tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["epochs"] == [1]


@pytest.mark.parametrize("name", ["table.tex", "held_out.json"])
def test_keeps_file_that_was_created_during_training(folds, tmp_path, name):
    def run_fold(learner, fold):
        (tmp_path / name).write_text("user data")
        return hw3.run_fold(learner, fold)

    workbench = replace(hw3.WORKBENCH, run_fold=run_fold)
    with pytest.raises(InputError, match=f"{name}: exists"):
        workbench.cross_validate(folds, fold=1, epochs=1, out=tmp_path)
    assert (tmp_path / name).read_text() == "user data"


def test_algorithm_name_cannot_leave_the_directory(folds, tmp_path):
    ranker = replace(hw3.RANKERS["lambdarank"], name="../outside")
    with pytest.raises(InputError, match="cannot name a subdirectory"):
        hw3.cross_validate(folds, ranker, out=tmp_path / "out")


def test_saved_config_repeats_the_experiment(run_cli, folds, make_queries, tmp_path):
    options = ["--algo", "ranknet", "--fold", 2, "--epochs", 3, "--seed", 7, "--l2", 1e-4]
    first = json.loads(run_cli("--data", folds, *options, "--out", tmp_path / "a", "--json").out)
    for name, *flags in (["b"], ["a"], ["a", "--force"]):
        command = ["--config", tmp_path / "a/config.toml", "--out", tmp_path / name, *flags]
        assert json.loads(run_cli(*command, "--json").out)["results"] == first["results"]
    hw3.cross_validate(make_queries(), epochs=1, out=tmp_path / "c")
    assert "in memory" in run_cli("--config", tmp_path / "c/config.toml", status=2).err


def test_unwritable_directory_fails_before_reading_data(run_cli, tmp_path):
    (tmp_path / "file").touch()
    output = run_cli("--data", "never read", "--out", tmp_path / "file/out", status=2)
    assert "cannot be written" in output.err


@posix_only
@pytest.mark.parametrize(("signal_name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_resumes_after_signal(
    run_cli, start_python, wait_until, folds, tmp_path, signal_name, status
):
    options = ["--data", folds, "--epochs", 30, "--patience", 0, "--seeds", 3, "--json"]
    options += ["--hidden", 8]
    # If pytest runs in the background, its subprocesses inherit an ignored SIGINT.
    launcher = "import runpy, signal; signal.signal(2, signal.default_int_handler); "
    launcher += "runpy.run_path('hw3.py', run_name='__main__')"
    with start_python("-c", launcher, *options, "--out", tmp_path) as process:
        wait_until(lambda: list(tmp_path.glob("*/*/history.json")))
        process.send_signal(getattr(signal, signal_name))
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == status
    resumed = run_cli(*options, "--out", tmp_path)
    assert "resumed" in resumed.err
    assert json.loads(resumed.out)["results"] == json.loads(run_cli(*options).out)["results"]
