"""The output directory of `clicks online`."""

import numpy as np
import pytest


@pytest.mark.usefixtures("optimized_xla")
def test_online_writes_learning_curve_and_resumes(run_clicks, run_cli, folds, tmp_path):
    pytest.importorskip("matplotlib")
    flags = ["--data", folds, "--impressions", 203, "--fold", 2, "--out", tmp_path, "--json"]
    [result] = run_clicks("online", *flags).json["results"]
    curve = result["curve"]
    assert (result["algo"], curve["impressions"][-1]) == ("pdgd", 203)
    assert curve["test_ndcg"][-1] == pytest.approx(result["mean_ndcg"])
    assert np.mean(curve["seen_ndcg"][:5]) < np.mean(curve["seen_ndcg"][-5:]) <= 1
    assert (tmp_path / "impressions.png").read_bytes().startswith(b"\x89PNG")
    scores = run_cli("predict", tmp_path / "pdgd/fold2/model.npz", folds / "Fold2/test.txt").out
    assert scores == (tmp_path / "pdgd/fold2/test.scores.txt").read_text()
    resumed = run_clicks("online", *flags)
    assert "resumed 1 of 1 runs" in resumed.err and resumed.json["results"] == [result]

    (tmp_path / "impressions.csv").write_text("edited")
    assert "impressions.csv" in run_clicks("online", *flags, status=2).err
    assert (tmp_path / "impressions.csv").read_text() == "edited"
