"""Parses the `INDEX:VALUE ...` part of LETOR rows, one block of rows at a time."""

import re
from functools import cache, lru_cache
from typing import NamedTuple, NoReturn

import numpy as np

from experiments.data.features import (
    FLOAT32_MAX,
    MAX_FEATURE_COUNT,
    Features,
    SparseRows,
    is_sparse,
    narrow_precision,
)
from experiments.errors import InputError
from experiments.io.decimals import (
    NUMBER_PATTERN,
    WORD_SIZE,
    parse_decimals,
    parse_scientific,
    view_words,
)
from experiments.io.letor.fields import RowFields
from experiments.io.letor.fixed_width import parse_fixed_width_features
from experiments.io.letor.nulls import NULL

MAX_DENSE_COUNT = 2**16  # Rows with more features are parsed like sparse ones.
_INVALID = np.inf
_KEYWORD_VALUES = {"null": NULL, "nan": np.nan, "-nan": np.nan} | {
    sign + keyword: -FLOAT32_MAX if sign == "-" else FLOAT32_MAX
    for sign in ("", "+", "-")
    for keyword in ("inf", "infinity")
}


class FeatureBlock(NamedTuple):
    """The features of a block of rows.

    Attributes:
        matrix: (rows, the highest feature in the block). It may contain `NULL`.
        pair_counts: (rows,): how many features each row lists.
        has_explicit_zeros: Whether a listed value is 0.
        has_nulls: Whether a value is `NULL`.
    """

    matrix: Features
    pair_counts: np.ndarray
    has_explicit_zeros: bool
    has_nulls: bool = False


def parse_features(
    rows: RowFields, source_name: str, first_index: int, feature_count: int | None
) -> FeatureBlock:
    """Parse and validate a block. Most of the work releases the GIL.

    Args:
        rows: The block's rows.
        source_name: The prefix of error messages.
        first_index: The index of the first feature: 0 or 1.
        feature_count: If given, any additional feature must be 0.

    Returns:
        The block's features.
    """
    max_count = MAX_FEATURE_COUNT if feature_count is None else feature_count
    row_count = len(rows.labels)
    matrix = parse_fixed_width_features(rows.features, first_index)
    if matrix is not None and matrix.shape[1] <= max_count:
        pair_counts = np.full(row_count, matrix.shape[1])
        return FeatureBlock(narrow_precision(matrix), pair_counts, not matrix.all())

    pairs = _Pairs(rows, source_name)
    if (value_starts := pairs.match_dense_indices(first_index, max_count)) is not None:
        values, has_nulls = pairs.parse_values(value_starts)
        matrix = values.reshape(row_count, -1)
        return FeatureBlock(matrix, pairs.counts, not values.all(), has_nulls)

    colons = pairs.find_colons()
    row_indices = np.repeat(np.arange(row_count), pairs.counts)
    columns = pairs.parse_columns(colons, first_index)
    values, has_nulls = pairs.parse_values(colons + 1)
    pairs.validate_unique(row_indices * MAX_FEATURE_COUNT + columns)
    has_explicit_zeros, column_count = not values.all(), int(columns.max(initial=-1)) + 1
    if column_count > max_count:
        is_known, column_count = columns < max_count, max_count
        reason = f"feature {{index}} is unknown: {max_count} are expected"
        pairs.reject(~is_known & (values != 0), reason)
        row_indices, columns, values = row_indices[is_known], columns[is_known], values[is_known]
    shape = row_count, column_count
    if is_sparse(*shape, len(values)):
        sparse = SparseRows.from_coordinates(row_indices, columns, values, shape)
        return FeatureBlock(sparse, pairs.counts, has_explicit_zeros, has_nulls)
    flat = np.zeros(row_count * column_count, values.dtype)
    flat[row_indices * column_count + columns] = values
    return FeatureBlock(flat.reshape(shape), pairs.counts, has_explicit_zeros, has_nulls)


