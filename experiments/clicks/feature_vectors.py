"""Deduplicates a log's feature rows column by column, so that they never exist as one matrix."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np

from experiments.clicks.groups import factorize_pairs, find_example_rows
from experiments.data.schema import Schema
from experiments.data.text_column import TextColumn
from experiments.extras import import_extra
from experiments.io.compression import get_compression
from experiments.io.settings import ReadRequest
from experiments.io.tabular import reader
from experiments.io.tabular.ranking import read_features
from experiments.io.tabular.table import DataTable
from experiments.storage.atomic import is_path

MAX_SINGLE_PASS_BYTES = 2**28  # A larger CSV file is parsed once for each group of columns.
MAX_LOADED_CELLS, MAX_ENCODED_CELLS = 2**26, 2**23


class VectorBuilder:
    """Partitions impressions into groups with equal features. Each column refines the partition.

    Args:
        groups: (impressions,): the initial partition, as indices from 0 without gaps.

    Attributes:
        vectors: (impressions,): the index of each one's group. Refining keeps the groups' order.
    """

    def __init__(self, groups: np.ndarray) -> None:
        self.vectors, self._example_rows = groups, find_example_rows(groups)
        self._columns: list[np.ndarray] = []

    def add_column(self, values: np.ndarray) -> None:
        """Append the (impressions,) float `values` as a feature."""
        bits = values.view(f"u{values.itemsize}")  # Unlike NaN, its bits equal themselves.
        if (bits != bits[self._example_rows][self.vectors]).any():
            codes = bits if bits.itemsize == 4 else np.unique_inverse(bits)[1]  # Below 2^32.
            refined = factorize_pairs(self.vectors, codes)
            self._example_rows = find_example_rows(refined)
            parents, self.vectors = self.vectors[self._example_rows], refined
            for index, column in enumerate(self._columns):
                self._columns[index] = column[parents]
        self._columns.append(values[self._example_rows])

    def build_matrix(self) -> np.ndarray:
        """Return the (groups, columns) features."""
        return np.stack(self._columns, axis=1)


def needs_several_passes(source: object) -> bool:
    """Return whether `source` is a plain CSV file that is too large to load all its columns."""
    if not is_path(source) or not os.path.isfile(source) or get_compression(source):
        return False
    is_delimited = reader.get_suffix(source) in reader.CSV_SUFFIXES
    return is_delimited and os.path.getsize(source) > MAX_SINGLE_PASS_BYTES


def iter_column_groups(
    source: object, names: Sequence[str], anchor: str, request: ReadRequest, row_count: int
) -> Iterator[tuple[DataTable, Sequence[str]]]:
    """Yield a few of the columns `names` at a time, with a table in which they are loaded.

    Args:
        source: An open table, or a file that `needs_several_passes`.
        names: The exact names of the columns.
        anchor: A column without empty cells. It is loaded too, so that no row counts as blank.
        request: The options for reading the file.
        row_count: The number of rows in the table.
    """
    for loaded_names in batched(names, max(MAX_LOADED_CELLS // row_count, 1), strict=False):
        table = reader.read_table(
            source,
            decimal=request.decimal,
            encoding=request.encoding,
            expected_names=[anchor, *names],
            columns=[anchor, *loaded_names],
            text_columns=request.categories,
        )
        table.date_order = request.date_order
        for group in batched(loaded_names, max(MAX_ENCODED_CELLS // row_count, 1), strict=False):
            yield table, group
        del table
        if is_path(source):
            import_extra("pyarrow", "tables").default_memory_pool().release_unused()


def iter_encoded_columns(
    table: DataTable, names: Collection[str], anchor: str, request: ReadRequest, qids: TextColumn
) -> Iterator[tuple[Schema, np.ndarray]]:
    """Yield the schema and the (rows,) values of each of `names` that `read_features` accepts.

    `anchor` is encoded with them, so that `read_features` may leave out all of `names`.
    """
    excluded = set(table.column_names).difference(names, [anchor])
    request = replace(request, keep=(*request.keep, anchor))
    matrix, schema = read_features(table, request, excluded, qids)
    for index, name in enumerate(schema.names):
        if name != anchor:
            column_schema = Schema(
                (name,), (schema.categories[index],), types=(schema.get_type(index),)
            )
            yield column_schema, np.ascontiguousarray(matrix[:, index])
