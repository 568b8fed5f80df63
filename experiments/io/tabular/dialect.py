"""Detects the delimiter and the header of a CSV or TSV file from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from experiments.data.schema import ColumnIndex
from experiments.data.text_column import clean_cell
from experiments.io.tabular.numbers import MISSING_TOKENS, parse_number

DELIMITERS = "\t;,|"
MAX_HEADER_SEARCH = 20  # The header is among this many first non-blank records.


class Dialect(NamedTuple):
    """The structure of a delimited file.

    Attributes:
        delimiter: One of `DELIMITERS`.
        header_line_number: From 1. The rows start on the next line.
        column_names: One for each cell of a row. Some may be empty.
        sample_rows: The first rows below the header.
    """

    delimiter: str
    header_line_number: int
    column_names: list[str]
    sample_rows: list[list[str]]

    def has_numeric_header(self, decimal_mark: str) -> bool:
        """Return whether the names are all numbers, other than 0, 1, 2, ... or 1, 2, 3, ..."""
        names = [name for name in self.column_names if name]
        numberings = ({str(first + index) for index in range(len(names))} for first in (0, 1))
        are_numbers = all(parse_number(name, decimal_mark) is not None for name in names)
        return are_numbers and set(names) not in numberings

    def is_numeric_column(self, index: int, decimal_mark: str) -> bool:
        """Return whether the sample has only plain numbers and missing values in a column."""
        pattern = re.compile(rf"\s*[+-]?\d*[{decimal_mark}]?\d*([eE][+-]?\d+)?\s*")
        cells = {row[index] for row in self.sample_rows if index < len(row)}
        return all(map(pattern.fullmatch, cells.difference(MISSING_TOKENS)))


def detect_dialect(lines: Sequence[str], expected_names: Collection[str]) -> Dialect | None:
    """Choose the delimiter and the header. Return None if all `lines` are blank.

    The header is the record with the most `expected_names`, or else the first full one. Among the
    delimiters, one that yields those names is preferred, then one that splits the lines evenly.
    """
    expected_keys = set(map(ColumnIndex.normalize_name, expected_names))

    def compute_priority(dialect: Dialect) -> tuple[int, bool, int, int]:
        _, line_number, names, rows = dialect
        even_count = sum(len(row) == len(names) for row in rows)
        is_even = len(names) > 1 and 2 * even_count >= len(rows)
        return _count_matches(names, expected_keys), is_even, len(names), -line_number

    text = "".join(lines)
    redundant = [delimiter for delimiter in DELIMITERS if delimiter not in text][1:]
    candidates = (_find_header(lines, d, expected_keys) for d in DELIMITERS if d not in redundant)
    return max(filter(None, candidates), key=compute_priority, default=None)


def iter_records(
    lines: Iterable[str], delimiter: str, quoted: bool = True
) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each record's cells and its source lines. A quoted line break continues a record."""
    source_lines: list[str] = []

    def track_lines() -> Iterator[str]:
        for line in lines:
            source_lines.append(line)
            yield line

    csv.field_size_limit(2**31 - 1)  # The default is 128 kB.
    for cells in csv.reader(track_lines(), delimiter=delimiter, quotechar='"' if quoted else None):
        yield cells, source_lines.copy()
        source_lines.clear()


def unquote_padded(cell: str) -> str:
    """Remove quotes that follow a space, as in `a, "b"`, which CSV parsers take as text."""
    is_quoted = cell.startswith(' "') and len(cell) > 2 and cell.endswith('"')
    return cell[2:-1].replace('""', '"') if is_quoted else cell


def _find_header(lines: Sequence[str], delimiter: str, expected_keys: set[str]) -> Dialect | None:
    line_numbers, rows, line_count = [], [], 0
    for cells, source_lines in iter_records(lines, delimiter):
        line_count += len(source_lines)
        if any(map(str.strip, cells)):
            line_numbers.append(line_count)
            rows.append(cells)
    if not rows:
        return None
    # A title or a note leaves empty many of the columns that later rows use.
    later_rows = rows[len(rows) // 2 :]
    column_count = Counter(map(len, later_rows)).most_common(1)[0][0]
    used = {i for row in later_rows for i, cell in enumerate(row[:column_count]) if cell.strip()}
    index, names, best_priority = 0, [], (-1, False)
    for candidate_index, row in enumerate(rows[:MAX_HEADER_SEARCH]):
        candidate = list(map(_clean_name, row))
        name_count = 1 + sum(map(bool, candidate[1:]))  # An index column has no name.
        priority = _count_matches(candidate, expected_keys), name_count >= 0.75 * len(used)
        if priority > best_priority:
            index, names, best_priority = candidate_index, candidate, priority
        if priority == (len(expected_keys), True):
            break
    # A trailing delimiter may be in the header alone, or in all the other rows.
    min_name_count = column_count if column_count - 1 in used else column_count - 1
    if len(names) >= min_name_count and not any(names[column_count:]):
        names = [*names, ""][:column_count]
    return Dialect(delimiter, line_numbers[index], names, rows[index + 1 :])


def _clean_name(cell: str) -> str:
    return clean_cell(unquote_padded(cell).removeprefix("# ")) or ""  # NumPy's headers have "# ".


def _count_matches(names: list[str], expected_keys: set[str]) -> int:
    return len(expected_keys and expected_keys.intersection(map(ColumnIndex.normalize_name, names)))
