"""`DataTable`: typed access to named columns, whatever their source."""

import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import isnan
from typing import NoReturn, SupportsInt

import numpy as np

from experiments.data.column_types import ColumnType
from experiments.data.schema import ColumnIndex
from experiments.data.text_column import TextColumn, clean_cell
from experiments.errors import InputError, format_names
from experiments.io.tabular.dates import find_date_order
from experiments.io.tabular.numbers import (
    SAMPLE_SIZE,
    DecimalMarks,
    parse_cells,
    parse_number,
    resembles_number,
)

_CLEAN_TEXT_PATTERN = re.compile(r"[!-&(-~]*")  # Printable ASCII, without spaces or apostrophes.

type Column = np.ndarray | TextColumn


class DataTable(ABC):
    """A table whose columns are converted on demand. Names are matched as `ColumnIndex` does.

    Attributes:
        name: The source, for messages.
        column_names: In order. A column without a name has "".
        decimal_marks: For numbers that are stored as text.
        date_order: "dmy" or "mdy", if the user declared it.
    """

    def __init__(self, name: str, column_names: Sequence[str], row_count: int) -> None:
        self.name, self.column_names, self._row_count = name, list(column_names), row_count
        self.decimal_marks = DecimalMarks()
        self.date_order: str | None = None
        self._column_index = ColumnIndex(self.column_names)
        self._indices = {column: index for index, column in enumerate(self.column_names)}

    def __len__(self) -> int:
        return self._row_count

    @abstractmethod
    def convert_column(self, index: int, as_text: bool) -> Column:
        """Return the column at `index` as (rows,) numbers, or as text that is not yet parsed.

        Stored dates and durations are returned as datetime64 and timedelta64, unless `as_text`.
        With `as_text`, numbers may be returned only if none is missing and none loses digits.
        """

    def prefetch_columns(self, names: Sequence[str]) -> None:  # noqa: B027
        """Load columns that are about to be read, if the source reads several faster than one."""

    def is_categorical(self, name: str) -> bool:
        """Return whether the column's stored type is categorical."""
        return False

    def locate_row(self, row: int) -> str:
        """Return the source and the position of a zero-based `row`, as a prefix for messages."""
        return f"{self.name}, row {row}"

    def reject_row(self, row: SupportsInt, reason: str) -> NoReturn:
        """Raise an `InputError` that locates the zero-based `row`."""
        raise InputError(f"{self.locate_row(int(row))}: {reason}")

    def find_column(self, *names: str | None) -> str | None:
        """Return the exact name of the first of `names` that exists, or None. None is skipped."""
        try:
            matches = (self._column_index.find(name) for name in names if name is not None)
            return next((match for match in matches if match is not None), None)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    def require_column(self, name: str, required_by: str = "hw3") -> str:
        """Like `find_column`, but raise an error that mentions `required_by`, such as "--qid"."""
        if (match := self.find_column(name)) is None:
            raise InputError(
                f"{self.name}: has no column {name!r}, which {required_by} needs; "
                f"its columns are {format_names(self.column_names)}"
            )
        return match

    def get_column_index(self, name: str) -> int:
        """Return the index of a column in `column_names`."""
        return self._indices[self.require_column(name)]

    def read_text(self, name: str) -> TextColumn:
        """Return a column as text that `clean_cell` has normalized."""
        column = self._read_raw_text(name)
        is_clean = all(column.values) and _CLEAN_TEXT_PATTERN.fullmatch("".join(column.values))
        return column if is_clean else column.map_values(clean_cell)

    def read_strings(self, name: str) -> list[str]:
        """Return each cell as written, but stripped and with \\n as its line break."""
        column = self._read_raw_text(name)
        return column.map_values(lambda cell: re.sub("\r\n?", "\n", cell.strip())).tolist()

    def read_ids(self, name: str) -> TextColumn:
        """Like `read_text`, but reject empty cells and ids that a spreadsheet has rounded."""
        ids = self.read_text(name)
        if ids.codes.min() < 0:
            self.reject_row(ids.codes.argmin(), f"{name!r} is empty; every row needs one")
        for code, value in enumerate(ids.values if "E+" in "".join(ids.values) else ()):
            if re.fullmatch(r"\d[.,]\d+E\+\d\d", value):
                self.reject_row(
                    np.argmax(ids.codes == code),
                    f"the id {value} in {name!r} has lost digits in a spreadsheet; save that "
                    "column as text",
                )
        return ids

    def read_numbers(self, name: str) -> np.ndarray:
        """Return (rows,) numbers of any dtype, with NaN for missing ones. Reject other text."""
        return self.read_typed_numbers(name)[0]

    def read_typed_numbers(
        self, name: str, expected: ColumnType | None = None
    ) -> tuple[np.ndarray, ColumnType]:
        """Like `read_numbers`, with the column's type. `expected` supplies a default date order."""
        column = self.convert_column(self.get_column_index(name), as_text=False)
        date_order = self.date_order or find_date_order(expected.date_formats if expected else ())
        return self._convert_to_numbers(name, column, date_order)

    def read_inferred(self, name: str) -> Column:
        """Return the raw text if most non-missing cells are words, and otherwise the numbers."""
        return self.read_typed(name)[0]

    def read_typed(self, name: str) -> tuple[Column, ColumnType]:
        """Like `read_inferred`, with the column's type."""
        column = self.convert_column(self.get_column_index(name), as_text=False)
        if isinstance(column, TextColumn) and _is_mostly_words(column):
            return column, ColumnType("text")
        quoted = shlex.quote(name)
        hint = f". Otherwise pass --categories {quoted} or --ignore {quoted}"
        return self._convert_to_numbers(name, column, self.date_order, hint)

    def _read_raw_text(self, name: str) -> TextColumn:
        column = self.convert_column(self.get_column_index(name), as_text=True)
        return column if isinstance(column, TextColumn) else TextColumn.from_cells(column)

    def _convert_to_numbers(
        self, name: str, column: Column, date_order: str | None, hint: str = ""
    ) -> tuple[np.ndarray, ColumnType]:
        if isinstance(column, TextColumn):

            def reject_cell(code: int, reason: str) -> NoReturn:
                cell = f"{column.values[code][:40]!r} in {name!r}"
                self.reject_row(np.argmax(column.codes == code), f"{cell} {reason}{hint}")

            numbers, column_type = parse_cells(
                column.values, self.decimal_marks, date_order, reject_cell
            )
            return column.look_up_numbers(numbers), column_type
        type_name = {"b": "boolean", "M": "date", "m": "duration"}.get(column.dtype.kind, "number")
        values = column
        if column.dtype.kind in "Mm":
            values = (column - np.zeros((), column.dtype)) / np.timedelta64(1, "s")
        if type_name == "number" and not any(map(_has_nonzero, (values[:100], values))):
            type_name = "unknown"
        return values, ColumnType(type_name, self.decimal_marks.most_likely)


def _has_nonzero(values: np.ndarray) -> bool:
    return bool(((values < 0) | (values > 0)).any())  # False for NaN.


def _is_mostly_words(column: TextColumn) -> bool:
    number_count = word_count = 0
    counts = column.count_values()[:SAMPLE_SIZE].tolist()
    for value, count in zip(column.values, counts, strict=False):
        number = parse_number(value, ".")
        if number is None and not resembles_number(value):
            word_count += count
        elif number is None or not isnan(number):
            number_count += count
    return word_count > number_count
