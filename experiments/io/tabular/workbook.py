"""Excel and OpenDocument workbooks as tables. Importing this needs pyarrow and python-calamine."""

import csv
import io
from collections.abc import Collection
from datetime import timedelta
from itertools import chain
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from experiments.data.schema import ColumnIndex
from experiments.data.text_column import format_cell
from experiments.errors import InputError, format_names
from experiments.io.compression import get_content_name
from experiments.io.tabular.delimited import CsvTable
from experiments.io.tabular.dialect import MAX_HEADER_SEARCH
from experiments.io.text import open_binary
from experiments.storage.atomic import FilePath

type SheetRows = list[list[Any]]


class WorkbookTable(CsvTable):
    """The sheet that has the most `expected_names`, converted to TSV so that CSV's rules apply.

    `read_table` documents the arguments.
    """

    def __init__(
        self,
        path: FilePath,
        decimal_mark: str,
        expected_names: Collection[str],
        columns: Collection[str] | None,
        text_columns: Collection[str] | None,
    ) -> None:
        rows = _select_sheet(path, _read_sheets(path), expected_names)
        writer = csv.writer(text := io.StringIO(), delimiter="\t")
        writer.writerows([_format_value(value, decimal_mark) for value in row] for row in rows)
        source = pa.py_buffer(text.getvalue().encode())
        selection = expected_names, columns, text_columns
        super().__init__(path, source, decimal_mark, "utf-8", *selection, True, lambda _: False)

    def locate_row(self, row: int) -> str:
        return f"{self.name}, row {self.dialect.header_line_number + self.get_source_row(row) + 1}"


def _read_sheets(path: FilePath) -> dict[str, SheetRows]:
    """Return the visible sheets that are not empty, by name."""
    with open_binary(path) as file:
        content = io.BytesIO(file.read())
    has_merged_cells = not get_content_name(path).lower().endswith(".ods")  # Unsupported there.
    try:
        with CalamineWorkbook.from_filelike(content) as workbook:
            sheets = {
                sheet.name: _read_rows(workbook, sheet.name, has_merged_cells)
                for sheet in workbook.sheets_metadata
                if sheet.visible == SheetVisibleEnum.Visible
            }
    except CalamineError as error:
        raise InputError(f"{path}: not a workbook, or corrupt or encrypted ({error})") from None
    return {name: rows for name, rows in sheets.items() if rows}


def _read_rows(workbook: CalamineWorkbook, name: str, has_merged_cells: bool) -> SheetRows:
    """Repeat the value of a vertically merged cell in each of its rows."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
    rows = sheet.to_python(skip_empty_area=False)
    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges if has_merged_cells else ():
        for row in rows[first_row + 1 : last_row + 1]:
            row[column : column + 1] = rows[first_row][column : column + 1]
    return rows


def _select_sheet(
    path: FilePath, sheets: dict[str, SheetRows], expected_names: Collection[str]
) -> SheetRows:
    keys = set(map(ColumnIndex.normalize_name, expected_names))

    def count_matches(rows: SheetRows) -> int:
        cells = map(str, chain.from_iterable(rows[:MAX_HEADER_SEARCH]))
        return len(keys.intersection(map(ColumnIndex.normalize_name, cells)))

    counts = {name: count_matches(rows) for name, rows in sheets.items()}
    names = [name for name, count in counts.items() if count == max(counts.values())]
    if len(names) > 1:
        raise InputError(
            f"{path}: the sheets {format_names(names)} could each be the table; hide all but one, "
            "or save that one as a separate file"
        )
    return sheets[names[0]] if names else []


def _format_value(value: object, decimal_mark: str) -> str | None:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    cell = format_cell(value)
    return cell.replace(".", decimal_mark) if cell and isinstance(value, float) else cell
