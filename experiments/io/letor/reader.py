"""Reads LETOR files through the cache of parsed files."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.features import get_stored_values
from experiments.data.spill import SPILL_DIRECTORY
from experiments.errors import InputError
from experiments.io.compression import get_compression
from experiments.io.dataset_file import DatasetFile, write_dataset_file
from experiments.io.letor.parser import parse_letor
from experiments.io.letor.sidecars import find_sidecar_files
from experiments.io.settings import ReadRequest
from experiments.io.text import open_binary
from experiments.storage import cache
from experiments.storage.atomic import FilePath, open_atomic

MAX_ENTRY_BYTES = cache.MAX_BYTES // 2  # Of features. MSLR-WEB10K's training file has 390 MB.
CACHED_FILE_SIZES = range(100_000, 3 * MAX_ENTRY_BYTES)  # In bytes.
DIGEST_RANGE_BYTES, READ_BYTES = 2**24, 2**18


def read_letor(path: FilePath, request: ReadRequest) -> QueryDataset:
    """Parse a file, which may be compressed; or load it from the cache, if it was parsed before."""
    modification_time = os.stat(path).st_mtime_ns
    if entry_path := _get_entry_path(path, request):
        with suppress(OSError, InputError):  # A missing or corrupt entry is a cache miss.
            return DatasetFile(entry_path, writable=True).load_dataset(
                keep_comments=True, verify_features=True
            )
    with open_binary(path) as file:
        dataset = parse_letor(file, request)
    is_unchanged = os.stat(path).st_mtime_ns == modification_time
    if entry_path and is_unchanged and get_stored_values(dataset.features).nbytes < MAX_ENTRY_BYTES:
        with suppress(OSError):
            with open_atomic(entry_path, durable=False) as entry_file:
                write_dataset_file(entry_file, dataset)
            cache.evict_entries(entry_path.parent)
    return dataset


def _get_entry_path(path: FilePath, request: ReadRequest) -> Path | None:
    """Return None if the file is not to be cached, as during a conversion."""
    size = os.path.getsize(path) if os.path.isfile(path) else 0
    if size not in CACHED_FILE_SIZES or find_sidecar_files(path) or SPILL_DIRECTORY.get():
        return None
    if not cache.get_cache_directory():
        return None
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        digests = list(pool.map(partial(_digest_range, path), range(0, size, DIGEST_RANGE_BYTES)))
    code_version = _compute_code_digest(), np.__version__
    key = cache.make_cache_key(digests, get_compression(path), request, code_version)
    return cache.get_entry_path(key)


def _digest_range(path: FilePath, offset: int) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        file.seek(offset)
        for _ in range(DIGEST_RANGE_BYTES // READ_BYTES):
            digest.update(file.read(READ_BYTES))
    return digest.hexdigest()


@lru_cache(1)
def _compute_code_digest() -> str:
    package = Path(__file__).parents[2]
    patterns = ("io/**/*.py", "data/*.py", "storage/array_file.py")
    paths = sorted(path for pattern in patterns for path in package.glob(pattern))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()
