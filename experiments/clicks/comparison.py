"""Intervals and paired comparisons of the estimates, and the rules for "cannot decide"."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import numpy as np

from experiments.clicks.attractiveness import regress_examination
from experiments.clicks.estimators import QueryEstimates, estimate_rankers
from experiments.clicks.propensity import PropensityEstimate, select_given_examination
from experiments.clicks.rank_lists import RankLists
from experiments.clicks.settings import EstimatorSettings
from experiments.metrics.significance import ALPHA, apply_holm_correction
from experiments.storage.model_file import Json

LOGGED_NAME = "logged"
RESAMPLE_COUNT = 2000
MAX_BOOTSTRAP_UNITS = 2048  # More queries are resampled in this many random groups.
MIN_EFFECTIVE_QUERIES, MIN_EFFECTIVE_CLICKS = 10, 30  # Below these, intervals are too narrow.
MAX_UNSHOWN_FRACTION = 0.5
UNSHOWN_RELATIVE_ERROR = 0.25  # The assumed standard error of the regression on unshown documents.


def compare_rankers(
    lists: RankLists,
    scores: Mapping[str, np.ndarray],
    settings: EstimatorSettings,
    propensity_estimate: PropensityEstimate | None,
    trained_names: Collection[str] = (),
) -> Json:
    """Estimate the logged order and each ranker, and compare all pairs.

    Args:
        lists: The log.
        scores: Each ranker's (items,) scores, by name.
        settings: The options.
        propensity_estimate: None if `settings` or `lists` has the propensities.
        trained_names: The rankers that were trained on this log. They cannot win a comparison.

    Returns:
        The report, which docs/clicks.md describes.
    """
    names, score_list = [LOGGED_NAME, *scores], list(scores.values())
    rank_count = lists.counts.rank_count
    examination, covariance = np.ones(rank_count), np.zeros((rank_count, rank_count))
    extremes, undecided_reason = list[np.ndarray](), None
    if settings.propensities:
        examination = select_given_examination(settings.propensities, rank_count)
    elif propensity_estimate and (undecided_reason := propensity_estimate.unreliable_reason):
        # The position explains either none of the decline of the click rate, or all of it.
        extremes = [np.ones(rank_count), regress_examination(lists, [])]
        examination = regress_examination(lists, score_list)
    elif propensity_estimate:
        examination = propensity_estimate.examination[:rank_count]
        covariance = propensity_estimate.covariance[:rank_count, :rank_count]

    scenarios = [estimate_rankers(lists, score_list, e, settings) for e in (examination, *extremes)]
    estimates, samples = scenarios[0], resample_estimates(scenarios, covariance, settings.seed)
    pages = np.bincount(lists.list_queries, lists.page_counts)
    query_weights = pages if settings.average == "pages" else np.sign(pages)
    effective_queries = float(query_weights.sum() ** 2 / (query_weights @ query_weights))
    if round(effective_queries, 6) < MIN_EFFECTIVE_QUERIES:
        undecided_reason = undecided_reason or (
            f"the effective number of queries is {effective_queries:.1f}, "
            f"below {MIN_EFFECTIVE_QUERIES}"
        )
    results = [
        {
            "name": name,
            "estimate": estimate.value,
            "interval": _compute_interval(samples[..., index]),
            "effective_sample_size": estimate.effective_clicks,
            "unshown_share": estimate.unshown_fraction,
            "trained_on_log": name in trained_names,
        }
        for index, (name, estimate) in enumerate(zip(names, estimates, strict=True))
    ]
    pairs = _compare_pairs(results, estimates, samples, settings, undecided_reason)
    data = {
        "queries": int(np.count_nonzero(pages)),
        "effective_queries": effective_queries,
        "pages": int(pages.sum()),
        "clicks": int(lists.clicks.sum(dtype=np.float64)),
    }
    return {"results": results, "pairs": pairs, "data": data}


def resample_estimates(
    scenarios: Sequence[Sequence[QueryEstimates]], covariance: np.ndarray, seed: int
) -> np.ndarray:
    """Resample the queries, and draw the examination from its sampling distribution.

    The two are independent: the propensity likelihood is conditioned on each document's total
    clicks, and an estimate depends only on those totals.

    Args:
        scenarios: Each has one estimate for each ranker. All share their draws, so differences are
            paired.
        covariance: (ranks, ranks), of the log examination.
        seed: For the draws.

    Returns:
        (scenarios, RESAMPLE_COUNT, rankers) estimates.
    """
    rng, query_count = np.random.default_rng(seed), len(scenarios[0][0].numerators)
    unit_count = min(query_count, MAX_BOOTSTRAP_UNITS)
    units = rng.permutation(query_count) % unit_count
    draws = rng.integers(unit_count, size=(RESAMPLE_COUNT, unit_count))
    multiplicities = np.array([np.bincount(row, minlength=unit_count) for row in draws], float)
    errors = rng.multivariate_normal(np.zeros(len(covariance)), covariance, RESAMPLE_COUNT)
    unshown_errors = rng.normal(0, UNSHOWN_RELATIVE_ERROR, RESAMPLE_COUNT)

    def resample_estimate(estimate: QueryEstimates) -> np.ndarray:
        numerators = multiplicities @ np.bincount(units, estimate.numerators)
        denominators = multiplicities @ np.bincount(units, estimate.denominators)
        values = numerators / denominators.clip(1e-30) * np.exp(errors @ estimate.elasticities)
        return values + unshown_errors * estimate.unshown_value

    return np.array([list(map(resample_estimate, item)) for item in scenarios]).swapaxes(1, 2)


def _compute_interval(samples: np.ndarray) -> list[float]:
    """Return the hull of the 95% percentile intervals of (scenarios, resamples) `samples`."""
    lows, highs = np.quantile(samples, [ALPHA / 2, 1 - ALPHA / 2], axis=1)
    return [float(lows.min()), float(highs.max())]


def _compare_pairs(
    results: Sequence[Json],
    estimates: Sequence[QueryEstimates],
    samples: np.ndarray,
    settings: EstimatorSettings,
    undecided_reason: str | None,
) -> list[Json]:
    """Return each pair, the higher estimate first. `samples` is (scenarios, resamples, rankers)."""
    order = sorted(range(len(results)), key=lambda index: -estimates[index].value)
    index_pairs, pairs, p_values = list(combinations(order, 2)), list[Json](), []
    for first, second in index_pairs:
        difference = estimates[first].value - estimates[second].value
        differences = samples[..., first] - samples[..., second]
        error = max(differences[0].std(), 1e-6 * abs(estimates[first].value), 1e-30)
        p_values.append(math.erfc(difference / error / math.sqrt(2)))
        names = {"first": results[first]["name"], "second": results[second]["name"]}
        pairs.append(names | {"difference": difference, "interval": _compute_interval(differences)})

    def find_undecided_reason(pair: Json, first: int, second: int) -> str | None:
        click_count = min(estimates[first].effective_clicks, estimates[second].effective_clicks)
        if click_count < MIN_EFFECTIVE_CLICKS:
            return f"the effective sample size is below {MIN_EFFECTIVE_CLICKS} clicks"
        if max(estimates[i].unshown_fraction for i in (first, second)) > MAX_UNSHOWN_FRACTION:
            return "the log never showed most of a ranker's top results"
        if (low := pair["interval"][0]) <= 0:
            return "the interval includes 0"
        if pair["p"] >= ALPHA:
            return f"the difference is not significant among {len(pairs)} comparisons"
        # Only dr includes the unshown documents, which the other estimators count as 0.
        unshown = estimates[first].unshown_value - estimates[second].unshown_value
        if settings.estimator != "dr" and low + unshown <= 0:
            return "the order depends on documents that the log never showed"
        if results[first]["trained_on_log"]:
            return f"{pair['first']} was trained on this log"
        return None

    for pair, indices, p in zip(pairs, index_pairs, apply_holm_correction(p_values), strict=True):
        pair["p"] = p
        reason = undecided_reason or find_undecided_reason(pair, *indices)
        pair |= {"decision": "cannot decide" if reason else "better", "reason": reason}
    return pairs
