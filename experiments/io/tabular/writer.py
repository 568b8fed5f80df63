"""Writes a table back with a score and a rank for each row. Importing this needs pyarrow."""

import json
from collections.abc import Collection, Mapping, Sequence
from itertools import count
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from experiments.data.schema import ColumnIndex
from experiments.errors import InputError
from experiments.io.tabular.arrow import ENCODING_ERROR, ArrowTable, to_plain_type
from experiments.io.tabular.delimited import CsvTable
from experiments.io.tabular.frames import FrameTable
from experiments.io.tabular.reader import (
    CSV_SUFFIXES,
    FEATHER_SUFFIXES,
    PARQUET_SUFFIXES,
    get_suffix,
)
from experiments.io.tabular.table import DataTable
from experiments.io.trec import format_scores

ROWS_PER_BATCH = 2**15
_NUMBER_REGEX = r"^\s*[+-]?[\d.,]*([eE][+-]?\d+)?%?\s*$"
_FORMULA_REGEX = r"^\s*[=+@-]"


def write_scored_table(
    file: BinaryIO,
    suffix: str,
    table: DataTable | Mapping[str, list[str]],
    scores: np.ndarray,
    query_indices: np.ndarray,
    numeric_names: Collection[str] = (),
) -> None:
    """Write all rows and columns of `table`, followed by the columns `score` and `rank`.

    Args:
        file: The destination.
        suffix: The format: ".csv", ".tsv", ".tab", ".jsonl", ".ndjson", Parquet's or Feather's.
        table: The input. A CSV file keeps its cells, delimiter and decimal mark.
        scores: (rows,).
        query_indices: (rows,). Ranks count from 1 in each query, and ties keep their order.
        numeric_names: The columns of a CSV file that are stored as numbers in typed formats.
    """
    names = table.column_names if isinstance(table, DataTable) else list(table)
    if isinstance(table, ArrowTable):
        arrays = list(map(table.read_array, range(len(names))))
    else:
        source = table.frame if isinstance(table, FrameTable) else table
        arrays = pa.table(source).columns[: len(names)]  # pandas appends its index.
    names, ranks = [*names, *_choose_output_names(names)], _compute_ranks(scores, query_indices)
    if suffix not in CSV_SUFFIXES:
        if isinstance(table, CsvTable):
            arrays = _convert_to_typed(table, numeric_names)
        _write_typed_table(file, suffix, pa.table([*arrays, scores, ranks], names))
        return

    delimiter, decimal_mark = "," if suffix == ".csv" else "\t", "."
    if isinstance(table, CsvTable):
        decimal_mark = table.decimal_marks.most_likely
        if get_suffix(table.name) == suffix:
            delimiter = table.dialect.delimiter
            file.write("\ufeff".encode() if table.needs_byte_order_mark else b"")
    formatted_scores = format_scores(scores).replace(".", decimal_mark).split()
    file.write(_format_rows([pa.array([name]) for name in names], delimiter))
    arrays = list(map(to_plain_type, arrays))
    for batch in pa.table([*arrays, formatted_scores, ranks], names).to_batches(ROWS_PER_BATCH):
        file.write(_format_rows(batch.columns, delimiter))


def write_columns(file: BinaryIO, suffix: str, columns: Mapping[str, np.ndarray]) -> None:
    """Write (rows,) `columns` in the format `suffix`, as in `write_scored_table`."""
    table = pa.table(columns)
    if suffix not in CSV_SUFFIXES:
        _write_typed_table(file, suffix, table)
        return
    delimiter = "," if suffix == ".csv" else "\t"
    file.write(_format_rows([pa.array([name]) for name in columns], delimiter))
    for batch in table.to_batches(ROWS_PER_BATCH):
        file.write(_format_rows(batch.columns, delimiter))


def _write_typed_table(file: BinaryIO, suffix: str, table: pa.Table) -> None:
    if suffix in PARQUET_SUFFIXES:
        from pyarrow import parquet

        parquet.write_table(table, file)
    elif suffix in FEATHER_SUFFIXES:
        with pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table.unify_dictionaries())
    else:
        for batch in table.to_batches(ROWS_PER_BATCH):
            file.write("".join(map(_format_json_line, batch.to_pylist())).encode())


def _format_json_line(record: dict[str, object]) -> str:
    """JSON has no NaN, so that becomes null."""
    record = {name: value if value == value else None for name, value in record.items()}
    return json.dumps(record, ensure_ascii=False, default=str) + "\n"


def _compute_ranks(scores: np.ndarray, query_indices: np.ndarray) -> np.ndarray:
    order = np.lexsort((-scores, query_indices))
    ranks, sorted_indices = np.empty(len(order), np.int64), query_indices[order]
    ranks[order] = np.arange(1, len(order) + 1) - sorted_indices.searchsorted(sorted_indices)
    return ranks


def _choose_output_names(names: Sequence[str]) -> tuple[str, str]:
    """Return "score" and "rank", with a numeric suffix if the table already has one of them."""
    used = set(map(ColumnIndex.normalize_name, names))
    suffixes = ("" if number == 1 else f"_{number}" for number in count(1))
    return next(pair for s in suffixes if used.isdisjoint(pair := (f"score{s}", f"rank{s}")))


def _convert_to_typed(table: CsvTable, numeric_names: Collection[str]) -> list[pa.ChunkedArray]:
    numeric, arrays = set(map(table.find_column, numeric_names)), []
    for index, name in enumerate(table.column_names):
        numbers = table.cast_to_float(index) if name in numeric else None
        arrays.append(table.read_array(index) if numbers is None else numbers)
        try:
            arrays[-1].validate(full=True)
        except pa.ArrowInvalid:
            raise InputError(f"{table.name}: {name!r} is {ENCODING_ERROR}") from None
    return arrays


def _format_rows(columns: Sequence[pa.Array], delimiter: str) -> bytes:
    """pyarrow's CSV writer would quote every text cell, including numbers read as text."""
    cells = (_format_cells(column, delimiter) for column in columns)
    rows = pc.binary_join_element_wise(*cells, delimiter)
    return b"\n".join([*rows.cast(pa.binary()).to_pylist(), b""])


def _format_cells(column: pa.Array, delimiter: str) -> pa.Array:
    if pa.types.is_nested(column.type):
        values = [None if value is None else str(value) for value in column.to_pylist()]
        column = pa.array(values, pa.string())
    cells = column.cast(pa.string()).fill_null("")
    is_number = pc.match_substring_regex(cells, _NUMBER_REGEX)
    if delimiter != "," and pc.all(is_number).as_py():
        return cells
    # A leading apostrophe stops a spreadsheet from evaluating text. `clean_cell` removes it.
    is_formula = pc.and_not(pc.match_substring_regex(cells, _FORMULA_REGEX), is_number)
    cells = pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, f'["\\r\\n{delimiter}]'), quoted, cells)
