"""The metrics and baselines of an experiment."""

import numpy as np
import pytest

import hw3
from experiments.analysis.significance import add_comparison
from experiments.harness.cross_validation import create_result, run_jobs
from experiments.harness.evaluators import Evaluator
from experiments.harness.experiment import Experiment
from experiments.io.folds import load_folds
from experiments.metrics.metric import Metric
from experiments.settings.training import ExperimentSettings
from query import Query, load_queries


def bind_top_label(labels, lengths):
    """The label of each query's top document, divided by the maximum grade."""
    boundaries = np.cumsum(lengths)[:-1]

    def compute(scores):
        queries = zip(np.split(labels, boundaries), np.split(scores, boundaries), strict=True)
        return np.array([y[s.argmax()] / 2 for y, s in queries], np.float64)

    return compute


def test_custom_metric_selects_the_epoch_and_is_reported(folds):
    def compute_expected(model, path):
        labels = [q.labels[model.predict([q]).argmax()] / 2 for q in load_queries(path)]
        return np.mean(labels, dtype=np.float64)

    learners = hw3.WORKBENCH.create_learners("pointwise,ranknet", {"epochs": 4})
    evaluator = Evaluator(Metric("top label", bind_top_label))
    data = load_folds(folds, 1)
    experiment = Experiment(data, learners, ExperimentSettings(), hw3.run_fold, evaluator=evaluator)
    result = add_comparison(create_result(experiment, run_jobs(experiment), hw3.mean_over_folds))
    [run] = result["ranknet"].folds
    assert list(run.metrics) == ["top label"]
    assert max(run.vali_curve) == compute_expected(run.model, folds / "Fold1/vali.txt")
    assert result["ranknet"].mean_ndcg == compute_expected(run.model, folds / "Fold1/test.txt")
    assert result.to_dict()["metric"] == "top label"
    assert "highest mean top label" in str(result) and "NDCG" not in str(result)


@pytest.mark.parametrize("convention", ["standard", "lightgbm"])
def test_baselines_have_their_exact_values(convention):
    rng, labels = np.random.default_rng(0), np.array([1, 0, 0])
    queries = [Query(k, np.c_[rng.random((3, 4)), 1 - labels], labels) for k in range(30)]
    result = hw3.cross_validate(queries, "pointwise,ranknet", epochs=1, convention=convention)
    assert result.comparison.means["random order"] == pytest.approx((1 + 1 / np.log2(3) + 0.5) / 3)
    assert result.comparison.means["best single feature"] == 1
