"""Finds the train, dev and test files of a directory, and their columns."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from experiments.data.schema import ColumnIndex
from experiments.errors import InputError, format_names
from experiments.io.tabular.reader import read_table
from experiments.io.tabular.table import DataTable
from experiments.similarity.settings import TableSettings
from experiments.similarity.words import MAX_TEXT_LENGTH, validate_text_length

type ColumnAliases = Sequence[str]  # The accepted names of one column, in order of preference.


def find_split_file(directory: Path, *split_names: str) -> Path | None:
    """Return the table that has one of `split_names` as its stem, or else as a part of its stem."""
    split, suffix = f"({'|'.join(split_names)})", r"\.(csv|tsv|txt)(\.gz)?"
    paths = sorted(directory.iterdir())
    for stem in (split, rf"\w.*[_. -]{split}([_. -].*)?"):
        matches = [path for path in paths if re.fullmatch(stem + suffix, path.name, re.IGNORECASE)]
        if len(matches) > 1:
            first, second, *_ = matches
            raise InputError(f"{directory}: holds both {first.name} and {second.name}; keep one")
        if matches:
            return matches[0]
    return None


def select_columns(
    settings: TableSettings, defaults: Sequence[ColumnAliases]
) -> Sequence[ColumnAliases]:
    """Return the columns that `--columns` names, or else `defaults`."""
    names = settings.columns
    distinct_names = set(map(ColumnIndex.normalize_name, names))
    if names and not len(names) == len(distinct_names) == len(defaults):
        example = ",".join(aliases[0] for aliases in defaults)
        raise InputError(f"columns must be {len(defaults)} different names, as in {example}")
    return [(name,) for name in names] or defaults


def open_split_file(
    path: Path,
    settings: TableSettings,
    key_column: ColumnAliases,
    columns: Sequence[ColumnAliases],
    is_valid_key: Callable[[str], bool],
) -> DataTable:
    """Open a table whose cells hold free text.

    Args:
        path: The file.
        settings: Its quoting and its encoding.
        key_column: The column that tells a complete row from one line of a multi-line text.
        columns: The expected columns, which identify the header.
        is_valid_key: Whether a cell is valid in `key_column`.

    Returns:
        The table.
    """

    def is_row(cells: dict[str, str]) -> bool:
        names = filter(None, map(ColumnIndex(list(cells)).find, key_column))
        return any(is_valid_key(cells[name]) for name in names)

    return read_table(
        path,
        encoding=settings.encoding,
        expected_names=[name for aliases in columns for name in aliases],
        quoted=settings.quoted,
        is_row=is_row,
    )


def require_columns(table: DataTable, columns: Sequence[ColumnAliases]) -> list[str]:
    """Return the exact name of each of `columns`, or raise an error that lists the header."""
    names = [name for aliases in columns if (name := table.find_column(*aliases))]
    if len(names) < len(columns):
        expected = ", ".join(aliases[0] for aliases in columns)
        raise InputError(
            f"{table.name}: expected a header with {expected}, or --columns to name others; "
            f"got {format_names(table.column_names)}"
        )
    return names


def read_text_column(table: DataTable, name: str) -> list[str]:
    """Return the cells of a column, and reject one that is longer than `MAX_TEXT_LENGTH`."""
    texts = table.read_strings(name)
    if len(longest := max(texts, key=len)) > MAX_TEXT_LENGTH:  # Locating a row rereads the file.
        validate_text_length(longest, table.locate_row(texts.index(longest)))
    return texts
