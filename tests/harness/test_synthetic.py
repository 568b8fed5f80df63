"""The built-in synthetic data set."""

import shutil

import numpy as np
import pytest

from experiments.harness import synthetic
from experiments.io.settings import ReadSettings


@pytest.fixture
def small_synthetic_set(tmp_path, monkeypatch):
    """Generate only five queries, in an empty working directory."""
    monkeypatch.setattr(synthetic, "QUERY_COUNT", 5)
    monkeypatch.chdir(tmp_path)


def test_has_the_shape_of_hp2003():
    queries = [query for partition in synthetic.parts() for query in partition]
    assert len(queries) == 150
    assert np.median([query.features.shape for query in queries], axis=0).tolist() == [1000, 64]
    assert np.mean([query.labels.sum() == 1 for query in queries]) > 0.7


def test_is_the_default_data_unless_hp2003_exists(run_cli, folds, small_synthetic_set):
    output = run_cli("--fold", 1, "--epochs", 1, "--algo", "pointwise")
    assert "synthetic data, not HP2003" in output.out
    shutil.copytree(folds, "data/HP2003")
    assert "on data/HP2003\n" in run_cli("--epochs", 1).out


def test_written_folds_have_the_same_features_and_stay_marked(run_cli, small_synthetic_set):
    def load_training_features(source):
        data = synthetic.load_or_generate(source, 2, ReadSettings())
        assert data.synthetic
        return data.dataset.select(data.splits[2]["train"].indices).features

    run_cli("synthetic", "written")
    np.testing.assert_array_equal(load_training_features("written"), load_training_features(None))
    assert "not empty" in run_cli("synthetic", ".", status=2).err
