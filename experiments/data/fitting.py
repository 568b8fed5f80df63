"""Estimates the parameters of a `Scaling` from training data. docs/formats.md has the rules."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.features import (
    SparseRows,
    get_stored_values,
    has_sparse_content,
    resize_columns,
    select_columns,
    to_sparse,
)
from experiments.data.precision import FLOAT32_MAX_INTEGER, has_narrow_range
from experiments.data.schema import (
    MAX_CATEGORIES,
    Schema,
    parse_category_number,
    validate_category_count,
)
from experiments.data.statistics import (
    Bounds,
    ColumnRanges,
    ValueBlock,
    compute_moments,
    compute_ranges,
)
from experiments.data.transforms import signed_log

CLIP_LIMIT = 5.0  # In standard deviations. The limit widens to include all training values.
MAX_TOTAL_VARIANCE = 8  # Of all dense columns: about that of 100 features in [0, 1].
SENTINEL_RATIO = 1e6  # An extreme value this many times larger than all the others is a sentinel.
# If the other values are at least SENTINEL_MIN_VALUE, as dates are, a value is also a sentinel if
# its log is SENTINEL_LOG_GAP times the range of their logs away from them.
SENTINEL_LOG_GAP, SENTINEL_MIN_VALUE = 100, 1000
MAX_ONE_HOT_LEVELS = 1000  # For one column. Rarer categories are encoded like unknown ones.
MIN_QUERIES_FOR_QID_COLUMN = 3
MAX_SPARSE_COLUMNS = 4096  # Above this, columns that occur in only one row are dropped.

type BlockFactory = Callable[[], Iterable[ValueBlock]]  # Starts one pass over the training values.


@dataclass
class ScalingParameters:
    """What a model file stores of a scaling. `Scaling.from_parameters` documents `arrays`."""

    method: str
    unit_range: bool = False
    sparse: bool = False
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


def fit_parameters(
    scale: str, dataset: QueryDataset, indices: np.ndarray, feature_count: int
) -> ScalingParameters:
    """Fit `scale` to the first `feature_count` columns of the queries at `indices`."""
    row_count, schema = int(dataset.lengths[indices].sum()), dataset.schema

    def iter_blocks(columns: np.ndarray | None) -> Iterator[ValueBlock]:
        for block in dataset.iter_feature_blocks(indices):
            if columns is None:
                yield ValueBlock(resize_columns(block, feature_count))
            else:
                yield ValueBlock(select_columns(block, columns))

    arrays: dict[str, np.ndarray] = {}
    if schema and schema.categorical_columns:
        categorical = np.array(schema.categorical_columns)
        levels = _collect_levels(iter_blocks(categorical), schema)
        if scale != "raw":
            arrays = {"columns": np.setdiff1d(range(feature_count), categorical), "levels": levels}
    elif _is_sparse_selection(dataset, indices, row_count, feature_count):
        return _fit_sparse(scale, to_sparse(dataset.features[dataset.get_rows(indices)]))
    elif not schema and len(other_columns := _drop_qid_columns(dataset, indices, feature_count)):
        arrays = {"columns": other_columns} if len(other_columns) < feature_count else {}
    blocks = partial(iter_blocks, arrays.get("columns"))
    column_count = len(arrays["columns"]) if arrays else feature_count
    parameters = None
    if scale in ("auto", "none"):
        parameters = _fit_unit_range(blocks(), column_count, row_count)
    parameters = parameters or _fit_numeric(scale, blocks, np.zeros(column_count, bool))
    parameters.arrays |= arrays
    return parameters


def round_to_float32(block: ValueBlock, exact: np.ndarray | None) -> np.ndarray:
    """Round the values outside the `exact` columns, so that their storage type has no effect."""
    rounded = block.values.astype(np.float32, copy=False)
    if exact is None:
        return rounded
    return np.where(block.broadcast(exact), block.values.astype(np.float64), rounded)


def _is_sparse_selection(
    dataset: QueryDataset, indices: np.ndarray, row_count: int, feature_count: int
) -> bool:
    blocks = partial(dataset.iter_feature_blocks, indices)
    is_sparse = has_sparse_content(blocks(), (row_count, feature_count))
    return is_sparse and any(get_stored_values(block).any() for block in blocks())


def _drop_qid_columns(dataset: QueryDataset, indices: np.ndarray, feature_count: int) -> np.ndarray:
    """Return the columns that do not equal the qids, as one of `frame.to_numpy()` may."""
    candidates = np.arange(feature_count if len(indices) >= MIN_QUERIES_FOR_QID_COLUMN else 0)
    for index in indices.tolist():
        if not len(candidates):
            break
        values = select_columns(dataset.features[dataset.get_row_slice(index)], candidates)
        candidates = candidates[(values == parse_category_number(dataset.qids[index])).all(axis=0)]
    return np.setdiff1d(np.arange(feature_count), candidates)


def _collect_levels(blocks: Iterable[ValueBlock], schema: Schema) -> np.ndarray:
    """Return (column, code) for each column's most frequent categories in training."""
    levels, all_codes = [], np.concatenate([block.values for block in blocks])
    for column, codes in zip(schema.categorical_columns, all_codes.T, strict=True):
        distinct, counts = np.unique_counts(codes[~np.isnan(codes)].astype(int))
        is_declared = schema.get_type(column).name == "category"
        # The reader validated the complete table. A fold of it has fewer rows for each category.
        if not is_declared and len(distinct) > min(MAX_CATEGORIES, 0.9 * len(codes)):
            validate_category_count(schema.names[column], len(distinct), len(codes))
        frequent = distinct[np.argsort(-counts, stable=True)[:MAX_ONE_HOT_LEVELS]]
        levels += [(column, code) for code in sorted(frequent.tolist())]
    return np.array(levels, int).reshape(-1, 2)


