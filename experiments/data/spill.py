"""Optionally backs large arrays by temporary files, so that readers can exceed the memory."""

import mmap
import os
import tempfile
from contextvars import ContextVar
from pathlib import Path

import numpy as np

MIN_SPILLED_BYTES = 2**22

# Within `with SPILL_DIRECTORY.set(path):`, large arrays are memory-mapped files in that directory.
SPILL_DIRECTORY: ContextVar[Path | None] = ContextVar("SPILL_DIRECTORY", default=None)


def allocate_bytes(byte_count: int) -> np.ndarray:
    """Return (byte_count,) uint8 zeros. A temporary file is deleted when its array is freed."""
    if (directory := SPILL_DIRECTORY.get()) is None or byte_count < MIN_SPILLED_BYTES:
        return np.zeros(byte_count, np.uint8)
    with tempfile.TemporaryFile(dir=directory) as file:
        file.truncate(byte_count)
        if hasattr(os, "posix_fallocate"):  # A full disk is then an error, instead of SIGBUS.
            os.posix_fallocate(file.fileno(), 0, byte_count)
        return np.frombuffer(mmap.mmap(file.fileno(), byte_count), np.uint8)
