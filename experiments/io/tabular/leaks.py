"""Finds the columns of a training table that describe the training, and not the documents."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from experiments.console.log import log_warning
from experiments.data.schema import (
    MAX_CATEGORIES,
    ColumnIndex,
    Schema,
    encode_categories,
    parse_category_number,
)
from experiments.data.text_column import TextColumn
from experiments.errors import InputError
from experiments.io.ids import is_id_name
from experiments.io.tabular.matrix import DenseFeatures, get_column, take_columns

MIN_ID_COUNT = 100
_WEIGHT_NAME = re.compile(
    r"(sample|query|group|qid|instance|example|row|label|class|loss|train(ing)?|obs(ervation)?"
    r"|importance|ips|ipw|click|position)_?(weights?|wt|wgt)"
    r"|(.*_)?propensit(y|ies)(_?(score|weight)s?)?|ipw"
)
_AMBIGUOUS_WEIGHT_NAMES = ("weight", "weights", "wt", "wgt")  # These may be a product's mass.


def is_weight_name(name: str) -> bool:
    """Return whether a column with this name holds training weights or propensities."""
    return bool(_WEIGHT_NAME.fullmatch(ColumnIndex.normalize_name(name)))


def is_id_like(name: str) -> bool:
    """Return whether a numeric column with this name may hold ids."""
    return is_id_name(name) or name.lower() == "index"


def drop_leaking_columns(
    features: DenseFeatures,
    schema: Schema,
    qids: TextColumn | None,
    labels: np.ndarray | None,
    *,
    keep: Collection[str] = (),
    source_name: str,
    exception: str = "named in --keep",
    drop_labels: bool = False,
) -> tuple[DenseFeatures, Schema]:
    """Remove weights, numeric ids and copies of the qids, and log their names.

    Args:
        features: (rows, columns), encoded.
        schema: The columns of `features`.
        qids: Each row's qid, if known.
        labels: (rows,), if known.
        keep: The exact names of columns that are features in any case.
        source_name: The prefix of messages.
        exception: Tells the user how to keep a column, after "unless".
        drop_labels: Whether to remove a column that equals `labels` too.

    Returns:
        The other columns, and their schema.
    """
    qids = qids if qids is not None and len(qids.values) > 1 else None
    numeric_qids = None if qids is None else _parse_qids(qids)

    def find_reason(name: str, categories: tuple[str, ...] | None, values: np.ndarray) -> str:
        if is_weight_name(name):
            return "holds training weights"
        if name.lower() in _AMBIGUOUS_WEIGHT_NAMES and _follows_group(values, qids, labels):
            return "holds one weight for each query or label"
        if not categories and is_id_like(name) and _has_many_integers(values):
            return "holds ids"
        if qids is not None and len(categories or qids.values) == len(qids.values):
            encoded_qids = encode_categories(qids, categories) if categories else numeric_qids
            if _are_equal(values, encoded_qids):
                return "equals the qids"
        is_label = drop_labels and not categories and _are_equal(values, labels)
        return "equals the labels" if is_label and len(schema.names) > 1 else ""

    reasons = {
        index: f"{name!r} {reason}"
        for index, (name, categories) in enumerate(
            zip(schema.names, schema.categories, strict=True)
        )
        if name not in keep
        if (reason := find_reason(name, categories, get_column(features, index)))
    }
    if not reasons:
        return features, schema
    description = f"left out, unless {exception}: {'; '.join(reasons.values())}"
    if not (indices := [index for index in range(len(schema.names)) if index not in reasons]):
        raise InputError(f"{source_name}: no column is left to be a feature; {description}")
    log_warning(f"{source_name}: {description}")
    return take_columns(features, indices), replace(
        schema,
        names=tuple(schema.names[index] for index in indices),
        categories=tuple(schema.categories[index] for index in indices),
        types=tuple(schema.get_type(index) for index in indices),
    )


def _parse_qids(qids: TextColumn) -> np.ndarray | None:
    """Return each row's qid as a number, or None if the first qid is not a number."""
    if np.isnan(parse_category_number(qids.values[0])):
        return None
    return qids.look_up_numbers(map(parse_category_number, qids.values))


def _has_many_integers(values: np.ndarray) -> bool:
    """Return whether (rows,) `values` are integers that are too diverse to be categories."""
    distinct = np.unique(values[~np.isnan(values)])
    limit = np.clip(0.9 * len(values), MIN_ID_COUNT, MAX_CATEGORIES)
    return len(distinct) > limit and not (distinct % 1).any()


def _are_equal(values: np.ndarray, other: np.ndarray | None) -> bool:
    """Return whether two (rows,) arrays are equal and not constant."""
    if other is None or values[-1] != other[-1]:
        return False
    return np.array_equal(values, other) and values.min() < values.max()


def _follows_group(values: np.ndarray, qids: TextColumn | None, labels: np.ndarray | None) -> bool:
    """Return whether the (rows,) `values` are constant within each query, or within each label."""
    for groups in (None if qids is None else qids.codes, labels):
        if groups is not None:
            _, first_rows, indices = np.unique(groups, return_index=True, return_inverse=True)
            if 2 * len(first_rows) <= len(values) and (values == values[first_rows][indices]).all():
                return True
    return False
