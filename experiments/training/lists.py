"""Operations on one query's padded list, in JAX, for use in objectives.

Rows are in file order. `mask` is True for real documents, and padding may hold any value.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from experiments.data.validation import as_labels, as_vector
from experiments.errors import InputError
from experiments.training.batch import Batch, pad_to_bucket
from experiments.training.compiling import has_accelerator

MAX_UNBLOCKED_LENGTH = 32  # For a list this short, `sum_over_rows` takes all rows at once.
ROW_BLOCK_SIZE = 8
ACCELERATOR_BLOCK_CELLS = 2**22


def mark_pairwise[T](objective: T) -> T:
    """Declare that an objective is 0 if all labels are equal, so that such queries are skipped."""
    vars(objective)["is_pairwise"] = True
    return objective


def is_pairwise(objective: object) -> bool:
    """Return whether `objective` has a true attribute `is_pairwise`; see `mark_pairwise`."""
    return getattr(objective, "is_pairwise", False)


def is_jitted(function: object) -> bool:
    """Return whether `function` is under `jax.jit`."""
    return isinstance(function, jax.stages.Wrapped)


def call_python_lambdas(function: Callable, scores: np.ndarray, batch: Batch) -> np.ndarray:
    """Return the validated (n,) lambdas of an unjitted function, which may modify its input."""
    lambdas = function(scores, batch._replace(labels=batch.labels.copy()))
    return as_vector(lambdas, "lambdas", like=scores).astype(np.float32)


def on_one_query(function: Callable, scores: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """Call a per-query function on unpadded lists or arrays.

    Args:
        function: Maps (scores, batch) to (n,) values. It may be jitted or not.
        scores: A list or an array of shape (n,) or (n, 1).
        labels: The same.

    Returns:
        A float32 array of shape (n,).
    """
    batch = Batch.from_query(as_labels(labels))
    values = as_vector(scores, "scores", like=batch.labels).astype(np.float32)
    if not is_jitted(function):
        return call_python_lambdas(function, values, batch)
    return np.asarray(function(*pad_to_bucket((values, batch))))[: len(values)].copy()


def attach_gradient(loss: Array, gradient: Array, scores: Array) -> Array:
    """Return `loss`, with `gradient` as its derivative with respect to `scores`.

    Reverse-mode differentiation does not support the dynamic loop of `sum_over_rows`.
    """
    zero = scores - lax.stop_gradient(scores)
    return lax.stop_gradient(loss) + (lax.stop_gradient(gradient) * zero).sum()


def matching_vectors(*arrays: Any) -> list[Any]:
    """Reshape lists or arrays of shape (n,) or (n, 1) to (n,), so that none can broadcast."""
    vectors = [a if isinstance(a, Array) else np.asarray(a, np.float32) for a in arrays]
    shapes = [vector.shape for vector in vectors]
    if any(shape not in (shapes[0][:1], (*shapes[0][:1], 1)) for shape in shapes):
        raise InputError(f"shapes must all be (n,) or (n, 1), got {shapes}")
    return [vector.reshape(-1) for vector in vectors]


def _flip_negative_bits(bits: Array) -> Array:
    """Map float32 bits to int32 keys in the same order, and back. XLA sorts integers fastest."""
    return jnp.where(bits < 0, np.iinfo(np.int32).min - bits, bits)


def _to_sort_keys(values: Array) -> Array:
    return _flip_negative_bits(lax.bitcast_convert_type(values.astype(jnp.float32), jnp.int32))


def sort_descending(values: Array) -> Array:
    """Return the (n,) `values` from highest to lowest, in float32."""
    keys = lax.sort(_to_sort_keys(values), is_stable=False)
    return lax.bitcast_convert_type(_flip_negative_bits(keys), jnp.float32)[::-1]


def argsort_descending(scores: Array, mask: Array) -> Array:
    """Return the (n,) row indices by descending score, with ties in file order and padding last."""
    keys = _to_sort_keys(jnp.where(mask, -lax.stop_gradient(scores), jnp.inf))
    with jax.enable_x64():  # Sorting key and index as one int64 is 4 times as fast as jnp.argsort.
        combined = (keys.astype(jnp.int64) << 32) | jnp.arange(len(keys), dtype=jnp.int64)
        return lax.sort(combined, is_stable=False).astype(jnp.int32)


def at_rank(values: Array | np.ndarray, scores: Array, mask: Array) -> Array:
    """Return `values[rank - 1]` for each document. All arguments have shape (n,)."""
    order = argsort_descending(scores, mask)
    return jnp.zeros_like(values).at[order].set(values, mode="promise_in_bounds")


def compute_ranks(scores: Array, mask: Array) -> Array:
    """Return each document's (n,) rank from 1, in float32. Ties are in file order."""
    if len(scores) <= MAX_UNBLOCKED_LENGTH:  # Counting needs fewer kernels than sorting.
        keys = _to_sort_keys(jnp.where(mask, -lax.stop_gradient(scores), jnp.inf))
        is_earlier = np.tri(len(keys), k=-1, dtype=bool)
        precedes = (keys[None] < keys[:, None]) | ((keys[None] == keys[:, None]) & is_earlier)
        return 1 + precedes.sum(axis=1, dtype=jnp.float32)
    return at_rank(np.arange(1, len(scores) + 1, dtype=np.float32), scores, mask)


