"""A part's rows on the device. Compiled code gathers each query from them, and scales it."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from experiments.data.dataset import QueryDataset
from experiments.data.features import (
    ALIGNMENT,
    SparseRows,
    StackedRows,
    allocate_aligned,
    compute_offsets,
    get_stored_values,
    select_columns,
    to_sparse,
)
from experiments.data.scaling import Scaling
from experiments.data.transforms import Pipeline
from experiments.training.batch import Batch, pad_rows, round_up_to_power_of_two

# A matrix up to this size is copied and padded, so that inputs of similar size share compiled code.
MAX_PADDED_CELLS = 2**22
MIN_FLOAT32_SCALING_CELLS = 2**24

_shared_features: WeakKeyDictionary[QueryDataset, dict[int | None, Array]] = WeakKeyDictionary()
_shared_features_lock = threading.Lock()


class PaddedSparseRows(NamedTuple):
    """Each row's nonzero values and their columns, both (rows, maximum nonzero count)."""

    values: Array
    columns: Array


class Float64Columns(NamedTuple):
    """The input columns that need float64."""

    columns: Array  # (k,)
    bits: Array  # (rows, k, 2); see `encode_float64`.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DeviceRows:
    """A pytree of some of a dataset's queries, numbered from 0.

    Dense features are the entire dataset's raw matrix, shared by all parts and folds. Every other
    array holds only these queries' rows. Array lengths depend only on the dataset, so that its
    folds share compiled code.
    """

    features: Array | PaddedSparseRows
    float64_columns: Float64Columns | None
    pipeline: Pipeline  # Its transforms' parameters are encoded by `encode_float64`.
    labels: Array  # (rows, ...)
    extras: Mapping[str, Array]
    feature_offsets: Array  # (queries,): each query's first row in `features`.
    row_offsets: Array  # (queries,): its first row in the other arrays.
    lengths: Array  # (queries,)
    has_pairs: Array  # (queries,): whether its labels differ.
    input_count: int = field(metadata={"static": True})
    scaling_dtype: str = field(default="float64", metadata={"static": True})

    def get_query(self, index: Array, length: int) -> Batch:
        """Return the query at `index`, padded to `length` with copies of its last row."""
        positions = jnp.arange(length, dtype=jnp.int32)
        query_length = take_rows(self.lengths, index)
        return self.gather(
            index, jnp.minimum(positions, query_length - 1), positions < query_length
        )

    def gather(self, indices: Array, positions: Array, mask: Array) -> Batch:
        """Gather and scale rows.

        Args:
            indices: The index of the query: a scalar, or (n,) if the scaling is not query-relative.
            positions: (n,): each row's position within its query.
            mask: (n,). Labels and extras are 0 where it is False.

        Returns:
            The batch, without a key.
        """
        rows = take_rows(self.row_offsets, indices) + positions

        def take_masked(array: Array) -> Array:
            expanded_mask = jnp.expand_dims(mask, range(1, array.ndim))
            return jnp.where(expanded_mask, take_rows(array, rows), False)

        if isinstance(self.features, PaddedSparseRows):
            values, columns = (take_rows(array, rows) for array in self.features)
            zeros = jnp.zeros((len(mask), self.input_count), jnp.float32)
            x = zeros.at[jnp.arange(len(mask))[:, None], columns].add(values)
        else:
            x = take_rows(self.features, take_rows(self.feature_offsets, indices) + positions)
            x = x[:, : self.input_count]
            x = jnp.pad(x, ((0, 0), (0, self.input_count - x.shape[1])))
        labels, extras = jax.tree.map(take_masked, (self.labels, self.extras))
        return Batch(self._scale(x, rows), labels, mask, extras)

    def _scale(self, x: Array, rows: Array) -> Array:
        with jax.enable_x64():
            if self.float64_columns is not None and self.pipeline.transforms:
                columns, bits = self.float64_columns
                x = x.astype(jnp.float64).at[:, columns].set(decode_float64(take_rows(bits, rows)))
            transforms = jax.tree.map(
                lambda bits: decode_float64(bits).astype(self.scaling_dtype),
                self.pipeline.transforms,
            )
            pipeline = self.pipeline._replace(transforms=transforms)
            return pipeline.apply(x, jnp, self.scaling_dtype).astype(jnp.float32)


def take_rows(array: Array, rows: Array) -> Array:
    """Return `array[rows]` for indices that are known to be in bounds."""
    return array.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def encode_float64(values: np.ndarray) -> np.ndarray:
    """Return each float64 as two uint32, since `jax.jit` rounds its arguments to float32."""
    return np.ascontiguousarray(values, np.float64).view(np.uint32).reshape(*values.shape, 2)


def decode_float64(bits: Array) -> Array:
    """The inverse of `encode_float64`, under `jax.enable_x64`."""
    return lax.bitcast_convert_type(bits, jnp.float64)


