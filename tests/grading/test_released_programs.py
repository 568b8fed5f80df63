"""Release 0.2.0's hw3.py and filled starter run unchanged."""

import json

import numpy as np
import pytest

import hw3


@pytest.fixture
def release_directory(root):
    return root / "tests/fixtures/release-0.2.0"


@pytest.mark.parametrize("file", ["hw3.py", "filled_starter.py"])
def test_released_program_trains_like_current_one(
    file, release_directory, import_submission, run_cli, folds, tmp_path
):
    def train_weights(program, *options):
        data, path = folds / "Fold1/train.txt", tmp_path / "model.npz"
        run_cli("train", data, "--model", path, "--epochs", 2, *options, program=program)
        return hw3.load_model(path).params["W1"]

    released = import_submission((release_directory / file).read_text("utf-8"))
    for options in ([], ["--batch-queries", 4]):
        expected = train_weights(hw3, *options)
        np.testing.assert_allclose(train_weights(released, *options), expected, atol=1e-5)
    options = ["--data", folds, "--epochs", 2, "--batch-queries", 4, "--json"]
    actual, expected = (
        json.loads(run_cli(*options, program=program).out)["results"][0]["mean_ndcg"]
        for program in (released, hw3)
    )
    assert actual == pytest.approx(expected, abs=1e-4)


def test_released_starter_gets_all_points_from_its_own_check_command(
    release_directory, run_python, root, monkeypatch
):
    """`test_grade.py` passes the same file to `grade`."""
    monkeypatch.setenv("PYTHONPATH", str(root))
    path = release_directory / "filled_starter.py"
    assert json.loads(run_python(path, "check", path, "--json").stdout)["points"] == 105
