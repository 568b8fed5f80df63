"""Encodes a table's columns as a feature matrix."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from experiments.data.column_types import ColumnType
from experiments.data.schema import (
    MAX_CATEGORIES,
    Categories,
    Schema,
    collect_categories,
    encode_categories,
    validate_category_count,
)
from experiments.data.text_column import TextColumn, clean_cell
from experiments.errors import InputError, format_names
from experiments.io.tabular.matrix import DenseFeatures, assemble_matrix, get_column
from experiments.io.tabular.table import DataTable

type EncodedColumn = tuple[np.ndarray, Categories, ColumnType]


def encode_columns(
    table: DataTable,
    names: Sequence[str] = (),
    schema: Schema | None = None,
    categories: Collection[str] = (),
    reject_ids: bool = False,
    round_large: bool = False,
) -> tuple[DenseFeatures, Schema]:
    """Encode feature columns.

    Args:
        table: The source.
        names: The columns to encode, if there is no `schema`. Text columns become categories.
        schema: A model's columns, types and category codes. A column of another type is rejected.
        categories: Columns to treat as categories, however many values they have.
        reject_ids: Whether to raise for another text column with too many distinct values.
        round_large: See `assemble_matrix`. Without it, the matrix is always an ndarray.

    Returns:
        The (rows, features) matrix, and its schema.
    """
    if schema:
        names = [table.require_column(name, "the model") for name in schema.names]
        matrix = assemble_matrix(
            table, names, lambda i: _encode_known_column(table, names[i], schema, i), round_large
        )
        return matrix, schema
    all_categories: list[Categories] = [None] * len(names)
    types = [ColumnType()] * len(names)

    def encode_column(index: int) -> np.ndarray:
        name = names[index]
        encoded = _encode_new_column(table, name, name in categories, reject_ids)
        values, all_categories[index], types[index] = encoded
        return values

    matrix = assemble_matrix(table, names, encode_column, round_large)
    return matrix, Schema(tuple(names), tuple(all_categories), types=tuple(types))


def describe_unknown_categories(
    table: DataTable, features: DenseFeatures, schema: Schema
) -> Iterator[str]:
    """Yield a phrase for each column in which `encode_columns` found values without a code."""
    for index in schema.categorical_columns:
        if (is_missing := np.isnan(get_column(features, index))).any():
            column = table.read_text(schema.names[index])
            if codes := np.unique(column.codes[is_missing & (column.codes >= 0)]).tolist():
                values = [column.values[code] for code in codes]
                yield f"{format_names(values, 5)} in {schema.names[index]!r}"


def _encode_known_column(table: DataTable, name: str, schema: Schema, index: int) -> np.ndarray:
    expected = schema.get_type(index)
    if schema.categories[index] is None:
        values, actual = table.read_typed_numbers(name, expected)
    else:
        text = table.read_text(name)
    try:
        if schema.categories[index] is not None:
            return schema.encode_text(index, text)
        expected.validate(actual, name)
    except InputError as error:
        raise InputError(f"{table.name}: {error}") from None
    return values


def _encode_new_column(
    table: DataTable, name: str, is_named: bool, reject_ids: bool
) -> EncodedColumn:
    """`is_named` is whether an option names the column as a category."""
    is_declared = is_named or table.is_categorical(name)
    if is_declared:
        raw = table.read_text(name)
    else:
        column, column_type = table.read_typed(name)
        if not isinstance(column, TextColumn):
            return column, None, column_type
        raw = column

    def validate_count(count: int) -> None:
        # Writers also use a categorical type to compress ids, which then have one row each.
        if reject_ids and not is_named and not (is_declared and count <= 0.9 * len(raw)):
            validate_category_count(name, count, len(raw), table.name)

    if len(raw.values) > 10 * MAX_CATEGORIES:  # Rejects ids without normalizing them first.
        validate_count(len(raw.values))
    categories = collect_categories(cleaned := raw.map_values(clean_cell))
    validate_count(len(categories))
    spellings = tuple(sorted(set(filter(clean_cell, raw.values)).difference(categories)))
    column_type = ColumnType("category" if is_declared else "text", spellings=spellings)
    return encode_categories(cleaned, categories), categories, column_type