def create_device_rows(
    dataset: QueryDataset,
    indices: np.ndarray,
    scaling: Scaling,
    labels: np.ndarray,
    extras: Mapping[str, np.ndarray],
) -> DeviceRows:
    """Transfer the queries at `indices`, with their flat `labels` and `extras`, to the device."""
    lengths, dataset_rows = dataset.lengths[indices], dataset.get_rows(indices)
    row_offsets = compute_offsets(lengths)[:-1]
    row_capacity = round_up_to_power_of_two(max(dataset.row_count, len(labels)))
    query_capacity = round_up_to_power_of_two(max(len(dataset), len(indices)))

    features: Array | PaddedSparseRows
    feature_offsets = dataset.offsets[indices]
    if scaling.sparse or isinstance(dataset.features, SparseRows):
        sparse = to_sparse(dataset.features[dataset_rows]).select_columns(scaling.input_columns)
        features = _pad_sparse_rows(sparse, row_capacity)
    else:
        block, first_row = _find_block(dataset, feature_offsets)
        features = _get_shared_features(dataset, block)
        feature_offsets = feature_offsets - first_row
    float64_columns = None
    if (is_exact := scaling.exact_inputs) is not None:
        values = select_columns(dataset.features, scaling.input_columns[is_exact])[dataset_rows]
        bits = pad_rows(encode_float64(values), row_capacity, np.uint32)
        float64_columns = Float64Columns(np.flatnonzero(is_exact), bits)  # type: ignore[arg-type]
    pipeline = scaling.pipeline.for_regular_values() if dataset.is_regular else scaling.pipeline
    per_query = (
        feature_offsets,
        row_offsets,
        lengths,
        compute_has_pairs(labels, row_offsets),
    )
    rows = DeviceRows(
        features,
        float64_columns,
        pipeline._replace(transforms=jax.tree.map(encode_float64, pipeline.transforms)),
        *jax.tree.map(lambda array: pad_rows(array, row_capacity), (labels, dict(extras))),
        *(pad_rows(array, query_capacity) for array in per_query),
        input_count=len(scaling.input_columns),
        scaling_dtype=_select_scaling_dtype(dataset, scaling),
    )  # type: ignore[call-arg, misc, arg-type]
    return jax.tree.map(_transfer_array, rows)


def _transfer_array(array: Any) -> Array:
    if isinstance(array, Array):  # A stack recognizes the shared features by their identity.
        return array
    if array.dtype == np.int64:  # Its device type must not depend on `jax.enable_x64`.
        array = array.astype(np.int32)
    return jax.device_put(array, may_alias=True)


def compute_has_pairs(labels: np.ndarray, row_offsets: np.ndarray) -> np.ndarray:
    """Return, for each query that starts at one of `row_offsets`, whether its labels differ."""
    if not len(row_offsets):
        return np.zeros(0, bool)
    flat_labels, starts = labels.ravel(), row_offsets * (labels.size // len(labels))
    return np.minimum.reduceat(flat_labels, starts) < np.maximum.reduceat(flat_labels, starts)


def _select_scaling_dtype(dataset: QueryDataset, scaling: Scaling) -> str:
    """Logarithms in float64 would take a sixth of an epoch, which matters only for large data."""
    is_large = dataset.row_count * scaling.output_count > MIN_FLOAT32_SCALING_CELLS
    is_accurate = scaling.exact is None and scaling.pipeline.is_accurate_in_float32()
    return "float32" if is_large and is_accurate else "float64"


def _find_block(dataset: QueryDataset, rows: np.ndarray) -> tuple[int | None, int]:
    """Return the block of `StackedRows` that has all `rows`, and its first row; or (None, 0)."""
    if isinstance(dataset.features, StackedRows):
        offsets = dataset.features.offsets
        blocks = np.unique(offsets.searchsorted(rows, "right") - 1).tolist() or [0]
        if len(blocks) == 1:
            return blocks[0], int(offsets[blocks[0]])
    return None, 0


def _get_shared_features(dataset: QueryDataset, block: int | None) -> Array:
    """On a CPU, the device array is the dataset's own buffer, even if that is memory-mapped."""
    with _shared_features_lock:
        arrays, features = _shared_features.setdefault(dataset, {}), dataset.features
        if block not in arrays:
            if block is not None and isinstance(features, StackedRows):
                features = features.blocks[block]
            values = np.asarray(get_stored_values(features))
            is_usable = values.dtype == np.float32 and values.flags.c_contiguous
            if values.size <= MAX_PADDED_CELLS:
                values = pad_rows(values, round_up_to_power_of_two(len(values)))
            elif not is_usable or values.ctypes.data % ALIGNMENT:
                values = pad_rows(values, len(values))
            arrays[block] = jax.device_put(values, may_alias=True)
        return arrays[block]


def _pad_sparse_rows(sparse: SparseRows, row_capacity: int) -> PaddedSparseRows:
    rows = sparse.rows
    slots = np.arange(len(rows)) - sparse.offsets[rows]
    shape = (row_capacity, slots.max(initial=0) + 1)
    values, columns = allocate_aligned(shape, np.float32), allocate_aligned(shape, np.int32)
    values[rows, slots], columns[rows, slots] = sparse.values, sparse.columns
    return PaddedSparseRows(values, columns)  # type: ignore[arg-type]