def rank_discounts(size: int) -> np.ndarray:
    """Return 1 / log2(1 + rank) for the ranks 1 to `size`."""
    return (1 / np.log2(2 + np.arange(size))).astype(np.float32)


def normalised_gains(labels: Array, mask: Array) -> Array:
    """Return (2^label - 1) / ideal DCG, (n,). It is 0 for padding, or if nothing is relevant."""
    labels = jnp.where(mask, labels, 0)
    max_label = labels.max()  # Dividing the gains by 2^max_label prevents overflow.
    gains = jnp.where(labels > 0, jnp.exp2(labels - max_label) - jnp.exp2(-max_label), 0)
    ideal_dcg = (sort_descending(gains) * rank_discounts(len(gains))).sum()
    return gains / jnp.maximum(ideal_dcg, 1e-30)


def above_lowest(labels: Array, mask: Array) -> Array:
    """Return the (n,) mask of the documents that can be the better one of a pair."""
    return mask & (labels > jnp.where(mask, labels, jnp.inf).min())


def sum_over_rows[T](term: Callable[[Array, Array], T], rows: Array) -> T:
    """Sum a term over the selected rows, one block of rows at a time.

    A term that pairs its b rows with all n needs b x n memory instead of n x n, and a query with
    one relevant document in a thousand needs only one block.

    Args:
        term: Maps (b,) row indices and a (b,) validity mask to a pytree. Invalid rows must add 0.
        rows: (n,): the mask of the rows to sum over.

    Returns:
        The sum of `term` over all blocks.
    """
    length = len(rows)
    if not isinstance(rows, jax.core.Tracer):
        return term(jnp.flatnonzero(rows), rows[rows])
    if length <= MAX_UNBLOCKED_LENGTH:
        return term(jnp.arange(length), rows)
    if has_accelerator():
        return _sum_over_all_rows(term, rows)
    indices = lax.sort(jnp.where(rows, jnp.arange(length), length), is_stable=False)
    padded = jnp.pad(indices, (0, -length % ROW_BLOCK_SIZE), constant_values=length)
    blocks = padded.reshape(-1, ROW_BLOCK_SIZE)

    def add_block(block_index: Array, total: T) -> T:
        block = blocks[block_index]
        return jax.tree.map(jnp.add, total, term(block % length, block < length))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, blocks[0], blocks[0] < length))
    return lax.fori_loop(0, (rows.sum() + ROW_BLOCK_SIZE - 1) // ROW_BLOCK_SIZE, add_block, zeros)


def _sum_over_all_rows[T](term: Callable[[Array, Array], T], rows: Array) -> T:
    """Use large, masked blocks: in a dynamic loop, an accelerator would wait for the host."""
    length = len(rows)
    block_count = -(-length * length // ACCELERATOR_BLOCK_CELLS)
    if block_count == 1:
        return term(jnp.arange(length), rows)
    blocks = np.arange(length + -length % block_count).reshape(block_count, -1)
    terms = lax.map(
        lambda block: term(block % length, (block < length) & rows[block % length]), blocks
    )
    return jax.tree.map(lambda values: values.sum(axis=0), terms)


def sum_over_pairs(
    pair_value: Callable[[Any, Any], Array], rows: Array, columns: Array
) -> tuple[Array, Array]:
    """Return the row and column sums of the matrix `pair_value(i, j)`, without storing it.

    Args:
        pair_value: An elementwise formula that uses `i` and `j` only to index (n,) JAX arrays. It
            is vectorized: `i` is one row, and `j` is the slice of all columns.
        rows: (n,): the mask of the rows i to include.
        columns: (n,): the mask of the columns j to include.

    Returns:
        The (n,) sums over j for each i, and the (n,) sums over i for each j.
    """

    def sum_block(indices: Array, is_valid: Array) -> tuple[Array, Array]:
        block = jax.vmap(lambda i: pair_value(i, slice(None)))(indices)
        block = jnp.where(is_valid[:, None] & columns[None], block, 0)
        row_sums, column_sums = block.sum(axis=1), block.sum(axis=0)
        if len(indices) == len(columns):  # The block has every row, in order.
            return row_sums, column_sums
        return jnp.zeros_like(column_sums).at[indices].add(row_sums), column_sums

    return sum_over_rows(sum_block, rows)
