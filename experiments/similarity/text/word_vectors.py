"""The reader of word2vec and GloVe text files."""

import re
from collections.abc import Container
from pathlib import Path

import numpy as np

from experiments.errors import InputError
from experiments.similarity.text.lines import iter_lines
from experiments.similarity.words import normalize_text

MAX_DIMENSION = 4096
_FLOAT_PATTERN = re.compile(r"-?\d+\.\d+(e[-+]?\d+)?")


def read_word_vectors(path: Path, vocabulary: Container[str]) -> dict[str, np.ndarray]:
    """Read the vectors of some words, one line at a time.

    Of spellings that normalize to the same word, the first is used. A byte that is not UTF-8
    affects only its own word, because word2vec truncates long words in the middle of a character.

    Args:
        path: The file. word2vec's header line is optional.
        vocabulary: The normalized words to read.

    Returns:
        A float64 vector for each word of `vocabulary` that the file has.
    """
    vectors: dict[str, np.ndarray] = {}
    dimension = row_count = declared_row_count = 0
    for line_number, line in iter_lines(path, errors="replace"):
        fields = line.rstrip().replace("\t", " ").split(" ")
        if not dimension:
            is_header = len(fields) == 2 and all(field.isdecimal() for field in fields)
            declared_row_count, dimension = map(int, fields) if is_header else (0, len(fields) - 1)
            if not 1 <= dimension <= MAX_DIMENSION:
                raise InputError(
                    f"{path}, line {line_number}: expected a word and 1 to {MAX_DIMENSION} numbers"
                )
            if is_header:
                continue
        row_count += 1
        word_fields = fields[:-dimension]  # A few of GloVe's words contain spaces.
        word = normalize_text(" ".join(word_fields))
        try:
            has_extra_number = len(word_fields) > 1 and _FLOAT_PATTERN.fullmatch(word_fields[-1])
            if not word_fields or has_extra_number:
                raise ValueError
            if word in vocabulary and word not in vectors:
                vectors[word] = np.asarray_chkfinite(fields[-dimension:], np.float64)
        except ValueError:
            raise InputError(
                f"{path}, line {line_number}: expected a word and {dimension} finite numbers, "
                "separated by spaces"
            ) from None
    if row_count < declared_row_count:
        raise InputError(
            f"{path}: truncated: expected {declared_row_count:,} words, got {row_count:,}"
        )
    if not any(vector.any() for vector in vectors.values()):
        raise InputError(f"{path}: has a vector for none of the words of the training texts")
    return vectors
