"""`read_table`: the one entry point for all table files, and for frames."""

import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.io.compression import get_content_name
from experiments.io.json_files import JSON_SUFFIXES, starts_like_json
from experiments.io.tabular.frames import FrameTable, is_frame
from experiments.io.tabular.parts import PARQUET_SUFFIXES, is_parquet_directory
from experiments.io.tabular.table import DataTable
from experiments.io.text import iter_line_blocks, open_binary
from experiments.storage.atomic import FilePath, is_path

CSV_SUFFIXES = (".csv", ".tsv", ".tab")
FEATHER_SUFFIXES = (".feather", ".arrow", ".ipc")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
BINARY_SUFFIXES = PARQUET_SUFFIXES + FEATHER_SUFFIXES + WORKBOOK_SUFFIXES
ARCHIVE_SUFFIXES = (".7z", ".tar", ".tgz", ".rar")
DECIMAL_MARKS = {"point": ".", "comma": ","}
_LETOR_ROW_PATTERN = re.compile(r"\s*[-+.\d]+\s+(qid:|\d+:\S+(\s+\d+:|\s*(#|$)))")

# pyarrow's default allocator reserves 1 GB of address space, which `ulimit -v` counts.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def read_table(
    source: Any,
    *,
    decimal: str | None = None,
    encoding: str | None = None,
    expected_names: Collection[str] = (),
    columns: Collection[str] | None = None,
    text_columns: Collection[str] | None = None,
    quoted: bool = True,
    is_row: Callable[[dict[str, str]], bool] | None = None,
) -> DataTable:
    """Open a table. The arguments after `decimal` apply only to delimited text and workbooks.

    Args:
        source: A file, a pipe, a directory of Parquet files, a frame or a `DataTable`.
        decimal: "point" or "comma". By default, the decimal mark is detected.
        encoding: By default, UTF-8.
        expected_names: Column names that distinguish the header from the lines above it.
        columns: The only columns to load, to save memory. A row that is blank in all is dropped.
        text_columns: The only columns whose exact text is needed, such as ids. Others may then be
            parsed as float64 directly, which is faster and takes less memory. By default, all.
        quoted: If False, a quote in a tab-separated file is ordinary text, unless the header has
            one, or all quotes enclose complete cells as a spreadsheet writes them.
        is_row: A quoted cell is rejected if it joins lines that each have a cell for every column.
            If given, this must also accept those lines' cells, which it receives by column name.

    Returns:
        A table with at least one row.
    """
    if isinstance(source, DataTable):
        return source
    table: DataTable
    mark = DECIMAL_MARKS.get(decimal or "")
    if is_frame(source):
        table = FrameTable(source)
    elif (suffix := get_suffix(source)) in ARCHIVE_SUFFIXES:
        raise InputError(f"{source}: a {suffix} archive cannot be read; unpack it first")
    else:
        import_extra("pyarrow", "tables")
        selection = expected_names, columns, text_columns
        if suffix in PARQUET_SUFFIXES + FEATHER_SUFFIXES or os.path.isdir(source):
            from experiments.io.tabular.columnar import FeatherTable, ParquetTable

            table = (FeatherTable if suffix in FEATHER_SUFFIXES else ParquetTable)(source)
        elif suffix in JSON_SUFFIXES and starts_like_json(source):
            from experiments.io.tabular.records import JsonTable

            table = JsonTable(source, is_document=suffix == ".json" and os.path.isfile(source))
        elif suffix in WORKBOOK_SUFFIXES:
            import_extra("python_calamine", "tables")
            from experiments.io.tabular.workbook import WorkbookTable

            table = WorkbookTable(source, mark := mark or ".", *selection)
        else:
            from experiments.io.tabular.arrow import get_reopenable_source
            from experiments.io.tabular.delimited import CsvTable

            content, encoding = get_reopenable_source(source), encoding or "utf-8"
            table = CsvTable(source, content, mark, encoding, *selection, quoted, is_row)
    if not len(table):
        raise InputError(f"{table.name}: the table holds no rows")
    table.decimal_marks = table.decimal_marks._replace(declared=mark)
    return table


def is_table(data: object, has_named_columns: bool = False) -> bool:
    """Return whether `data` is for `read_table`.

    Args:
        data: Any source. A text file whose first row is in LETOR's format is never a table.
        has_named_columns: Whether the user named columns, so that any suffix is accepted.

    Returns:
        True for a frame, a `DataTable`, a directory of Parquet parts, and a table file.
    """
    if not is_path(data):
        return is_frame(data) or isinstance(data, DataTable)
    if (suffix := get_suffix(data)) in BINARY_SUFFIXES:
        return True
    if os.path.isdir(data):
        return is_parquet_directory(Path(data))
    if suffix in JSON_SUFFIXES and starts_like_json(data):
        return True
    is_delimited = has_named_columns or suffix in CSV_SUFFIXES
    return is_delimited and not _starts_with_letor_row(data)


def get_suffix(path: FilePath) -> str:
    """Return the lowercase suffix of the content: ".csv" for "a.CSV.gz"."""
    return Path(get_content_name(path)).suffix.lower()


def _starts_with_letor_row(path: FilePath) -> bool:
    if os.path.isfile(path):  # A pipe can be read only once.
        with open_binary(path) as file, suppress(InputError):  # A table may have another encoding.
            _, lines = next(iter_line_blocks(file, ""), (1, []))
            first_row = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
            return bool(_LETOR_ROW_PATTERN.match(first_row))
    return False
