"""Reads CSV files as spreadsheets and course platforms save them."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from experiments.errors import InputError


class CsvFile(NamedTuple):
    """The content of a CSV file.

    Attributes:
        path: The file.
        header: The column names, without surrounding spaces.
        rows: By line number, each nonempty row, with one cell for each column.
    """

    path: Path
    header: list[str]
    rows: dict[int, list[str]]


def read_csv_file(path: Path, is_header: Callable[[list[str]], bool]) -> CsvFile | None:
    """Read a UTF-8 file whose delimiter is a comma, a semicolon or a tab.

    Args:
        path: The file.
        is_header: Recognizes the header by its lowercase cells. Any rows above it are skipped.

    Returns:
        The content, or None if no row is the header.
    """
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{path}: not UTF-8 text; save it as "CSV UTF-8"') from None
    candidates = []
    for delimiter in ",;\t":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            rows = [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from None
        for index, (_, row) in enumerate(rows):
            header = [cell.strip() for cell in row]
            if is_header([cell.lower() for cell in header]):
                candidates.append(CsvFile(path, header, dict(rows[index + 1 :])))
                break
    table = max(candidates, key=lambda candidate: len(candidate.header), default=None)
    return table and _pad_rows(table)


def parse_points(cell: str) -> float | None:
    """Return the number in `cell`, which may have a decimal comma, or None if it has none."""
    text = cell.strip().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    return float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", text) else None


def _pad_rows(table: CsvFile) -> CsvFile:
    width = len(table.header)
    for number, row in table.rows.items():
        if any(map(str.strip, row[width:])):
            raise InputError(
                f"{table.path}, line {number}: expected {width} cells, got {len(row)}; give every "
                "column a heading, and quote a cell that contains the delimiter"
            )
    return table._replace(rows={n: (row + [""] * width)[:width] for n, row in table.rows.items()})