def _fit_unit_range(
    blocks: Iterable[ValueBlock], column_count: int, row_count: int
) -> ScalingParameters | None:
    """The fast path for the course's data. Return None unless every value lies in [0, 1]."""
    total = np.zeros(column_count)
    for values, _ in blocks:
        if not (values.min(initial=0) >= 0 and values.max(initial=0) <= 1):
            return None
        total += values.astype(np.float32, copy=False).sum(axis=0)
    arrays = {"low": np.zeros_like(total), "high": np.ones_like(total), "fill": total / row_count}
    return ScalingParameters("none", unit_range=True, arrays=arrays)


def _fit_sparse(scale: str, features: SparseRows) -> ScalingParameters:
    """Columns that most rows store are fitted like dense ones. In the others, 0 maps to 0."""
    columns, counts = np.unique(features.columns, return_counts=True)
    if len(columns) > MAX_SPARSE_COLUMNS and counts.max() > 1:
        columns, counts = columns[counts > 1], counts[counts > 1]
    selected = features.select_columns(columns)
    is_rare = 2 * counts <= len(features)
    zero_columns = np.repeat(np.arange(len(columns)), np.where(is_rare, 0, len(features) - counts))
    blocks = [
        ValueBlock(selected.values, selected.columns),
        ValueBlock(np.zeros(len(zero_columns), np.float32), zero_columns),
    ]
    parameters = _fit_numeric(scale, lambda: blocks, is_rare)
    parameters.sparse, parameters.arrays["columns"] = True, columns
    return parameters


