"""The names, types and categories of feature columns, which a model stores."""

import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from experiments.data.column_types import ColumnType, create_type_error
from experiments.data.features import Features, select_columns
from experiments.data.text_column import TextColumn, fold_text, format_cell
from experiments.errors import InputError, format_names

MAX_CATEGORIES = 256  # For a text column that is not declared to be categorical.
# The largest magnitude in a matrix's column of dates, in seconds. Other units fall outside it.
MIN_SECONDS, MAX_SECONDS = 1e8, 1e11
NUMERIC_CATEGORY_SUBSTITUTION = (r"^(-?\d+)[.,]0+$", r"\1")  # Removes a fraction of zeros.

type Categories = tuple[str, ...] | None  # A category's code is its index. None: a numeric column.


class ColumnIndex:
    """Finds columns by name, ignoring letter case and the choice among space, `-` and `_`."""

    def __init__(self, names: Sequence[str]) -> None:
        self._name_counts = Counter(names)
        self._names_by_key: dict[str, list[str]] = {}
        for name in names:
            self._names_by_key.setdefault(self.normalize_name(name), []).append(name)

    @staticmethod
    @lru_cache(4096)
    def normalize_name(name: str) -> str:
        """Return the key under which `name` is matched."""
        return re.sub(r"[\s_-]+", "_", fold_text(name))

    def find(self, name: str) -> str | None:
        """Return the matching column's exact name, or None. Raise if several columns match."""
        matches = [name] * self._name_counts[name]
        matches = matches or self._names_by_key.get(self.normalize_name(name), [])
        if len(matches) > 1:
            raise InputError(f"{len(matches)} columns are called {name!r}; rename all but one")
        return matches[0] if matches else None


@dataclass(frozen=True)
class Schema:
    """The features' names, categories and types, and the names of the qid, label and id columns.

    `types` is empty in the models of formats 1 and 2.
    """

    names: tuple[str, ...]
    categories: tuple[Categories, ...]
    qid: str | None = None
    label: str | None = None
    docid: str | None = None
    types: tuple[ColumnType, ...] = field(default=(), compare=False)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Restore a schema from the JSON form of `dataclasses.asdict`."""
        categories = tuple(None if item is None else tuple(item) for item in saved["categories"])
        types = tuple(map(ColumnType.from_json, saved.get("types", ())))
        roles = saved["qid"], saved["label"], saved["docid"]
        return cls(tuple(saved["names"]), categories, *roles, types)

    @staticmethod
    def merge(schemas: Sequence[Schema]) -> Schema:
        """Return the first schema's columns, with the union of all the schemas' categories."""
        first = schemas[0]
        for schema in schemas:
            first = first._merge_types(schema)
        if all(schema.digest == first.digest for schema in schemas):
            return first
        all_values: list[list[str]] = [[] for _ in first.names]
        for schema in schemas:
            indices = _find_columns(first.names, schema.names)
            for values, index in zip(all_values, indices, strict=True):
                values += schema.categories[index] or ()
        categories = (
            collect_categories(TextColumn.from_cells(values)) if values else None
            for values in all_values
        )
        return replace(first, categories=tuple(categories))

    @cached_property
    def digest(self) -> bytes:
        """Equal for two schemas if and only if they encode features identically."""
        return hashlib.sha256(ascii((self.names, self.categories)).encode()).digest()

    @property
    def categorical_columns(self) -> list[int]:
        """The indices of the columns that hold category codes."""
        return [index for index, values in enumerate(self.categories) if values is not None]

    @property
    def numeric_names(self) -> list[str]:
        """The names of the other columns."""
        pairs = zip(self.names, self.categories, strict=True)
        return [name for name, values in pairs if values is None]

    def get_type(self, index: int) -> ColumnType:
        """Return the type of the column at `index`."""
        return self.types[index] if self.types else ColumnType()

    def validate_types(self, source: Schema) -> None:
        """Raise `InputError` if a numeric column has another type in `source`."""
        if source.types == self.types or not (source.types and self.types):
            return
        for index, source_index in enumerate(_find_columns(self.names, source.names)):
            if self.categories[index] is None and source.categories[source_index] is None:
                self.types[index].validate(source.types[source_index], self.names[index])

    def validate_matrix(self, features: Features) -> None:
        """Raise `InputError` unless unnamed (n, d) `features` can only mean encoded values."""
        for index, categories in enumerate(self.categories):
            type_name = self.get_type(index).name
            if categories is None and type_name not in ("date", "percentage"):
                continue
            values = select_columns(features, np.array([index]))
            values = values[np.isfinite(values)]
            magnitude, reason = np.abs(values).max(initial=0), ""
            if categories is not None:
                if _has_ambiguous_codes(categories):
                    reason = "has numbers as categories, which a matrix confuses with their codes"
                elif ((values < -1) | (values >= len(categories)) | (values % 1 != 0)).any():
                    reason = f"must hold category codes from 0 to {len(categories) - 1}"
            elif type_name == "percentage" and magnitude > 1:
                reason = f"must hold percentages as fractions, but reaches {magnitude:g}"
            elif type_name == "date" and magnitude and not MIN_SECONDS <= magnitude <= MAX_SECONDS:
                reason = f"must hold dates as seconds since 1970, but reaches {magnitude:.0f}"
            if reason:
                raise InputError(
                    f"feature {index + 1}, {self.names[index]!r}, {reason}; pass a frame or a "
                    "table with the columns as in training"
                )

    def encode_text(self, index: int, column: TextColumn) -> np.ndarray:
        """Apply `encode_categories` for the column at `index`. Reject numbers in place of words."""
        categories = self.categories[index] or ()
        codes = encode_categories(column, categories)
        if categories and column.values and np.isnan(codes).all():
            has_only_numbers = not np.isnan(list(map(parse_category_number, column.values))).any()
            if has_only_numbers and np.isnan(list(map(parse_category_number, categories))).all():
                expected = f"categories such as {categories[0]!r}"
                raise create_type_error(self.names[index], "numbers or booleans", expected)
        return codes

    def align(self, features: np.ndarray, source: Schema) -> np.ndarray:
        """Convert (n, d) `features` from the schema `source` to this column order and coding."""
        self.validate_types(source)
        if source.digest == self.digest:
            return features
        source_indices = _find_columns(self.names, source.names)
        aligned = features[:, source_indices]
        for index, expected in enumerate(self.categories):
            if (actual := source.categories[source_indices[index]]) == expected:
                continue
            if expected is None:
                name = self.names[index]
                raise InputError(f"{name!r} holds text, but in training it held numbers")
            values = aligned[:, index]
            if actual:
                column = TextColumn(np.nan_to_num(values, nan=-1).astype(int), list(actual))
            else:
                column = TextColumn.from_cells(values)
            aligned[:, index] = self.encode_text(index, column)
        return aligned

    def _merge_types(self, other: Schema) -> Schema:
        """Validate the types of `other`, and adopt those that are unknown in this schema."""
        self.validate_types(other)
        if other.types == self.types or not (other.types and self.types):
            return self
        pairs = zip(self.types, _find_columns(self.names, other.names), strict=True)
        types = tuple(other.types[i] if own.name == "unknown" else own for own, i in pairs)
        return self if types == self.types else replace(self, types=types)


@lru_cache(8)
def _find_columns(expected_names: tuple[str, ...], actual_names: tuple[str, ...]) -> list[int]:
    """Return the index in `actual_names` of each expected name."""
    index_by_name = {name: index for index, name in enumerate(actual_names)}
    matches = list(map(ColumnIndex(actual_names).find, expected_names))
    if missing := [n for n, match in zip(expected_names, matches, strict=True) if match is None]:
        raise InputError(f"the data lacks the model's column {format_names(missing)}")
    return [index_by_name[name] for name in matches if name is not None]


def normalize_category(category: str) -> str:
    """Return the key under which a category is matched: case is ignored, and 7.0 equals 7."""
    return re.sub(*NUMERIC_CATEGORY_SUBSTITUTION, fold_text(category))


def collect_categories(column: TextColumn) -> tuple[str, ...]:
    """Return the sorted categories, each in its most frequent spelling."""
    by_frequency = np.lexsort((-np.arange(len(column.values)), column.count_values())).tolist()
    spellings = {normalize_category(column.values[i]): column.values[i] for i in by_frequency}
    return tuple(spellings[key] for key in sorted(spellings))


def encode_categories(column: TextColumn, categories: tuple[str, ...]) -> np.ndarray:
    """Return each row's code in `categories`; NaN for an empty cell or an unknown category."""
    codes = index_categories(categories)
    return column.look_up_numbers(codes.get(normalize_category(v), np.nan) for v in column.values)


