"""The type of a table's feature column, which a model stores and prediction verifies."""

from dataclasses import dataclass
from typing import Any, Self

from experiments.errors import InputError

# By type name: the description in messages.
DESCRIPTIONS = {
    "unknown": "values of any type",  # Only zeros and empty cells, or a model without types.
    "number": "plain numbers",
    "boolean": "true or false",
    "currency": "amounts",
    "percentage": "percentages such as 50%",
    "mixed": "both percentages and plain numbers",
    "date": "dates such as 2024-01-31",
    "duration": "durations",
    "text": "text",  # Read as categories, because most cells are words.
    "category": "categories",  # Declared by an option or by the stored type.
}
_PLAIN_NUMBERS = ("number", "boolean", "currency")  # These give one value the same number.


@dataclass(frozen=True)
class ColumnType:
    """What a column holds, and how its cells were written.

    Attributes:
        name: A key of `DESCRIPTIONS`.
        decimal_mark: "." or ",".
        currency: The symbol or code of amounts, in lowercase.
        date_formats: The `strptime` formats of the dates that were not in ISO 8601.
        spellings: The cells that differ from their category's name, as "NEW" does from "new".
    """

    name: str = "unknown"
    decimal_mark: str = "."
    currency: str = ""
    date_formats: tuple[str, ...] = ()
    spellings: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Restore a type from the JSON form of `dataclasses.asdict`."""
        if saved["name"] not in DESCRIPTIONS:
            raise ValueError(f"unknown column type {saved['name']!r}")
        formats, spellings = tuple(saved["date_formats"]), tuple(saved["spellings"])
        return cls(saved["name"], saved["decimal_mark"], saved["currency"], formats, spellings)

    def describe(self) -> str:
        """Return a plural phrase for messages."""
        return DESCRIPTIONS[self.name] + (f" in {self.currency.upper()}" if self.currency else "")

    def accepts(self, actual: ColumnType) -> bool:
        """Return whether the numbers of an `actual` column have the same unit as this type's."""
        if self.name in _PLAIN_NUMBERS and actual.name in _PLAIN_NUMBERS:
            return len({self.currency, actual.currency} - {""}) < 2
        if self.name == "mixed" and actual.name in ("number", "percentage"):
            return True
        return self.name == actual.name or "unknown" in (self.name, actual.name)

    def validate(self, actual: ColumnType, column_name: str) -> None:
        """Raise `InputError` unless this type, from training, accepts the `actual` one."""
        if not self.accepts(actual):
            raise create_type_error(column_name, actual.describe(), self.describe())


def create_type_error(column_name: str, actual: str, expected: str) -> InputError:
    """Return the error for a column whose type has changed, given the types' descriptions."""
    return InputError(
        f"{column_name!r} changed type: it holds {actual}, but in training it held {expected}; "
        "convert the column, or train again"
    )
