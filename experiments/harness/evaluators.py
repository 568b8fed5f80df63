"""Evaluators: they define the metrics of an experiment."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from experiments.harness.runs import QueryMetrics
from experiments.metrics.conventions import CONVENTIONS
from experiments.metrics.measures import Measure
from experiments.metrics.metric import Metric, create_metric
from experiments.metrics.ranking import Judgments, Ranking
from experiments.training import Fold, Part

MAX_CUTOFF = 10
MAX_GATHERED_CELLS = 2**22
MAX_CANDIDATE_FEATURES = 1000  # For the best single feature: those that are most often nonzero.


@dataclass(frozen=True)
class Evaluator:
    """Evaluates by one metric. A subclass can add other metrics and baselines.

    Attributes:
        metric: The primary metric. It selects the best epoch, and algorithms are compared by it.
    """

    metric: Metric

    def compute_metrics(self, test: Part, scores: np.ndarray) -> QueryMetrics:
        """Return (queries,) values by name, including `metric.name`, for the (rows,) `scores`."""
        return {self.metric.name: self.metric.bind(test.labels, test.lengths)(scores)}

    def compute_baselines(self, fold: Fold) -> dict[str, np.ndarray]:
        """Return the (queries,) test values of `metric` for each untrained ranker, by name."""
        return {}


@dataclass(frozen=True)
class RankingEvaluator(Evaluator):
    """Evaluates by `measure`, and by NDCG@1 to NDCG@10.

    Attributes:
        measure: The primary metric, with its cutoff.
        convention: It applies to the test values. Validation uses "standard".
        max_label: The highest label of all folds, so that ERR means the same in each.
    """

    measure: Measure
    convention: str
    max_label: float

    @classmethod
    def create(cls, measure_name: str, convention: str, max_label: float) -> RankingEvaluator:
        """Return the evaluator for a name such as "ndcg@5"."""
        measure = Measure.parse(measure_name).resolve_cutoff()
        test_max_label = max(max_label, CONVENTIONS[convention].max_label)
        return cls(create_metric(measure, max_label), measure, convention, test_max_label)

    def compute_metrics(self, test: Part, scores: np.ndarray) -> QueryMetrics:
        ranking = self._rank(test, scores)
        metrics = {f"NDCG@{k}": ranking.ndcg(k) for k in range(1, MAX_CUTOFF + 1)}
        return metrics | {self.metric.name: self.measure.compute(ranking, self.max_label)}

    def compute_baselines(self, fold: Fold) -> dict[str, np.ndarray]:
        train, vali, test = fold
        column, sign = select_best_feature(vali if len(vali) else train)
        by_feature = self._rank(test, sign * _gather_columns(test, np.array([column]))[:, 0])
        # The mean over all orders of tied scores is the expected value of a random order.
        convention = replace(CONVENTIONS[self.convention], average_ties=True)
        tied = Ranking(by_feature.judgments, np.zeros(len(test.labels)), convention)
        return {
            "best single feature": self.measure.compute(by_feature, self.max_label),
            "random order": self.measure.compute(tied, self.max_label),
        }

    def _rank(self, test: Part, scores: np.ndarray) -> Ranking:
        if test.qrels:
            return test.qrels.judge(test.dataset, test.indices).rank_by(scores, self.convention)
        return Judgments(test.labels, test.lengths, self.convention).rank_by(scores)


def select_best_feature(part: Part) -> tuple[int, int]:
    """Return the (column, sign) of the scaled feature with the best mean `part.metric`."""
    nonzero_counts = np.zeros(part.scaling.output_count, np.int64)
    for block in part.iter_feature_blocks():
        nonzero_counts += np.count_nonzero(block, axis=0)
    columns = np.sort(np.argsort(-nonzero_counts, stable=True)[:MAX_CANDIDATE_FEATURES])
    totals = dict.fromkeys(product(columns.tolist(), (1, -1)), 0.0)
    chunk_count = min(len(part.labels) * len(columns) // MAX_GATHERED_CELLS + 1, len(part))
    for chunk in map(part.select, np.array_split(np.arange(len(part)), chunk_count)):
        for column, values in zip(columns.tolist(), _gather_columns(chunk, columns).T, strict=True):
            for sign in (1, -1):
                totals[column, sign] += chunk.compute_query_metrics(sign * values).sum()
    return max(totals, key=totals.__getitem__)


def _gather_columns(part: Part, columns: np.ndarray) -> np.ndarray:
    """Return the (rows, columns) scaled features, with 0 for missing values."""
    blocks = [block[:, columns] for block in part.iter_feature_blocks()]
    return np.nan_to_num(np.concatenate(blocks), copy=False)
