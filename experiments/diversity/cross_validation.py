"""Cross-validation by alpha-nDCG, on the harness's `Experiment` and on `hw3.run_fold`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import hw3
from experiments.console.log import log_warning
from experiments.data.features import compute_offsets
from experiments.diversity.collection import COVERAGE, Collection
from experiments.diversity.judgments import describe_topic_mismatches
from experiments.diversity.metrics import MetricSettings, compute_alpha_dcg, compute_ideal_alpha_dcg
from experiments.diversity.runs import evaluate_run
from experiments.harness.cross_validation import create_result, run_jobs
from experiments.harness.evaluators import Evaluator
from experiments.harness.experiment import Experiment
from experiments.harness.results import ExperimentResult
from experiments.harness.runs import FoldValues, QueryMetrics, Run
from experiments.metrics.metric import Metric, QueryMetric
from experiments.settings.training import ExperimentSettings
from experiments.training import Fold, Learner, Part, Tested

ENGINE = "engine"  # The name of the order in which ranked texts were given.


@dataclass(frozen=True)
class DiversityEvaluator(Evaluator):
    """Computes the test metrics as `diversity evaluate` does, against all judged documents.

    A topic without judgments gets NaN.
    """

    collection: Collection
    settings: MetricSettings

    def compute_metrics(self, test: Part, scores: np.ndarray) -> QueryMetrics:
        run = self.collection.group_scores(test.indices, scores)
        metrics = evaluate_run(self.collection.judgments, run, self.settings)
        names = self.settings.metric_names
        rows = [metrics.get(topic, [np.nan] * len(names)) for topic in test.qids]
        return dict(zip(names, np.transpose(rows), strict=True))


def cross_validate(
    collection: Collection,
    rankers: Sequence[Learner],
    settings: MetricSettings,
    experiment_settings: ExperimentSettings,
) -> ExperimentResult:
    """Train on each fold, select the epoch by alpha-nDCG on validation, and rank the test topics.

    Args:
        collection: The topics and their judgments.
        rankers: From `select_rankers`.
        settings: The metrics' cutoff and alpha.
        experiment_settings: Its `holdout` applies to folds without validation topics.

    Returns:
        The result, whose means are over all judged test topics. For ranked texts, its last
        algorithm is `ENGINE`.
    """
    metric = Metric(settings.metric_names[0], partial(bind_alpha_ndcg, settings))
    evaluator = DiversityEvaluator(metric, collection, settings)
    experiment = Experiment(
        collection.folds, rankers, experiment_settings, run_fold, evaluator=evaluator
    )
    experiment.warnings += _describe_test_topics(collection)
    for warning in experiment.warnings:
        log_warning(warning)
    runs = run_jobs(experiment)
    if collection.result_lists:
        runs += [_create_engine_run(experiment, fold) for fold in experiment.fold_numbers]
    return create_result(experiment, runs, _compute_mean_over_topics)


def run_fold(learner: Learner, fold: Fold) -> Tested:
    """Call `hw3.run_fold` with the (rows, subtopics) coverage as the labels."""
    parts = (replace(part, labels=part.extras[COVERAGE], extras={}) for part in fold)
    return hw3.run_fold(learner, Fold(*parts))


def bind_alpha_ndcg(
    settings: MetricSettings, coverage: np.ndarray, lengths: np.ndarray
) -> QueryMetric:
    """Prepare the validation metric, which is normalized by the ideal order of each list alone.

    Args:
        settings: The cutoff and alpha.
        coverage: (rows, subtopics) boolean labels.
        lengths: (topics,): the number of rows in each list.

    Returns:
        The function from (rows,) scores to (topics,) values.
    """
    k, alpha, boundaries = settings.k, settings.alpha, compute_offsets(lengths)[1:-1]
    topics = [
        {str(row): y[row].nonzero()[0].tolist() for row in np.flatnonzero(y.any(axis=1))}
        for y in np.split(coverage, boundaries)
    ]
    ideal_values = np.array([compute_ideal_alpha_dcg(relevant, k, alpha) for relevant in topics])

    def compute_values(scores: np.ndarray) -> np.ndarray:
        values = []
        for relevant, topic_scores in zip(topics, np.split(scores, boundaries), strict=True):
            top_rows = np.argsort(-topic_scores, stable=True)[:k]
            values.append(compute_alpha_dcg([relevant.get(str(r), ()) for r in top_rows], alpha))
        return np.array(values) / np.where(ideal_values > 0, ideal_values, 1)

    return compute_values


def _describe_test_topics(collection: Collection) -> list[str]:
    """Return `describe_topic_mismatches`, ignoring the topics that are used only for training."""
    test_topics, judgments = collection.list_test_topics(), collection.judgments
    training_only = set(collection.folds.dataset.qids).difference(test_topics)
    expected = {topic: judgments[topic] for topic in judgments if topic not in training_only}
    return describe_topic_mismatches(expected or judgments, test_topics)


def _create_engine_run(experiment: Experiment, fold: int) -> Run:
    test = experiment.create_fold(next(iter(experiment.learners)), fold).test
    scores = np.concatenate([np.arange(length, 0, -1.0) for length in test.lengths])
    metrics = experiment.evaluator.compute_metrics(test, scores)
    return Run(ENGINE, fold, 0, experiment.evaluator.metric.name, metrics, scores=scores)


def _compute_mean_over_topics(folds: FoldValues) -> float:
    return float(np.nanmean(np.concatenate(folds)))
