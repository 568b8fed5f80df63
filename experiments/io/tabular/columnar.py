"""Parquet and Feather tables. Importing this needs pyarrow."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pyarrow import parquet

from experiments.errors import InputError
from experiments.io.compression import get_compression
from experiments.io.tabular.arrow import ArrowTable, concatenate_arrays, get_reopenable_source
from experiments.io.tabular.parts import iter_part_files, parse_partition_values
from experiments.storage.atomic import FilePath


class _Part(NamedTuple):
    name: str
    source: str | pa.Buffer
    metadata: parquet.FileMetaData
    types: dict[str, pa.DataType]
    partition_values: dict[str, str | None]


class ParquetTable(ArrowTable):
    """A Parquet file, or a directory of parts. Columns are read on demand.

    The columns are the union of the parts' columns, each in a type that holds all parts' values.
    """

    def __init__(self, path: FilePath) -> None:
        root = Path(path)
        files = list(iter_part_files(root)) if root.is_dir() else [root]
        self._parts = [_open_part(file, root) for file in files if not _is_empty_part(file, root)]
        self._prefetched: dict[str, pa.ChunkedArray] = {}
        if root.is_dir():
            stored = (name for part in self._parts for name in part.types)
            partitions = (name for part in self._parts for name in part.partition_values)
            names = list(dict.fromkeys([*stored, *partitions]))
        else:
            names = self._parts[0].metadata.schema.to_arrow_schema().names  # With any duplicates.
        super().__init__(str(path), names, sum(part.metadata.num_rows for part in self._parts))

    def read_array(self, index: int) -> pa.ChunkedArray:
        name = self.require_column(self.column_names[index])  # Rejects a duplicate name.
        prefetched = self._prefetched.pop(name, None)
        return self._read_columns([name])[name] if prefetched is None else prefetched

    def prefetch_columns(self, names: Sequence[str]) -> None:
        self._prefetched = self._read_columns(list(map(self.require_column, names)))

    def _read_columns(self, names: Sequence[str]) -> dict[str, pa.ChunkedArray]:
        parts = [_read_part_columns(part, names) for part in self._parts]
        return {
            name: concatenate_arrays([part[name] for part in parts], f"{self.name}: {name!r}")
            for name in names
        }

    def is_categorical(self, name: str) -> bool:
        name = self.require_column(name)
        types = (part.types[name] for part in self._parts if name in part.types)
        return any(map(pa.types.is_dictionary, types))


class FeatherTable(ArrowTable):
    """A Feather file, which is Arrow's IPC file format."""

    def __init__(self, path: FilePath) -> None:
        with _translate_errors(str(path), "Feather"), pa.input_stream(_get_source(path), None) as f:
            self._table = pa.ipc.open_file(f).read_all()
            self._table.validate(full=True)  # The reader does not validate the buffers.
        super().__init__(str(path), self._table.column_names, len(self._table))

    def read_array(self, index: int) -> pa.ChunkedArray:
        return self._table.column(index)

    def is_categorical(self, name: str) -> bool:
        return pa.types.is_dictionary(self._table.field(self.get_column_index(name)).type)


def _get_source(path: FilePath) -> str | pa.Buffer:
    """By pandas' convention, the `.gz` in `a.parquet.gz` may name the format's internal codec."""
    if get_compression(path) and os.path.isfile(path):
        with open(path, "rb") as file:
            if file.read(6).startswith((b"PAR1", b"ARROW1")):
                return os.path.abspath(path)
    return get_reopenable_source(path)


def _is_empty_part(file: Path, root: Path) -> bool:
    """Hadoop's writers leave files of zero bytes for tasks that had no rows."""
    return file != root and not file.stat().st_size


def _open_part(file: Path, root: Path) -> _Part:
    source = _get_source(file)
    with _translate_errors(str(file), "Parquet"), pa.input_stream(source, None) as stream:
        reader = parquet.ParquetFile(stream)
        types = {field.name: field.type for field in reader.schema_arrow}
    partition_values = parse_partition_values(file.relative_to(root))
    return _Part(str(file), source, reader.metadata, types, partition_values)


def _read_part_columns(part: _Part, names: Sequence[str]) -> dict[str, pa.ChunkedArray]:
    with _translate_errors(part.name, "Parquet"), pa.input_stream(part.source, None) as stream:
        reader = parquet.ParquetFile(stream, metadata=part.metadata, pre_buffer=False)
        table = reader.read([name for name in names if name in part.types])
    return {
        name: table.column(name)
        if name in part.types
        else pa.chunked_array([pa.repeat(part.partition_values.get(name), part.metadata.num_rows)])
        for name in names
    }


@contextmanager
def _translate_errors(name: str, format_name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError, MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{name}: not a {format_name} file, or corrupt ({reason})") from None
