"""A regression of attractiveness, which the doubly robust estimate uses where clicks are few.

Its inputs are the rankers' scores and the logged ranks. So it has few parameters, needs no held-out
data, and is calibrated for the documents that each ranker prefers.
"""

from collections.abc import Sequence

import numpy as np

from experiments.clicks.rank_lists import RankLists

MAX_FITTED_ITEMS = 100_000
QUANTILE_COUNT = 257
RIDGE = 1.0
MAX_ITERATIONS = 30
PRIOR_CLICKS = 5.0  # Shrinks a query's click rate toward that of the regression.
BACKFITTING_ROUNDS = 10


def predict_attractiveness(
    lists: RankLists, exposure: np.ndarray, scores: Sequence[np.ndarray]
) -> np.ndarray:
    """Predict each item's attractiveness without its own clicks.

    Args:
        lists: The log.
        exposure: (items,): the expected number of examinations.
        scores: Each ranker's (items,) scores.

    Returns:
        (items,): a Poisson regression, times a factor from the other items of the query.
    """
    ranks = np.arange(lists.counts.rank_count)
    impressions = lists.sum_by_item(lists.counts.impressions)
    mean_ranks = lists.sum_over_impressions(ranks) / impressions.clip(1)
    mean_ranks[~lists.is_shown] = len(ranks)
    shown_fractions = impressions / lists.page_counts[lists.item_lists].clip(1).astype(np.float32)
    rates = _fit_rates(lists.clicks, exposure, [*scores, mean_ranks, shown_fractions])

    def sum_other_items(values: np.ndarray) -> np.ndarray:
        totals = np.bincount(lists.item_queries, values).astype(np.float32)
        return (totals[lists.item_queries] - values).clip(0) + PRIOR_CLICKS

    return rates * sum_other_items(lists.clicks) / sum_other_items(rates * exposure)


def regress_examination(lists: RankLists, scores: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (ranks,) click rates relative to the first, adjusted for the rankers' `scores`.

    This approximates the examination of a log with a fixed order. Any relevance that the logging
    ranker detects and the scores do not is attributed to the position.
    """
    counts, rates = lists.counts, np.ones(len(lists.clicks), np.float32)
    rank_clicks = counts.sum_by_rank(counts.clicks) + 0.5  # No rank gets examination 0.
    for _ in range(BACKFITTING_ROUNDS if scores else 1):
        expected = counts.sum_by_rank(counts.impressions * rates[lists.row_items, None])
        examination = rank_clicks / (expected + 0.5)
        examination /= examination[0]
        rates = _fit_rates(lists.clicks, lists.sum_over_impressions(examination), scores)
    return examination


def _fit_rates(
    clicks: np.ndarray, exposure: np.ndarray, inputs: Sequence[np.ndarray]
) -> np.ndarray:
    """Return the (items,) rates of a Poisson regression on a quadratic in each input's quantile."""
    sample = np.flatnonzero(exposure)
    if len(sample) > MAX_FITTED_ITEMS:
        sample = np.random.default_rng(0).choice(sample, MAX_FITTED_ITEMS)
    levels = np.linspace(0, 1, QUANTILE_COUNT)
    knots = [np.quantile(values[sample], levels, method="nearest") for values in inputs]

    def create_design(items: np.ndarray | slice) -> np.ndarray:
        columns = [np.ones(len(clicks[items]))]
        for values, value_knots in zip(inputs, knots, strict=True):
            centered = 2 * value_knots.searchsorted(values[items]) / QUANTILE_COUNT - 1
            columns += [centered, centered**2]
        return np.stack(columns, axis=1)

    # An item's weight saturates with its exposure, so that frequent queries do not dominate.
    design, saturation = create_design(sample), 1 + exposure[sample]
    targets, offsets = clicks[sample] / saturation, exposure[sample] / saturation
    penalty = np.diag(np.r_[1e-9, np.full(design.shape[1] - 1, RIDGE)])
    coefficients = np.zeros(design.shape[1])
    coefficients[0] = np.log((targets.sum() + 1e-9) / offsets.sum())
    for _ in range(MAX_ITERATIONS):  # Newton's method.
        expected = offsets * np.exp(design @ coefficients)
        gradient = design.T @ (targets - expected) - penalty @ coefficients
        step = np.linalg.solve(design.T * expected @ design + penalty, gradient)
        coefficients += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-6:
            break
    starts = range(0, len(clicks), MAX_FITTED_ITEMS)
    blocks = (create_design(slice(start, start + MAX_FITTED_ITEMS)) for start in starts)
    return np.concatenate([np.exp(block @ coefficients).astype(np.float32) for block in blocks])
