"""`Batch`, one query's padded rows, and the bucket lengths that queries are padded to."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from experiments.data.features import allocate_aligned
from experiments.data.validation import MAX_DOCUMENTS
from experiments.errors import InputError

# Each bucket in use costs compile time, so there are few where padding is cheap.
# LETOR 3 truncates its lists at 1,000 documents.
BUCKET_LENGTHS = (32, 128, 400, 1000, *(base << k for k in range(7) for base in (1536, 2048)))
# A bucket is merged into the next one if that adds less padding than both of these limits.
MAX_MERGE_FRACTION, MAX_MERGE_ROWS = 0.03, 10_000
# In large data, a few of these lengths are added, each if it saves enough padding rows.
FINE_BUCKET_LENGTHS = (8, 16, 24, 48, 64, 80, 96, 160, 192, 256, 320, 512, 640, 768)
MAX_FINE_BUCKET_COUNT, MIN_SAVED_ROWS = 3, 50_000


class Batch(NamedTuple):
    """The input of a per-query function: one query's rows in file order, padded to length n.

    Attributes:
        features: (n, d), scaled. Padding rows hold arbitrary finite values.
        labels: (n,), or (n, m) for a matrix of labels.
        mask: (n,): True for real documents, and False for padding.
        extras: Additional (n, ...) arrays by name, such as propensities.
        key: A random key that is unique to this query and update. None outside training.
    """

    features: Array
    labels: Array
    mask: Array
    extras: Mapping[str, Array] = {}
    key: Array | None = None

    @classmethod
    def from_query(
        cls, labels: np.ndarray, features: np.ndarray | None = None, **extras: np.ndarray
    ) -> Batch:
        """Return one unpadded query in NumPy arrays. By default it has no feature columns."""
        if features is None:
            features = np.zeros((len(labels), 0), np.float32)
        return cls(features, labels, np.ones(len(labels), bool), extras)  # type: ignore[arg-type]


def get_bucket_length(length: int) -> int:
    """Return the padded length of a query with `length` documents."""
    if not 0 < length <= MAX_DOCUMENTS:
        raise InputError(f"expected 1 to {MAX_DOCUMENTS:,} documents in a query, got {length:,}")
    return next(bucket for bucket in BUCKET_LENGTHS if bucket >= length)


def select_bucket_lengths(query_lengths: np.ndarray) -> tuple[int, ...]:
    """Return the ascending bucket lengths to compile. Rare buckets merge into the next larger."""
    all_buckets = np.array(BUCKET_LENGTHS)
    buckets = all_buckets[all_buckets.searchsorted(query_lengths)]
    buckets, counts = np.unique(buckets, return_counts=True)
    max_padding = min(MAX_MERGE_FRACTION * buckets @ counts, MAX_MERGE_ROWS)
    selected = [int(buckets[-1])]
    for bucket, count in zip(buckets[-2::-1].tolist(), counts[-2::-1], strict=True):
        if (selected[0] - bucket) * count > max_padding:
            selected.insert(0, bucket)
    return _add_fine_buckets(selected, query_lengths)


def _add_fine_buckets(buckets: list[int], query_lengths: np.ndarray) -> tuple[int, ...]:
    lengths, counts = np.unique(query_lengths, return_counts=True)

    def count_padded_rows(buckets: list[int]) -> int:
        return int(np.take(buckets, np.searchsorted(buckets, lengths)) @ counts)

    def count_saved_rows(without: list[int], including: list[int]) -> int:
        return count_padded_rows(without) - count_padded_rows(including)

    refined = buckets
    for _ in range(MAX_FINE_BUCKET_COUNT):
        candidates = [sorted({*refined, length}) for length in FINE_BUCKET_LENGTHS]
        best = min(candidates, key=count_padded_rows)
        if count_saved_rows(refined, best) >= MIN_SAVED_ROWS:
            refined = best
    # Each bucket costs time and memory to compile, so those that now save little are removed.
    for length in buckets[:-1] if refined != buckets else ():
        others = [other for other in refined if other != length]
        if count_saved_rows(others, refined) < MIN_SAVED_ROWS:
            refined = others
    return tuple(np.unique(np.take(refined, np.searchsorted(refined, lengths))).tolist())


def pad_to_bucket[T](arrays: T, length: int = 0) -> T:
    """Zero-pad a pytree of one query's (n, ...) NumPy arrays to `length`, or to their bucket."""

    def pad(array: Any) -> np.ndarray:
        shape = (length or get_bucket_length(len(array)), *array.shape[1:])
        padded = np.zeros(shape, get_device_dtype(array))
        padded[: len(array)] = array
        return padded

    return jax.tree.map(pad, arrays)


def get_device_dtype(array: np.ndarray) -> DTypeLike:
    """Return the type in which compiled code receives `array`: bool, float32 or int32."""
    return {"b": bool, "f": np.float32}.get(array.dtype.kind, np.int32)


def round_up_to_power_of_two(count: int) -> int:
    """Round an array length up, so that data sets of a similar size share compiled code."""
    return 1 << (max(int(count), 1) - 1).bit_length()


def pad_rows(array: np.ndarray, capacity: int, dtype: DTypeLike | None = None) -> np.ndarray:
    """Copy `array` into the first rows of an aligned buffer of zeros with `capacity` rows."""
    padded = allocate_aligned((capacity, *array.shape[1:]), dtype or get_device_dtype(array))
    padded[: len(array)] = array
    return padded
