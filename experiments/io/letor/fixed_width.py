"""A fast path for rows that differ only in their digits, as in `1:0.250000 2:1.000000 ...`.

LETOR's own files have this form. Every digit is at a known offset, so nothing is tokenized.
"""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from experiments.io.letor.fields import FeatureText

MAX_ROW_LENGTH = 2**16
MAX_DIGIT_COUNT = 9  # A value's digits must fit in a uint32.
_TO_ZEROS = str.maketrans("123456789", "0" * 9)


class _RowTemplate(NamedTuple):
    min_codes: np.ndarray  # (characters,): "0" for a value's digit; otherwise the character.
    max_codes: np.ndarray  # (characters,): "9" for a value's digit; otherwise the character.
    digit_offsets: np.ndarray  # (features, digits)
    fraction_length: int


def parse_fixed_width_features(rows: FeatureText, first_index: int) -> np.ndarray | None:
    """Parse rows that list the features from `first_index` on, all in one number format.

    Returns:
        A (rows, features) float64 matrix, or None if `rows` do not have that form.
    """
    lengths = rows.stops - rows.starts
    if not len(lengths) or lengths[0] > MAX_ROW_LENGTH or (lengths != lengths[0]).any():
        return None
    first_row = rows.text[rows.starts[0] : rows.stops[0]]
    zeroed = re.sub(r"(?<=:)[0-9.]+", lambda value: value[0].translate(_TO_ZEROS), first_row)
    if (template := _create_template(zeroed, first_index)) is None:
        return None
    codes = sliding_window_view(rows.codes, len(first_row))[rows.starts]
    is_invalid = (codes.min(axis=0) < template.min_codes) | (codes.max(axis=0) > template.max_codes)
    if is_invalid.any():
        return None
    significands = np.zeros((len(template.digit_offsets), len(codes)), np.uint32)
    for offsets in template.digit_offsets.T:
        significands *= 10
        significands += codes.T[offsets] - np.uint8(ord("0"))
    return significands.T / 10.0**template.fraction_length


@lru_cache(4)
def _create_template(zeroed_row: str, first_index: int) -> _RowTemplate | None:
    """`zeroed_row` has all the digits of its values replaced by 0."""
    tokens = list(re.finditer(r"[^ \t\r]+", zeroed_row))
    value = tokens[0][0].partition(":")[2] if tokens else ""
    is_uniform = all(token[0] == f"{i}:{value}" for i, token in enumerate(tokens, first_index))
    if not (is_uniform and re.fullmatch(r"0+(\.0+)?", value)) or value.count("0") > MAX_DIGIT_COUNT:
        return None
    offsets_from_end = np.array([i - len(value) for i, char in enumerate(value) if char == "0"])
    digit_offsets = np.array([token.end() for token in tokens])[:, None] + offsets_from_end
    min_codes, max_codes = np.tile(np.frombuffer(zeroed_row.encode(), np.uint8), (2, 1))
    max_codes[digit_offsets] = ord("9")
    return _RowTemplate(min_codes, max_codes, digit_offsets, len(value.partition(".")[2]))
