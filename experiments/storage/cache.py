"""The user's cache directory, and its entries, such as parsed data files.

An entry's key is a digest of all its inputs, so it cannot become stale. Every failure here is a
cache miss.
"""

import hashlib
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 2**30 - 2**27  # The compilation cache takes the rest of 1 GB.
MAX_ENTRIES = 4096
SUFFIX = ".entry"


def get_cache_directory() -> Path | None:
    """Return the cache directory, or None if `HW3_CACHE` is "off" or it is not private."""
    if os.environ.get("HW3_CACHE", "").lower() in ("off", "0", "false", "no"):
        return None
    try:
        directory = _get_cache_home() / "hw3"
        directory.mkdir(0o700, parents=True, exist_ok=True)
        status = directory.stat()
    except OSError, RuntimeError:  # RuntimeError: the user has no home directory.
        return None
    # Entries contain executable code, so no other user may be able to write them.
    if sys.platform != "win32" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        return None
    return directory


def _get_cache_home() -> Path:
    if (xdg_home := Path(os.environ.get("XDG_CACHE_HOME", ""))).is_absolute():
        return xdg_home
    platform_homes = {"win32": "AppData/Local", "darwin": "Library/Caches"}
    return Path.home() / platform_homes.get(sys.platform, ".cache")


def make_cache_key(*inputs: object) -> str:
    """Return an entry's key. The `repr` of `inputs` must cover all that the entry depends on."""
    return hashlib.sha256(repr((sys.version, *inputs)).encode()).hexdigest()[:40]


def get_entry_path(key: str) -> Path | None:
    """Return where an entry is or would be stored, and mark it as used. None without a cache."""
    if (directory := get_cache_directory()) is None:
        return None
    path = directory / (key + SUFFIX)
    with suppress(OSError):
        os.utime(path)  # Eviction goes by modification time.
    return path


def evict_entries(directory: Path) -> None:
    """Delete the least recently used entries until the cache's limits hold."""
    evict_oldest(directory.glob(f"*{SUFFIX}*"), MAX_BYTES, MAX_ENTRIES)


def evict_oldest(paths: Iterable[Path], max_bytes: int, max_count: int) -> list[Path]:
    """Delete the least recently modified files until both limits hold, and return the others."""
    entries = []
    for path in paths:
        with suppress(OSError):  # Another process may be evicting too.
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    retained: list[Path] = []
    total_bytes = 0
    for _, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes <= max_bytes and len(retained) < max_count:
            retained.append(path)
        else:
            path.unlink(missing_ok=True)
    return retained
