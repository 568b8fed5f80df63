"""Compilation helpers, and JAX's persistent compilation cache in the user's cache directory.

Python code is traced in every run, and JAX keys the cache by a digest of the traced program. An
edit to any file therefore takes effect.
"""

import atexit
import functools
import json
import os
import platform
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import jax

from experiments.console.log import log_info
from experiments.storage import cache
from experiments.storage.atomic import write_atomic

MAX_CACHE_BYTES = 2**27
MAX_CACHE_ENTRIES = 512
CHECKSUM_FILE = "checksums.json"

# Otherwise a GPU selects kernels by timing them, and adds with atomics, so that runs differ.
_COMPILER_OPTIONS = {"xla_gpu_deterministic_ops": True}

# By default, the first process to use a GPU reserves most of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# By default, GPUs multiply float32 matrices at a lower precision, which can reorder close scores.
float32_precision = partial(jax.default_matmul_precision, "highest")


def jit_with_static_first(function: Callable) -> jax.stages.Wrapped:
    """Apply `jax.jit` to a function whose first argument is hashable, static configuration."""
    return jax.jit(function, static_argnums=0)


def compile_program(function: Callable, donate_second: bool = False) -> jax.stages.Wrapped:
    """Like `jit_with_static_first`, for a top-level program whose result must be reproducible."""
    return jax.jit(
        function,
        static_argnums=0,
        donate_argnums=[1] if donate_second else [],
        compiler_options=_COMPILER_OPTIONS,
    )


def has_accelerator() -> bool:
    """Return whether JAX computes on a GPU or a TPU."""
    return jax.default_backend() != "cpu"


def describe_device() -> str:
    """Return the name of the device that JAX computes on, such as "cpu"."""
    return str(jax.local_devices()[0].device_kind)


@functools.cache
def log_accelerator() -> None:
    """Name the device once, unless it is the CPU."""
    if has_accelerator():
        log_info(f"training on {describe_device()}")


def count_cores() -> int:
    """Return the number of CPU cores that this process may use."""
    return os.process_cpu_count() or 1


def keep_programs() -> None:
    """Enable JAX's persistent compilation cache, unless it is already configured.

    This changes JAX's global configuration, so only the command line calls it implicitly.
    """
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    if (root := cache.get_cache_directory()) is None:
        return
    directory = root / "jax" / _get_machine_key()
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        cache.evict_oldest(root.glob("jax/*/*-cache"), MAX_CACHE_BYTES, MAX_CACHE_ENTRIES)
        update_checksums(directory, verify=True)
        atexit.register(update_checksums, directory, verify=False)
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        # A truncated entry or a full disk is only a cache miss.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def update_checksums(directory: Path, verify: bool) -> None:
    """Record a checksum for each new cache entry. JAX has none, and would run corrupt code.

    Args:
        directory: The directory of JAX's cache.
        verify: Whether to also delete the entries that differ from their recorded checksum.
    """
    recorded: dict[str, int] = {}
    with suppress(OSError, ValueError, TypeError):
        recorded = dict(json.loads((directory / CHECKSUM_FILE).read_bytes()))
    checksums = {}
    for path in directory.glob("*-cache"):
        with suppress(OSError):
            expected = recorded.get(path.name)
            actual = zlib.crc32(path.read_bytes()) if verify or expected is None else expected
            if expected in (None, actual):
                checksums[path.name] = actual
            else:
                path.unlink()
    if checksums != recorded and directory.is_dir():
        with suppress(OSError):
            write_atomic(directory / CHECKSUM_FILE, json.dumps(checksums), durable=False)


def _get_machine_key() -> str:
    """Digest what affects the compiler's output but is missing from JAX's cache key."""
    processor = [platform.node()]
    with suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as lines:
        prefixes = ("model", "cpu family", "flags", "Features", "CPU part")
        processor = [line for line in islice(lines, 30) if line.startswith(prefixes)] or processor
    thread_counts = count_cores(), os.environ.get("PJRT_NPROC"), os.environ.get("NPROC")
    return cache.make_cache_key(jax.__version__, platform.machine(), processor, thread_counts)