def _find_sentinel_bounds(blocks: BlockFactory, ranges: ColumnRanges) -> Bounds:
    """Exclude placeholders, such as 999999999 or 0 among dates, that would dominate the scale."""
    inner = compute_ranges(blocks(), Bounds(ranges.minimum, ranges.maximum))
    lower, upper = Bounds.excluding_sentinels(len(ranges.minimum))
    # The real values may be all but the minimum, all but the maximum, or all but both.
    for low, high in ((inner.minimum, ranges.maximum), (ranges.minimum, inner.maximum), inner[:2]):
        logs = signed_log(np.array([ranges.minimum, low, high, ranges.maximum]), np)
        gap_below, log_range, gap_above = np.diff(logs, axis=0)
        minimum_is_sentinel, maximum_is_sentinel = (
            (np.abs(extreme) >= SENTINEL_RATIO * np.maximum(-low, high).clip(1))
            | ((low >= SENTINEL_MIN_VALUE) & (gap >= SENTINEL_LOG_GAP * log_range))
            for extreme, gap in ((ranges.minimum, gap_below), (ranges.maximum, gap_above))
        )
        matches = ~inner.is_empty & (low < high)
        matches &= minimum_is_sentinel | (low == ranges.minimum)
        matches &= maximum_is_sentinel | (high == ranges.maximum)
        lower = np.where(matches & minimum_is_sentinel, (ranges.minimum + low) / 2, lower)
        upper = np.where(matches & maximum_is_sentinel, (high + ranges.maximum) / 2, upper)
    return Bounds(lower, upper)


def _find_exact_columns(ranges: ColumnRanges, method: str) -> np.ndarray | None:
    """Return which columns need float64, or None. Without the log, any large value does."""
    is_large = ranges.magnitude > FLOAT32_MAX_INTEGER
    is_narrow = has_narrow_range(ranges.minimum, ranges.maximum) & (ranges.minimum < ranges.maximum)
    exact = (is_narrow & (ranges.is_inexact | is_large)) | (is_large & (method != "standard"))
    return exact if exact.any() else None


def _fit_numeric(scale: str, blocks: BlockFactory, is_rare: np.ndarray) -> ScalingParameters:
    bounds = widest_bounds = Bounds.excluding_sentinels(len(is_rare))
    ranges = compute_ranges(blocks(), bounds)
    unit_range = bool(ranges.minimum.min(initial=0) >= 0 and ranges.maximum.max(initial=0) <= 1)
    method = scale if scale != "auto" else "none" if unit_range else "standard"
    if method == "standard" and (ranges.magnitude >= SENTINEL_MIN_VALUE).any():
        bounds = _find_sentinel_bounds(blocks, ranges)
        if not np.array_equal(bounds, widest_bounds):
            ranges = compute_ranges(blocks(), bounds)
    exact = _find_exact_columns(ranges, method)
    arrays = {} if exact is None else {"exact": exact}
    if method == "raw":
        return ScalingParameters(method, arrays=arrays)

    def transform_values(values: np.ndarray) -> np.ndarray:
        values = np.asarray(values, np.float64)
        return signed_log(values, np) if method == "standard" else values

    low, high = (transform_values(round_to_float32(ValueBlock(end), exact)) for end in ranges[:2])
    rounded = (block._replace(values=round_to_float32(block, exact)) for block in blocks())
    mean, std = compute_moments(rounded, transform_values, low, bounds)
    # An indicator column holds one value or none, so its missing cells need a different value.
    is_indicator = ranges.has_excluded_values & (low == high) & ~is_rare
    if method != "standard":
        arrays["low"], arrays["high"] = np.where(is_rare, low.clip(max=0), low), high + is_indicator
        arrays["fill"] = np.where(is_indicator, mean == 0, mean)
        return ScalingParameters(method, unit_range, arrays=arrays)

    std = np.where(is_rare, np.hypot(mean, std), np.where(is_indicator, 1, std))
    mean = np.where(is_rare, 0, mean)
    factor = np.divide(1, std, out=np.zeros(len(std)), where=std > 0)  # Constant columns map to 0.
    # The initial weights and the learning rate suit rows with about the norm of the course's.
    dense_count = max(int(np.count_nonzero(factor[~is_rare])), MAX_TOTAL_VARIANCE)
    shrinkage = np.where(is_rare, 1, np.sqrt(MAX_TOTAL_VARIANCE / dense_count)) * (factor > 0)
    arrays |= {
        "mean": mean,
        "factor": factor * shrinkage,
        "low": np.fmin((low - mean) * factor, -CLIP_LIMIT) * shrinkage,
        "high": np.fmax((high - mean) * factor, CLIP_LIMIT) * shrinkage,
        "fill": 0.0 - is_indicator * shrinkage,
    }
    return ScalingParameters(method, arrays=arrays)