class _Pairs:
    """The offsets of a block's tokens, each of which should be an `INDEX:VALUE` pair."""

    def __init__(self, rows: RowFields, source_name: str) -> None:
        self._line_numbers, self._source_name = rows.line_numbers, source_name
        self._text, self._codes, _, row_stops = rows.features
        is_in_token = self._codes > ord(" ")
        is_edge = np.zeros_like(is_in_token)
        np.not_equal(is_in_token[1:], is_in_token[:-1], out=is_edge[1:])
        edges = np.flatnonzero(is_edge)
        self._starts, self._stops = edges[::2].copy(), edges[1::2]
        self._row_ends = np.searchsorted(self._starts, row_stops)
        self.counts = np.diff(self._row_ends, prepend=0)

    def match_dense_indices(self, first_index: int, max_count: int) -> np.ndarray | None:
        """If every row lists the same consecutive features, return the offsets of the values."""
        count = int(self.counts.max(initial=0))
        if not 0 < count <= min(max_count, MAX_DENSE_COUNT) or self.counts.min() < count:
            return None
        expected, masks, lengths = _encode_prefixes(first_index, count)
        starts = self._starts.reshape(-1, count)
        actual = view_words(self._codes)[starts]
        actual &= masks
        return (starts + lengths).ravel() if (actual == expected).all() else None

    def find_colons(self) -> np.ndarray:
        """Return the offset of each pair's colon, and validate the pairs' syntax."""
        colons = np.flatnonzero(self._codes == ord(":"))
        if (
            len(colons) != len(self._starts)
            or not ((self._starts < colons) & (colons < self._stops - 1)).all()
        ):
            self._validate_syntax()
        return colons

    def parse_columns(self, colons: np.ndarray, first_index: int) -> np.ndarray:
        """Return each pair's zero-based column."""
        columns = parse_decimals(self._codes, self._starts, colons) - first_index
        self.reject(columns != np.floor(columns), "{index!r} is not a feature number")
        self.reject(
            columns < 0,
            f"feature {{index}}: features count from {first_index}; if this file starts at 0, use "
            "--zero-based (in Python, zero_based=True)",
        )
        self.reject(
            columns >= MAX_FEATURE_COUNT,
            f"feature {{index}} is above the limit of {MAX_FEATURE_COUNT:,}",
        )
        return columns.astype(np.int64)

    def parse_values(self, starts: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return the values that begin at `starts`, and whether one is `NULL`."""
        parsers = [parse_decimals, parse_scientific]
        if len(starts) and "e" in self._text[starts[0] : self._stops[0]].lower():
            parsers.reverse()  # The first value's format is probably the most frequent.
        values = parsers[0](self._codes, starts, self._stops)
        if not len(unparsed := np.flatnonzero(np.isnan(values))):
            return narrow_precision(values), False
        values[unparsed] = parsers[1](self._codes, starts[unparsed], self._stops[unparsed])
        unparsed = unparsed[np.isnan(values[unparsed])]  # Keywords, rare formats and errors.
        slices = map(slice, starts[unparsed].tolist(), self._stops[unparsed].tolist(), strict=True)
        values[unparsed] = list(map(cache(_parse_value), map(self._text.__getitem__, slices)))
        if (is_invalid := values == _INVALID).any():
            self._validate_syntax()
            self.reject(
                is_invalid,
                "feature {index} is {value!r}; expected a number written with a decimal point, or "
                "nan if it is missing",
            )
        nulls = unparsed[values[unparsed] == NULL]
        values[nulls] = 0
        values = narrow_precision(values)
        values[nulls] = NULL
        return values, len(nulls) > 0

    def validate_unique(self, keys: np.ndarray) -> None:
        """Raise `InputError` if two pairs have the same key, which encodes the row and column."""
        if (keys[1:] <= keys[:-1]).any():
            is_duplicate = np.ones(len(keys), bool)
            is_duplicate[np.unique(keys, return_index=True)[1]] = False
            self.reject(is_duplicate, "feature {index} is given twice")

    def reject(self, is_invalid: np.ndarray, template: str) -> None:
        """Raise for the first invalid pair, if any. `template` may use {index} and {value}."""
        if is_invalid.any():
            pair = int(is_invalid.argmax())
            index, _, value = self._text[self._starts[pair] : self._stops[pair]].partition(":")
            self._reject_pair(pair, template.format(index=index[:40], value=value[:40]))

    def _validate_syntax(self) -> None:
        for pair, (start, stop) in enumerate(zip(self._starts, self._stops, strict=True)):
            if not re.fullmatch("[^:]+:[^:]+", token := self._text[start:stop]):
                hint = "; is the line truncated?" if token.endswith(":") else ""
                self._reject_pair(pair, f"expected FEATURE:VALUE, got {token[:40]!r}{hint}")

    def _reject_pair(self, pair: int, reason: str) -> NoReturn:
        line_number = self._line_numbers[int(np.searchsorted(self._row_ends, pair, "right"))]
        raise InputError(f"{self._source_name}, line {line_number}: {reason}")


@lru_cache(4)
def _encode_prefixes(first_index: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (1, count) words of "1:", "2:" and so on, their bit masks and their lengths."""
    prefixes = np.array([[f"{first_index + i}:" for i in range(count)]], f"S{WORD_SIZE}")
    masks = (prefixes.view(np.uint8) > 0) * np.uint8(255)
    return prefixes.view("<u8"), masks.view("<u8"), np.strings.str_len(prefixes)


def _parse_value(token: str) -> float:
    """Return a number clipped to float32's range, NaN, `NULL` or `_INVALID`."""
    if NUMBER_PATTERN.fullmatch(token):
        return max(-FLOAT32_MAX, min(float(token), FLOAT32_MAX))
    return _KEYWORD_VALUES.get(token.lower(), _INVALID)
