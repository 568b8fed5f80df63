"""A metric as a value, for choosing the best epoch."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from experiments.metrics.measures import Measure
from experiments.metrics.ranking import Judgments

type QueryMetric = Callable[[np.ndarray], np.ndarray]  # (rows,) scores -> (queries,) values


class Metric(NamedTuple):
    """A per-query metric for which higher is better.

    Attributes:
        name: For reports.
        bind: Takes the flat labels and the query lengths, precomputes everything that does not
            depend on scores, and returns the function of the scores. If there are qrels, it also
            gets the keyword `pool`, as `Judgments` does.
    """

    name: str
    bind: Callable[..., QueryMetric]


def create_metric(measure: Measure, max_label: float | None = None) -> Metric:
    """Return `measure` under the standard convention. `max_label` is that of `Ranking.err`."""
    measure = measure.resolve_cutoff()
    return Metric(measure.title, partial(_bind_measure, measure, max_label))


def _bind_measure(
    measure: Measure,
    max_label: float | None,
    labels: np.ndarray,
    lengths: np.ndarray,
    pool: Judgments | None = None,
) -> QueryMetric:
    judgments = Judgments(labels, lengths, pool=pool)
    return lambda scores: measure.compute(judgments.rank_by(scores), max_label)


NDCG = create_metric(Measure("ndcg"))
