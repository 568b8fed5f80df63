"""Dictionary-encoded text columns, and the normalization of their cells."""

import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from experiments.data.features import is_missing


@dataclass(frozen=True, eq=False)
class TextColumn:
    """Row i holds `values[codes[i]]`, or is empty if its code is -1."""

    codes: np.ndarray
    values: list[str]  # Distinct, in order of first appearance.

    @staticmethod
    def from_cells(cells: Iterable[Any]) -> TextColumn:
        """Encode any values as text. Both 7 and 7.0 become "7"."""
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
            distinct, first_rows, codes = np.unique(cells, return_index=True, return_inverse=True)
            order = np.argsort(first_rows)
            column = TextColumn(np.argsort(order)[codes], distinct[order].tolist())
            return column.map_values(format_cell)
        code_by_cell: dict[Any, int] = {}
        cells = cells.tolist() if isinstance(cells, np.ndarray) else cells
        codes = np.array([code_by_cell.setdefault(c, len(code_by_cell)) for c in cells], np.intp)
        return TextColumn(codes, list(code_by_cell)).map_values(format_cell)

    def __len__(self) -> int:
        return len(self.codes)

    def map_values(self, function: Callable[[Any], str | None]) -> TextColumn:
        """Apply `function` to each distinct value. Equal results merge, and None empties a cell."""
        mapped = list(map(function, self.values))
        values = [value for value in dict.fromkeys(mapped) if value is not None]
        if len(values) == len(mapped):
            return TextColumn(self.codes, values)
        code_by_value = {value: code for code, value in enumerate(values)}
        new_codes = [-1 if value is None else code_by_value[value] for value in mapped]
        return TextColumn(np.array([*new_codes, -1])[self.codes], values)

    def look_up_numbers(self, numbers: Iterable[float]) -> np.ndarray:
        """Given one number for each distinct value, return one for each row; NaN if it is empty."""
        return np.array([*numbers, np.nan], np.float64)[self.codes]

    def count_values(self) -> np.ndarray:
        """Return the number of rows that hold each distinct value."""
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def tolist(self) -> list[str]:
        """Return each row's text, with "" for an empty cell."""
        return np.array([*self.values, ""], object)[self.codes].tolist()


def format_cell(value: object) -> str | None:
    """Return any value as text, or None if it is missing."""
    if isinstance(value, str):
        return str(value)
    if is_missing(value):
        return None
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def clean_cell(cell: str) -> str | None:
    """Strip surrounding whitespace and a formula-escaping apostrophe. Return None if empty."""
    cell = unicodedata.normalize("NFC", cell.replace("\N{NO-BREAK SPACE}", " ").strip("\0").strip())
    return (cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell) or None


def fold_text(text: str) -> str:
    """Normalize text for comparisons that ignore letter case and full-width forms."""
    return unicodedata.normalize("NFKC", text).strip().casefold().replace("\N{MINUS SIGN}", "-")
