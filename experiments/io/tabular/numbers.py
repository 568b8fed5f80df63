"""Parses the numbers, amounts, booleans and dates that people and spreadsheets write in cells."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from math import nan
from typing import NamedTuple, NoReturn

from experiments.data.column_types import ColumnType
from experiments.data.text_column import fold_text
from experiments.io.tabular import dates

SAMPLE_SIZE = 1000  # The number of distinct values that decide a column's type and decimal mark.

# In a numeric column, these are missing values, in any letter case.
MISSING_TOKENS = (
    *("", "-", "?", "NA", "N/A", "NaN", "NaT", "NULL", "None", "<NA>", "\\N"),
    *("#N/A", "#DIV/0!", "#NUM!", "#VALUE!", "#REF!"),
)
THOUSANDS_SEPARATORS = {".": ", '", ",": ". '"}  # By decimal mark.
NUMBER_PATTERNS = {
    mark: rf"[+-]?(?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+)(?:[{mark}]\d*)?"
    r"(?:e[+-]?\d+)?"
    for mark, separators in THOUSANDS_SEPARATORS.items()
}
_NUMBERS = {
    mark: re.compile(rf"({pattern})(\s*%)?", re.ASCII) for mark, pattern in NUMBER_PATTERNS.items()
}
_TO_FLOAT_SYNTAX = {
    mark: str.maketrans(mark, ".", separators) for mark, separators in THOUSANDS_SEPARATORS.items()
}
_CURRENCY = (
    r"(?:us|ca?|au?|nz|hk|mx|r|s)?\$|[£¥\u20a0-\u20c0]|zł|kr\.?"
    r"|usd|eur|gbp|jpy|cny|chf|cad|aud|nzd|inr|brl|mxn|sek|nok|dkk|pln|czk|krw|hkd|sgd|zar"
)
_AMOUNTS = (  # Accounting formats put a negative amount in parentheses.
    re.compile(rf"(?P<sign>[-+(]?)(?P<currency>{_CURRENCY}) ?(?P<number>[^()%]+)(?P<end>\)?)"),
    re.compile(rf"(?P<sign>\(?)(?P<number>[^()%]+?) ?(?P<currency>{_CURRENCY})(?P<end>\)?)"),
)
# Numbers and dates that may not be parsed: (12), 1.2.3, 4 Sept 2024, 12.5 kg.
_UNSUPPORTED_NUMBER = re.compile(
    r"[-+(]*[$€£¥]? ?\d[\d.,' ]*[$€£¥)-]?|\d+[./-]\d+[./-]\d+( .*)?|\d\d?[ -]\w{3,9}[ -]\d{2,4}"
    r"|-?\d*[.,]\d+ \S+"
)

_NUMBER, _PERCENTAGE, _DATE = map(ColumnType, ("number", "percentage", "date"))
_BOOLEAN, _UNKNOWN = ColumnType("boolean"), ColumnType()
_KEYWORDS = dict.fromkeys(map(str.lower, MISSING_TOKENS), (nan, _UNKNOWN))
_KEYWORDS |= {"true": (1, _BOOLEAN), "false": (0, _BOOLEAN)}
_KEYWORDS |= {
    sign + keyword: (float(sign + keyword), _UNKNOWN)
    for sign in ("", "+", "-")
    for keyword in ("inf", "infinity")
}


class DecimalMarks(NamedTuple):
    """What is known about a table's decimal mark, "." or ",", in order of precedence."""

    declared: str | None = None  # By the user.
    detected: str | None = None  # In the first rows.
    default: str = "."  # The usual one for the file's delimiter.

    @property
    def most_likely(self) -> str:
        return self.declared or self.detected or self.default


def parse_number(cell: str, decimal_mark: str) -> float | None:
    """Return the value of a cell: NaN if it is missing, and None if it is not a number.

    True is 1, 50% is 0.5, $5 is 5, and an ISO date is its seconds since 1970.
    """
    parsed = _parse_cell(fold_text(cell), decimal_mark)
    return None if parsed is None else parsed[0]


