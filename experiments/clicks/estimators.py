"""Counterfactual estimates of DCG under the position-based model.

An item has C clicks and the exposure E, the sum of the examination probabilities of its
impressions. Its gain is its attractiveness a, the probability of a click once it is examined. With
the weight W of the slot that a ranker gives it, the estimated quantity is sum(W a) / pages.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from experiments.clicks.attractiveness import predict_attractiveness
from experiments.clicks.rank_lists import RankLists
from experiments.clicks.settings import EstimatorSettings

DR_MAX_WEIGHT = 100.0


class QueryEstimates(NamedTuple):
    """One ranker's estimate, as a ratio of two sums over queries.

    Attributes:
        numerators: (queries,).
        denominators: (queries,).
        elasticities: (ranks,): the derivative of the log estimate by each log examination.
        effective_clicks: Kish's effective sample size of the weighted clicks.
        unshown_fraction: The fraction of the ranker's top results that the log never showed.
        unshown_value: What the regression predicts that those results add.
    """

    numerators: np.ndarray
    denominators: np.ndarray
    elasticities: np.ndarray
    effective_clicks: float
    unshown_fraction: float
    unshown_value: float

    @property
    def value(self) -> float:
        """The estimate."""
        return _divide(self.numerators.sum(), self.denominators.sum())


def estimate_gains(
    clicks: np.ndarray, exposure: np.ndarray, min_exposure: np.ndarray, baseline: np.ndarray | float
) -> np.ndarray:
    """Return baseline + (clicks - baseline * exposure) / max(exposure, min_exposure).

    With the baseline 0 this is inverse propensity scoring, and with a regression it is doubly
    robust. All arrays have the shape (items,), and `min_exposure` is positive.
    """
    return baseline + (clicks - baseline * exposure) / np.maximum(exposure, min_exposure)


def estimate_rankers(
    lists: RankLists,
    scores: Sequence[np.ndarray],
    examination: np.ndarray,
    settings: EstimatorSettings,
) -> list[QueryEstimates]:
    """Estimate the logged order, and then each ranker.

    Args:
        lists: The log.
        scores: Each ranker's (items,) scores.
        examination: (ranks,). It is not used if the log has its own propensities.
        settings: The estimator, the clipping and the averaging.

    Returns:
        1 + len(scores) estimates.
    """
    clicks, exposure = lists.clicks, lists.logged_exposure
    exposure = lists.sum_over_impressions(examination) if exposure is None else exposure
    is_doubly_robust, has_unshown = settings.estimator == "dr", not lists.is_shown.all()
    predicted = np.zeros(len(clicks), np.float32)
    if is_doubly_robust or has_unshown:
        predicted = predict_attractiveness(lists, exposure, scores)
    max_weight = settings.max_weight or (DR_MAX_WEIGHT if is_doubly_robust else np.inf)
    min_exposure = (lists.page_counts / max_weight + 1e-20).astype(np.float32)[lists.item_lists]
    baseline = predicted if is_doubly_robust else 0.0
    gains = estimate_gains(clicks, exposure, min_exposure, baseline)
    is_clipped, divisors = exposure < min_exposure, np.maximum(exposure, min_exposure)
    # The derivative of a gain by its exposure. The regression scales with it as a gain does.
    slopes = -gains / exposure.clip(1e-20) * (~is_clipped | is_doubly_robust) * lists.is_shown
    del min_exposure

    query_pages = np.bincount(lists.list_queries, lists.page_counts)
    query_weights = 1 / query_pages.clip(1) if settings.average == "queries" else query_pages > 0
    query_weights = query_weights.astype(np.float32)
    item_pages = (lists.page_counts * query_weights[lists.list_queries]).astype(np.float32)
    item_pages = item_pages[lists.item_lists]

    def sum_gains(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted gains by query, and the (ranks,) elasticities of their sum."""
        sums = np.bincount(lists.item_queries, weights * gains)
        row_slopes = (weights * slopes)[lists.row_items, None] * lists.counts.impressions
        derivatives = lists.counts.sum_by_rank(row_slopes) * examination
        return sums, derivatives * _divide(1, sums.sum())

    denominators, denominator_elasticities = query_pages * query_weights, np.zeros(len(examination))
    if settings.estimator == "snips":
        denominators, denominator_elasticities = sum_gains(item_pages)

    def estimate_ranker(slot_weights: np.ndarray) -> QueryEstimates:
        weights = slot_weights * query_weights[lists.item_queries]
        numerators, elasticities = sum_gains(weights)
        is_clicked = clicks > 0
        click_weights = weights[is_clicked].astype(np.float64) / divisors[is_clicked]
        first, second = (clicks[is_clicked] @ click_weights**power for power in (1, 2))
        is_top, is_unshown = slot_weights > 0, ~lists.is_shown
        return QueryEstimates(
            numerators,
            denominators,
            elasticities - denominator_elasticities,
            _divide(first**2, second),
            _divide(item_pages[is_top & is_unshown].sum(), item_pages[is_top].sum()),
            _divide(weights[is_unshown] @ predicted[is_unshown], denominators.sum()),
        )

    logged = estimate_ranker(lists.compute_logged_weights())
    return [logged, *(estimate_ranker(lists.compute_weights(values)) for values in scores)]


def _divide(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else 0.0
