"""Resolves the option `monotone` to LightGBM's `monotone_constraints`."""

from collections.abc import Sequence

import numpy as np

from experiments.data.scaling import Scaling
from experiments.data.schema import ColumnIndex
from experiments.errors import InputError, format_names


def resolve_constraints(monotone: Sequence[str], scaling: Scaling, zero_based: bool) -> list[int]:
    """Return each tree input's direction: 1, -1, or 0 for none.

    Args:
        monotone: Entries such as "price:-1".
        scaling: The trees' scaling, which has the columns' names.
        zero_based: Whether the first of unnamed features is number 0.
    """
    directions: dict[int, int] = {}
    for entry in monotone:
        name, _, direction = entry.rpartition(":")
        column = _find_column(name, scaling, zero_based)
        if directions.setdefault(column, int(direction)) != int(direction):
            raise InputError(f"monotone gives the feature {name!r} both +1 and -1")
    inputs = np.arange(scaling.feature_count) if scaling.columns is None else scaling.columns
    return [directions.get(column, 0) for column in inputs.tolist()]


def _find_column(name: str, scaling: Scaling, zero_based: bool) -> int:
    if not (schema := scaling.schema):
        first, number = int(not zero_based), name.removeprefix("feature_")
        if not (number.isdecimal() and first <= int(number) < first + scaling.feature_count):
            raise InputError(
                f"monotone: the features have no names, so expected a number from {first} to "
                f"{first + scaling.feature_count - 1}, got {name!r}"
            )
        return int(number) - first
    if (match := ColumnIndex(schema.names).find(name)) is None:
        raise InputError(
            f"monotone: {name!r} is not a feature; the features are {format_names(schema.names)}"
        )
    if (column := schema.names.index(match)) in schema.categorical_columns:
        raise InputError(f"monotone: {match!r} holds categories, which have no order")
    return column
