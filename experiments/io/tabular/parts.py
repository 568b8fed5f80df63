"""Finds the files of a Parquet table that is a directory, as Spark and Hive write it."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

PARQUET_SUFFIXES = (".parquet", ".pq")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_SPLIT_NAME = re.compile(
    r"(?<![a-z0-9])(train|test|val|dev|eval|fold|s(?=[1-5]\.))(?:ing|i|id|idation|idate|el)?"
    r"(?:set|data)?(?![a-z])"
)


def iter_part_files(directory: Path) -> Iterator[Path]:
    """Yield the files at any depth, except for metadata such as `_SUCCESS` and `.part.crc`."""
    for path in sorted(directory.iterdir(), key=_get_natural_key):
        if path.is_dir() and ("=" in path.name or not path.name.startswith((".", "_"))):
            yield from iter_part_files(path)
        elif path.is_file() and not path.name.startswith((".", "_")):
            yield path


def is_parquet_directory(directory: Path) -> bool:
    """Return whether a directory holds only the parts of one table, and not the files of folds."""
    split_names, has_parts = set(), False
    for path in iter_part_files(directory):
        *parents, name = path.relative_to(directory).parts
        if not (path.suffix.lower() in PARQUET_SUFFIXES or _has_parquet_signature(path)):
            return False
        if not all("=" in parent for parent in parents):
            return False
        match, has_parts = _SPLIT_NAME.search(name.lower()), True
        split_names.add(match and match[1])
    return has_parts and len(split_names) == 1 and "s" not in split_names


def parse_partition_values(relative_path: Path) -> dict[str, str | None]:
    """Return the columns that `NAME=VALUE` directories give a part, as text: 007 is not 7."""
    pairs = (name.partition("=") for name in relative_path.parent.parts if "=" in name)
    return {unquote(k): None if v == NULL_PARTITION else unquote(v) for k, _, v in pairs}


def _get_natural_key(path: Path) -> list[str | int]:
    """Sort part.2 before part.10, so that rows keep the order in which they were written."""
    chunks = re.split(r"([0-9]+)", path.name)
    return [*(int(c) if index % 2 else c for index, c in enumerate(chunks)), -1, path.name]


def _has_parquet_signature(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"
