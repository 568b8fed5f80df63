"""Line-oriented text files."""

import io
from collections.abc import Iterator
from pathlib import Path

from experiments.errors import InputError
from experiments.io.text import iter_line_blocks, open_binary
from experiments.similarity.words import validate_text_length


def iter_lines(path: Path, errors: str = "strict") -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line that is not blank.

    Args:
        path: A UTF-8 file, gzipped if its name ends in `.gz`.
        errors: The handler for invalid bytes, as in `open`. "strict" raises `InputError`.
    """
    try:
        with io.TextIOWrapper(open_binary(path), "utf-8", errors) as file:
            for first_number, lines in iter_line_blocks(file, str(path)):
                yield from (entry for entry in enumerate(lines, first_number) if entry[1].strip())
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def read_texts(path: Path) -> list[str]:
    """Return the stripped lines of a file that are not blank. There must be at least one."""
    texts = []
    for line_number, line in iter_lines(path):
        texts.append(line.strip())
        validate_text_length(texts[-1], f"{path}, line {line_number}")
    if not texts:
        raise InputError(f"{path}: holds no text")
    return texts