def resembles_number(cell: str) -> bool:
    """Return whether a cell that `parse_number` rejects is a number or a date in another format."""
    cell = fold_text(cell)
    is_number = _UNSUPPORTED_NUMBER.fullmatch(cell) or _parse_cell(cell, ",")
    return bool(is_number or dates.find_date_format(cell))


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the most frequent mark among the first 100 unambiguous cells, such as 0,5; or None."""
    marked = (cell for cell in cells if "." in cell or "," in cell)
    valid_marks = ([m for m in ".," if parse_number(cell, m) is not None] for cell in marked)
    counts = Counter(islice((marks[0] for marks in valid_marks if len(marks) == 1), 100))
    return counts.most_common(1)[0][0] if counts else None


def parse_cells(
    cells: Sequence[str],
    marks: DecimalMarks,
    date_order: str | None,
    reject_cell: Callable[[int, str], NoReturn],
) -> tuple[list[float], ColumnType]:
    """Parse the distinct cells of one column.

    Args:
        cells: The text of each.
        marks: The table's decimal marks.
        date_order: "dmy" or "mdy". If it is None, one of the dates must show the order.
        reject_cell: Raises an error, given a cell's index and the reason.

    Returns:
        Each cell's number, and the column's type.
    """
    known_mark = marks.declared or detect_decimal_mark(cells[:SAMPLE_SIZE]) or marks.detected
    mark, other_mark = known_mark or marks.default, "," if marks.default == "." else "."
    numbers, first_indices = [], dict[ColumnType, int]()
    date_parser = _DateParser(cells, date_order, reject_cell)
    for index, cell in enumerate(map(fold_text, cells)):
        number, cell_type = _parse_cell(cell, mark) or (date_parser.parse_cell(index), _DATE)
        if not known_mark and other_mark in cell and cell_type is not _DATE:
            reject_cell(
                index, "may have a decimal mark or thousands; pass --decimal point or comma"
            )
        numbers.append(number)
        if number or cell_type is not _NUMBER:  # Spreadsheets write 0 in columns of any type.
            first_indices.setdefault(cell_type, index)
    first_indices.pop(_UNKNOWN, None)
    column_type = _UNKNOWN
    for cell_type, index in first_indices.items():
        if {column_type.name, cell_type.name} == {"number", "percentage"}:
            column_type = ColumnType("mixed")
        elif not column_type.accepts(cell_type):
            reject_cell(index, f"is unlike the earlier cells, which are {column_type.describe()}")
        elif column_type.name in ("unknown", "boolean") or cell_type.currency:
            column_type = cell_type
    date_formats = tuple(date_parser.formats)
    return numbers, ColumnType(column_type.name, mark, column_type.currency, date_formats)


class _DateParser:
    """Parses a column's dates that are not in ISO 8601, and collects their formats."""

    def __init__(
        self, cells: Sequence[str], order: str | None, reject_cell: Callable[[int, str], NoReturn]
    ) -> None:
        self.formats: dict[str, None] = {}
        self._cells, self._order, self._reject_cell = cells, order, reject_cell
        self._is_order_searched = order is not None

    def parse_cell(self, index: int) -> float:
        cell = fold_text(self._cells[index])
        if not self._is_order_searched:
            self._order = dates.detect_date_order(map(fold_text, self._cells))
            self._is_order_searched = True
        date_format = dates.find_date_format(cell, self._order or "dmy")
        if date_format is None:
            self._reject_cell(index, "is not a number, true, false or a date such as 2024-01-31")
        has_order = dates.find_date_order([date_format])
        if has_order and not self._order:
            reason = "may have the day or the month first; pass --date-order dmy or mdy"
            self._reject_cell(index, f"{reason} (in Python, date_order=)")
        if (seconds := dates.parse_date(cell, date_format)) is None:
            order = f" in the order {self._order}; check --date-order" if has_order else ""
            self._reject_cell(index, f"is not a valid date{order}")
        self.formats[date_format] = None
        return seconds


def _parse_cell(cell: str, decimal_mark: str) -> tuple[float, ColumnType] | None:
    if match := _NUMBERS[decimal_mark].fullmatch(cell):
        number = float(match[1].translate(_TO_FLOAT_SYNTAX[decimal_mark]))
        return (number / 100, _PERCENTAGE) if match[2] else (number, _NUMBER)
    if (seconds := dates.parse_iso_date(cell)) is not None:
        return seconds, _DATE
    return _KEYWORDS.get(cell) or _parse_amount(cell, decimal_mark)


def _parse_amount(cell: str, decimal_mark: str) -> tuple[float, ColumnType] | None:
    match = _AMOUNTS[0].fullmatch(cell) or _AMOUNTS[1].fullmatch(cell)
    if not match or (match["sign"] == "(") != bool(match["end"]):
        return None
    text = match["sign"].replace("(", "-") + match["number"]
    if not _NUMBERS[decimal_mark].fullmatch(text):
        return None
    number = float(text.translate(_TO_FLOAT_SYNTAX[decimal_mark]))
    return number, ColumnType("currency", currency=match["currency"])
