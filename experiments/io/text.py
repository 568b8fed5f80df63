"""Reads UTF-8 text files, which may be compressed, in blocks of complete lines."""

import gzip
import io
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import IO, Any, BinaryIO

from experiments.errors import InputError
from experiments.io.compression import get_compression, open_decompressed
from experiments.storage.atomic import FilePath

MAX_LINE_LENGTH = 4_000_000  # In characters.
BLOCK_LENGTH = 2**20


def open_binary(path: FilePath) -> BinaryIO:
    """Open a file for reading bytes, and decompress it if its name has a compression suffix."""
    return open_decompressed(path) if get_compression(path) else open(path, "rb")


def iter_line_blocks(file: IO[Any], name: str) -> Iterator[tuple[int, list[str]]]:
    """Like `iter_text_blocks`, with each block split into lines."""
    with closing(iter_text_blocks(file, name)) as blocks:
        yield from ((line_number, text.split("\n")) for line_number, text in blocks)


def iter_text_blocks(file: IO[Any], name: str) -> Generator[tuple[int, str]]:
    """Read about `BLOCK_LENGTH` characters at a time, up to the end of a line.

    Args:
        file: Text, or UTF-8 bytes. An invalid byte becomes a backslash escape. It is not closed.
        name: The prefix of error messages.

    Yields:
        The number of the block's first line, and its text without byte-order marks.
    """
    is_binary = isinstance(file.read(0), bytes)
    stream = io.TextIOWrapper(file, "utf-8", errors="backslashreplace") if is_binary else file
    line_number = 1
    try:
        while block := stream.read(BLOCK_LENGTH):
            block += stream.readline(MAX_LINE_LENGTH + 1)
            _validate_block(block, name, line_number)
            yield line_number, block.replace("\ufeff", "")  # Concatenated files have several.
            line_number += block.count("\n")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:  # From a caller's `gzip.open`.
        raise InputError(f"{name}, line {line_number}: corrupt gzip data ({error})") from None
    finally:
        if isinstance(stream, io.TextIOWrapper) and is_binary and not stream.closed:
            stream.detach()


def _validate_block(block: str, name: str, first_line_number: int) -> None:
    if len(block) > MAX_LINE_LENGTH:
        last_line = block.removesuffix("\n").rpartition("\n")[2]
        if len(last_line) > MAX_LINE_LENGTH:
            line_number = first_line_number + block.count("\n", 0, -1)
            raise InputError(
                f"{name}, line {line_number}: longer than {MAX_LINE_LENGTH:,} characters"
            )
    if "\0" in block:
        line_number = first_line_number + block.count("\n", 0, block.index("\0"))
        raise InputError(
            f"{name}, line {line_number}: not UTF-8 text; is it an archive, or UTF-16, as "
            "PowerShell's > writes? Save it as UTF-8"
        )