@lru_cache(64)
def index_categories(categories: tuple[str, ...]) -> dict[str, int]:
    """Return the codes by `normalize_category` key.

    A numeric category also has the key that a frame of numbers gives it, if that is unambiguous:
    "7" for "007", and "1" for "true". Likewise, 0 and 1 have the keys "false" and "true".
    """
    codes = {normalize_category(value): code for code, value in enumerate(categories)}
    numeric_keys = [format_cell(parse_category_number(value)) for value in categories]
    counts = Counter(numeric_keys)
    for code, key in enumerate(numeric_keys):
        if key and counts[key] == 1:
            codes.setdefault(key, code)
            codes.setdefault({"0": "false", "1": "true"}.get(key, key), code)
    return codes


def parse_category_number(category: str) -> float:
    """Return the number that a category is in a numeric array: 1 for "true", or NaN for a word."""
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", category, re.ASCII):
        return float(category)
    return {"false": 0.0, "true": 1.0}.get(category.lower(), np.nan)


@lru_cache(64)
def _has_ambiguous_codes(categories: tuple[str, ...]) -> bool:
    """Return whether some category is a number other than its code."""
    numbers = np.array(list(map(parse_category_number, categories)))
    return bool((np.abs(numbers - np.arange(len(numbers))) > 0).any())


def validate_category_count(
    name: str, category_count: int, row_count: int, source_name: str = ""
) -> None:
    """Reject a text column that identifies its rows, since it cannot generalize to new ones."""
    if category_count > MAX_CATEGORIES or category_count > max(row_count / 2, 3):
        prefix = f"{source_name}: " if source_name else ""
        raise InputError(
            f"{prefix}{name!r} holds {category_count:,} different texts in {row_count:,} rows, so "
            f"it looks like an id; leave it out with --ignore {shlex.quote(name)} (in Python, "
            f"ignore=[{name!r}]). Text is a category if it has at most {MAX_CATEGORIES} values, "
            f"and two rows for each; declare a larger one with --categories {shlex.quote(name)}, "
            "or with a frame's categorical type"
        )
