"""Tables whose columns are Arrow arrays. Importing this needs pyarrow."""

import mmap
import os
import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import IO

import pyarrow as pa

from experiments.data.spill import SPILL_DIRECTORY
from experiments.data.text_column import TextColumn, format_cell
from experiments.errors import InputError
from experiments.io.compression import get_compression
from experiments.io.tabular.table import Column, DataTable
from experiments.io.text import open_binary
from experiments.storage.atomic import FilePath

SPILLED_GROUP_SIZE = 16  # In record batches.
ENCODING_ERROR = (
    'not UTF-8 text; save it as "CSV UTF-8", or name its encoding, as in --encoding cp1252 '
    "(Excel's plain CSV) or --encoding utf-16 (PowerShell's)"
)


class ArrowTable(DataTable):
    """The base class of tables that pyarrow reads."""

    @abstractmethod
    def read_array(self, index: int) -> pa.ChunkedArray:
        """Return the column at `index` in its stored type."""

    def locate_row(self, row: int) -> str:
        return f"{self.name}, row {row + 1:,} of the data"

    def convert_column(self, index: int, as_text: bool) -> Column:
        array, name, types = (
            to_plain_type(self.read_array(index)),
            self.column_names[index],
            pa.types,
        )
        dtype = array.type
        if types.is_nested(dtype):
            raise InputError(f"{self.name}: {name!r} holds lists; leave it out with --ignore")
        is_numeric = types.is_integer(dtype) or types.is_floating(dtype) or types.is_boolean(dtype)
        if is_numeric and not array.null_count:
            return array.to_numpy()
        if types.is_null(dtype) or (not as_text and (is_numeric or types.is_decimal(dtype))):
            return array.cast(pa.float64(), safe=False).to_numpy()
        if not as_text and (types.is_date(dtype) or hasattr(dtype, "unit")):
            if types.is_time(dtype):  # The time since midnight.
                array = array.cast(f"int{dtype.bit_width}").cast("int64")
                array = array.cast(pa.duration(dtype.unit))
            return array.to_numpy()
        encoded = array.dictionary_encode().combine_chunks()
        try:
            values = encoded.dictionary.to_pylist()
        except UnicodeError:
            raise InputError(f"{self.name}: {name!r} is {ENCODING_ERROR}") from None
        column = TextColumn(encoded.indices.fill_null(-1).to_numpy(), values)
        return column if "string" in str(dtype) else column.map_values(format_cell)


def spill_batches(batches: pa.RecordBatchReader, directory: Path) -> pa.Table:
    """Return `batches` as a table that is memory-mapped from a temporary file in `directory`."""
    with tempfile.TemporaryFile(dir=directory) as file:
        with pa.ipc.new_stream(file, batches.schema) as writer:
            for group in batched(batches, SPILLED_GROUP_SIZE, strict=False):
                writer.write_batch(pa.concat_batches(group))  # Each chunk has an overhead.
                pa.default_memory_pool().release_unused()  # The heap would fragment and grow.
        return pa.ipc.open_stream(_map_file(file)).read_all()


def get_reopenable_source(path: FilePath) -> str | pa.Buffer:
    """Return a source for `pyarrow.input_stream`: a plain file's path, or else the content."""
    if os.path.isfile(path) and not get_compression(path):
        return os.path.abspath(path)
    with open_binary(path) as file:
        if not (directory := SPILL_DIRECTORY.get()):
            return pa.py_buffer(file.read())
        with tempfile.TemporaryFile(dir=directory) as copy:
            shutil.copyfileobj(file, copy)
            return _map_file(copy)


def _map_file(file: IO[bytes]) -> pa.Buffer:
    """Return what was written to `file`, as a buffer that stays valid after it is closed."""
    file.flush()
    is_empty = not os.fstat(file.fileno()).st_size  # An empty file cannot be mapped.
    return pa.py_buffer(b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def concatenate_arrays(
    arrays: Sequence[pa.Array | pa.ChunkedArray], source_name: str
) -> pa.ChunkedArray:
    """Join the parts of a column, in a type that holds all their values exactly, or as text."""
    if len(arrays) == 1 and isinstance(arrays[0], pa.ChunkedArray):
        return arrays[0]
    if len({array.type for array in arrays}) > 1:
        arrays = list(map(to_plain_type, arrays))
    tables = [pa.table([array], ["values"]) for array in arrays]
    with suppress(pa.ArrowException):
        return pa.concat_tables(tables, promote_options="permissive").column(0)
    try:
        return pa.concat_tables(t.cast(pa.schema({"values": pa.string()})) for t in tables)[0]
    except pa.ArrowException:
        types = ", ".join(sorted({str(array.type) for array in arrays}))
        raise InputError(f"{source_name} has incompatible types: {types}") from None


def to_plain_type(array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decode dictionaries and views, and format UUIDs as text. Other arrays are unchanged."""
    if pa.types.is_dictionary(array.type):
        return to_plain_type(array.cast(array.type.value_type))
    if array.type == pa.uuid():
        texts = [value and str(value) for value in array.to_pylist()]
        return pa.chunked_array([texts], pa.string())
    if isinstance(array.type, pa.BaseExtensionType):
        return array.cast(array.type.storage_type)
    if array.type in (pa.string_view(), pa.binary_view()):
        return array.cast(pa.string() if array.type == pa.string_view() else pa.binary())
    return array
