"""A file of named arrays that are memory-mapped when read. docs/large-data.md has the layout."""

import json
import mmap
import os
import struct
import zlib
from collections.abc import Iterable, Mapping
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import numpy as np

from experiments.errors import InputError

MAGIC = b"hw3array"
ALIGNMENT = 64  # Of each array's offset.
WRITE_BYTES = 2**22  # The size of the blocks in which an array is written.
_TRAILER = struct.Struct("<QI8s")  # The index's length, its CRC-32, and `MAGIC`.


def write_array_file(
    file: BinaryIO, metadata: Mapping[str, Any], arrays: Iterable[tuple[str, np.ndarray]]
) -> None:
    """Write JSON `metadata`, and (name, array) pairs of numeric arrays, to an empty `file`."""
    entries = {}
    file.write(MAGIC)
    for name, array in arrays:
        file.write(bytes(-file.tell() % ALIGNMENT))
        offset, checksum, dtype = file.tell(), 0, array.dtype.newbyteorder("<")
        block_length = max(WRITE_BYTES // max(array[:1].nbytes, 1), 1)
        for start in range(0, len(array), block_length):
            block = np.ascontiguousarray(array[start : start + block_length], dtype).ravel().data
            checksum = zlib.crc32(block, checksum)
            file.write(block)
        entries[name] = {
            "dtype": dtype.str,
            "shape": array.shape,
            "offset": offset,
            "crc32": checksum,
        }
    index = json.dumps({"metadata": metadata, "arrays": entries}).encode()
    file.write(index + _TRAILER.pack(len(index), zlib.crc32(index), MAGIC))


class ArrayFile:
    """An open file. The mapping lasts as long as any of its arrays.

    Args:
        path: The file. An `InputError` is raised if it is truncated, or its index is corrupt.
        writable: Whether the arrays may be modified. That never changes the file.

    Attributes:
        metadata: As it was written.
        names: The arrays' names, in the order in which they were written.
    """

    def __init__(self, path: Path, writable: bool = False) -> None:
        self.path = path
        with path.open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) < len(MAGIC) + _TRAILER.size:
                self.reject(f"it has only {size} bytes")
            access = mmap.ACCESS_COPY if writable else mmap.ACCESS_READ
            self._buffer = mmap.mmap(file.fileno(), 0, access=access)
        length, checksum, magic = _TRAILER.unpack(self._buffer[-_TRAILER.size :])
        if magic != MAGIC:
            self.reject(f"it does not end with {MAGIC.decode()!r}")
        encoded_index = self._buffer[-_TRAILER.size - min(length, size) : -_TRAILER.size]
        if zlib.crc32(encoded_index) != checksum:
            self.reject("its index does not match its checksum")
        index = json.loads(encoded_index)
        self.metadata, self._entries = index["metadata"], index["arrays"]
        self.names = list(self._entries)
        self._data_size = size - _TRAILER.size - length

    def get_array(self, name: str, verify: bool = True) -> np.ndarray:
        """Return a view of an array. `verify` compares its checksum, which reads all of it."""
        entry = self._entries[name]
        dtype, count = np.dtype(entry["dtype"]), prod(entry["shape"])
        if entry["offset"] + count * dtype.itemsize > self._data_size:
            self.reject(f"the array {name!r} is incomplete")
        array = np.frombuffer(self._buffer, dtype, count, entry["offset"])
        if verify and zlib.crc32(array.data) != entry["crc32"]:
            self.reject(f"the array {name!r} does not match its checksum")
        return array.reshape(entry["shape"])

    def reject(self, reason: str) -> NoReturn:
        """Raise an `InputError` that names this file."""
        raise InputError(f"{self.path}: truncated or corrupt: {reason}")
