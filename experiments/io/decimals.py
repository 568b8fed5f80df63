"""A vectorized parser for decimal numbers in ASCII text.

It loads eight characters of every token as one uint64 word, and converts them with integer
arithmetic on that word. The first character is the least significant byte.
"""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np

NUMBER_PATTERN = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
MAX_EXACT_LENGTH = 16  # `parse_decimals` rounds correctly up to this number of characters.
WORD_SIZE = 8  # In characters.
_MAX_LENGTH = 24
_MAX_EXACT_POWER = 22  # Of ten, in float64.
_POWERS_OF_TEN = 10.0 ** np.arange(_MAX_LENGTH + 1)
_ZEROS = np.uint64(int.from_bytes(b"0" * WORD_SIZE))


class _Digits(NamedTuple):
    """The (n,) results of parsing one substring of each token."""

    significands: np.ndarray  # float64: the digits as an integer, without the decimal point.
    fraction_lengths: np.ndarray  # uint8: the number of digits after the point.
    point_counts: np.ndarray  # uint8: above 1 if there is an invalid character.


def parse_decimals(text: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Parse tokens such as -12.5.

    Args:
        text: (bytes,) uint8.
        starts: (n,): token i is `text[starts[i]:stops[i]]`.
        stops: (n,).

    Returns:
        (n,) float64. A token is NaN unless it is a plain decimal.
    """
    significands, fraction_lengths = _parse_significands(text, starts, stops)
    significands /= _POWERS_OF_TEN.take(fraction_lengths, mode="clip")
    return significands


def parse_scientific(text: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Like `parse_decimals`, for tokens such as 1.5e-07.

    A result is correctly rounded, or NaN if the token is too long or its exponent too large.
    """
    tails = view_words(text)[np.maximum(stops - WORD_SIZE, 0)]
    tails <<= (np.maximum(WORD_SIZE - stops, 0) * 8).view(np.uint64)
    # Read backwards: the exponent's digits, its optional sign, and then the "e".
    characters = tails.view(np.uint8).reshape(-1, WORD_SIZE).T[:2:-1].copy()
    exponents = np.zeros(len(stops), np.int16)
    suffix_lengths = np.zeros(len(stops), np.uint8)  # From the "e" on; 0 until it is found.
    is_in_digits, can_be_marker = np.ones(len(stops), bool), np.zeros(len(stops), bool)
    for distance, column in enumerate(characters):
        is_marker = can_be_marker & (column | ord(" ") == ord("e"))
        suffix_lengths += is_marker * np.uint8(distance + 1)
        can_be_sign = is_in_digits & (distance > 0)
        is_minus = can_be_sign & (column == ord("-"))
        exponents -= 2 * exponents * is_minus
        digits = column - np.uint8(ord("0"))
        is_in_digits &= digits < 10
        exponents += digits * is_in_digits * np.int16(10**distance)  # A fifth digit is rejected.
        can_be_marker = is_in_digits | is_minus | (can_be_sign & (column == ord("+")))
    markers = np.maximum(stops - suffix_lengths, starts)
    significands, fraction_lengths = _parse_significands(text, starts, markers)
    exponents -= fraction_lengths
    is_exact = (np.abs(exponents) <= _MAX_EXACT_POWER) & (markers - starts < MAX_EXACT_LENGTH)
    significands *= _POWERS_OF_TEN.take(exponents, mode="clip")
    significands /= _POWERS_OF_TEN.take(-exponents, mode="clip")
    significands[~is_exact | (suffix_lengths == 0)] = np.nan
    return significands


def view_words(text: np.ndarray) -> np.ndarray:
    """Return (bytes + 1,) uint64: the word that starts at each offset of `text`, zero-padded."""
    padded = np.concatenate([text, np.zeros(WORD_SIZE, np.uint8)])
    return np.ndarray(len(text) + 1, "<u8", padded, strides=(1,))


def _parse_significands(
    text: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each token's signed digits as an integer or NaN, and its fraction's length."""
    is_negative = text.take(starts, mode="clip") == ord("-")
    starts = starts + is_negative
    lengths = np.minimum(stops - starts, _MAX_LENGTH + 1).astype(np.int8)
    words = view_words(text)
    significands, fraction_lengths, point_counts = _parse_words(words[starts], lengths)
    # Two words give an exact integer. After them, each digit is rounded separately.
    offsets = [WORD_SIZE, *range(2 * WORD_SIZE, _MAX_LENGTH + 1)]
    tokens = np.flatnonzero(lengths > WORD_SIZE)
    for offset, next_offset in pairwise(offsets):
        if not len(tokens):
            break
        counts = np.minimum(lengths[tokens], next_offset) - np.int8(offset)
        suffix = _parse_words(words[starts[tokens] + offset], counts)
        digit_counts = counts.view(np.uint8) - suffix.point_counts
        shifted = significands[tokens] * _POWERS_OF_TEN.take(digit_counts, mode="clip")
        significands[tokens] = shifted + suffix.significands
        fraction_lengths[tokens] += suffix.fraction_lengths + digit_counts * point_counts[tokens]
        point_counts[tokens] += suffix.point_counts
        tokens = tokens[lengths[tokens] > next_offset]
    has_no_digit = lengths <= point_counts.view(np.int8)
    significands[(point_counts > 1) | has_no_digit | (lengths + is_negative > _MAX_LENGTH)] = np.nan
    significands[is_negative.nonzero()] *= -1
    return significands, fraction_lengths


def _parse_words(words: np.ndarray, lengths: np.ndarray) -> _Digits:
    """Parse the first `lengths` characters of `words`, which are overwritten."""
    words ^= _ZEROS
    words <<= (WORD_SIZE - lengths.clip(0, WORD_SIZE)).view(np.uint8) * np.uint8(8)
    characters = words.view(np.uint8)
    is_point, is_digit = characters == ord(".") ^ ord("0"), characters < 10
    characters *= is_digit.view(np.uint8)
    points = is_point.view(np.uint64)  # The lowest bit of the point's byte.
    point_counts = np.bitwise_count(points)
    has_point = point_counts != 0
    is_digit |= is_point
    point_counts += (is_digit.view(np.uint64) != 0x0101010101010101).view(np.uint8) * np.uint8(2)
    points -= has_point  # A mask of the digits before the point.
    fraction_lengths = (np.uint8(WORD_SIZE - 1) - np.bitwise_count(points) // 8) * has_point
    points &= words
    points *= np.uint64(255)
    words += points  # Those digits move up by one byte, which removes the point.
    # Combine adjacent groups of 1, 2 and 4 digits.
    for digit_count, mask in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, None)):
        words *= np.uint64(1 + (10**digit_count << 8 * digit_count))
        words >>= np.uint64(8 * digit_count)
        if mask:
            words &= np.uint64(mask)
    return _Digits(words.view(np.int64).astype(np.float64), fraction_lengths, point_counts)
