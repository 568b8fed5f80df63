"""Finds the columns of a log that leak the click or the position, and so must not be features.

A ranker that trains on such a column explains the clicks with it. When it ranks new documents, the
column does not exist yet.
"""

import re
from typing import NamedTuple

import numpy as np

from experiments.clicks.groups import average_by_group, count_by_group, is_constant_by_group
from experiments.data.schema import ColumnIndex

MIN_PURITY = 0.98  # The fraction of clicked rows at which a range of values reveals the click.
MAX_P_VALUE = 1e-8  # That a range is so pure by chance. Each column has many ranges.
MIN_CLICK_CORRELATION, MIN_RANK_CORRELATION = 0.5, 0.9  # Among one document's impressions.
MIN_ROWS = 50  # With fewer, an equality or a correlation may be a coincidence.
ROUNDING_TOLERANCE = 0.006  # A click rate may be stored with two decimals.

_PROPENSITY_NAME = re.compile(
    r"((inv|inverse|log|est|estimated|logging|click|position|rank|p|prob)_?)?"
    r"(propensity|propensities|pscore|ip[sw]|examination|(position|rank)_bias)"
    r"(_?(score|weight|prob|probability|estimate))?"
)
_POST_IMPRESSION_NAME = re.compile(
    r"((is|was)_)?(examined|viewed|seen|skipped|hovered|bounced|converted|purchased|booked)"
    r"|(dwell|hover|view|watch|scroll)_?(time|depth|duration)?(_?(ms|s|sec|secs|seconds))?"
)


class Impressions(NamedTuple):
    """The rows of a log. Each array has the shape (rows,).

    Attributes:
        clicks: 0 or 1.
        ranks: Zero-based.
        queries: The index of the query.
        documents: The index of the (query, document id) pair. Without ids, each row has its own.
        pages: The index of the page. Without page ids, each row has its own.
    """

    clicks: np.ndarray
    ranks: np.ndarray
    queries: np.ndarray
    documents: np.ndarray
    pages: np.ndarray


def find_leak(name: str, values: np.ndarray, is_categorical: bool, log: Impressions) -> str | None:
    """Test whether one column leaks.

    Args:
        name: The column's name.
        values: (rows,) numbers or category codes, with NaN for a missing value.
        is_categorical: Whether `values` are codes.
        log: The same rows.

    Returns:
        The reason that the column is not a feature, or None if it may be one.
    """
    key = ColumnIndex.normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    if _PROPENSITY_NAME.fullmatch(key):
        return "is named like a propensity"
    codes = np.unique(values, return_inverse=True)[1]  # NaN has the highest code.
    if any(_is_click_aggregate(values, groups, log) for groups in (log.documents, log.pages)):
        return "is computed from this log's clicks"
    repeated_codes = codes[count_by_group(log.documents) > 1]
    has_repeats = len(repeated_codes) >= MIN_ROWS and np.ptp(repeated_codes) > 0
    if not codes.any() or (has_repeats and is_constant_by_group(codes, log.documents)):
        return None  # The same for a document's clicked and unclicked impressions.
    if _POST_IMPRESSION_NAME.fullmatch(key) or _has_clicked_range(codes, is_categorical, log):
        return "reveals the click"
    if _is_determined_by_rank(codes, log):
        return "is determined by the position"
    if has_repeats and not is_categorical:
        quantiles = np.bincount(codes).cumsum()[codes].astype(np.float64)  # Robust to outliers.
        if abs(_correlate_within_documents(quantiles, log.clicks, log)) > MIN_CLICK_CORRELATION:
            return "reveals the click"
        rank_means = average_by_group(quantiles, log.ranks)
        if _correlate_within_documents(quantiles, rank_means, log) > MIN_RANK_CORRELATION:
            return "is determined by the position"
    return None


def _is_determined_by_rank(codes: np.ndarray, log: Impressions) -> bool:
    """In the fixed order of a single query, every feature would be."""
    has_evidence = len(codes) >= MIN_ROWS and np.ptp(log.queries) > 0
    return bool(has_evidence) and is_constant_by_group(codes, log.ranks)


def _is_click_aggregate(values: np.ndarray, groups: np.ndarray, log: Impressions) -> bool:
    """Return whether `values` are the click rate, the click count or any click of each group."""
    rates = average_by_group(log.clicks, groups)
    if np.count_nonzero((rates > 0) & (rates < 1)) < MIN_ROWS or not np.ptp(rates):
        return False
    counts = rates * count_by_group(groups)
    return any(
        np.ptp(aggregate) > 10 * ROUNDING_TOLERANCE
        and np.allclose(values, aggregate, rtol=0, atol=ROUNDING_TOLERANCE)
        for aggregate in (rates, counts, np.sign(counts))
    )


def _has_clicked_range(codes: np.ndarray, is_categorical: bool, log: Impressions) -> bool:
    """Return whether nearly all rows in some range of values are clicked.

    Only rows below the first rank count. Users skip some of those, however relevant they are.
    """
    is_counted = log.ranks > 0
    weights = is_counted, is_counted * log.clicks
    by_code = np.stack([np.bincount(codes, row_weights) for row_weights in weights])
    totals = by_code.sum(axis=1, keepdims=True)
    if not 0 < totals[1, 0] < totals[0, 0]:
        return False
    ranges = [by_code, totals - by_code]  # One value, and all but one value.
    if not is_categorical:  # The lowest values, and the highest, which may end with NaN or not.
        lowest = by_code.cumsum(axis=1)
        ranges += [lowest, totals - lowest, (totals - by_code[:, -1:] - lowest).clip(0)]
    row_counts, click_counts = np.hstack(ranges)
    is_significant = click_counts * np.log(totals[1, 0] / totals[0, 0]) < np.log(MAX_P_VALUE)
    return bool((is_significant & (click_counts >= MIN_PURITY * row_counts)).any())


def _correlate_within_documents(first: np.ndarray, second: np.ndarray, log: Impressions) -> float:
    """Return the correlation of two (rows,) arrays, after each document's mean is subtracted."""
    x, y = (values - average_by_group(values, log.documents) for values in (first, second))
    return float(x @ y / max(np.linalg.norm(x) * np.linalg.norm(y), 1e-6))
