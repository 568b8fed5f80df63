"""The passive-aggressive update, compiled as scalar loops over non-zero entries.

For a query q, a relevant image p+ and a non-relevant one p- (Grangier and Bengio, 2008):

    V = q (p+ - p-)',   loss = max(0, 1 - q'W (p+ - p-)),   W += min(C, loss / |V|^2) V

Each update reads what the previous one wrote, so updates cannot be batched. The speed comes from
running a block of them as one native function, without a Python or XLA call in between.

The mean of W over T iterations is W - correction / T, where the correction is the sum of each
change to W times the number of iterations before it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from scipy.sparse import csr_array

from experiments.training.compiling import float32_precision

type Index = Array | int

_ZERO = cast(Array, np.float32(0))


class DeviceCsr(NamedTuple):
    """A sparse matrix. Row r is the entries offsets[r]..offsets[r + 1] of the other two arrays."""

    offsets: Array
    columns: Array
    values: Array

    @classmethod
    def from_scipy(cls, matrix: csr_array) -> Self:
        """Copy `matrix`, whose indices must ascend within each row, to the device."""
        arrays = matrix.indptr.astype("i4"), matrix.indices.astype("i4"), matrix.data.astype("f4")
        return cls(*jax.device_put(arrays))

    def reduce_row[T](self, row: Index, function: Callable[[T, Array, Array], T], initial: T) -> T:
        """Apply `carry = function(carry, column, value)` to each entry of one row."""
        return lax.fori_loop(
            _load(self.offsets, row),
            _load(self.offsets, row + 1),
            lambda k, carry: function(carry, _load(self.columns, k), _load(self.values, k)),
            initial,
        )


class Update(NamedTuple):
    """W[word] += step_size (p+ - p-), after `iteration` earlier iterations."""

    word: Array
    positive: Array
    negative: Array
    step_size: Array
    iteration: Array


class State[Images](Protocol):
    """The weights during training. `Images` is the representation of the images that it takes."""

    @property
    def accumulators(self) -> Array:
        """(words, columns, 2): the weights and their correction."""

    def compute_score(self, images: Images, word: Array, image: Array, /) -> Array:
        """Return W[word] . p."""

    def compute_distance(self, images: Images, positive: Array, negative: Array, /) -> Array:
        """Return |p+ - p-|^2."""

    def apply_update(self, images: Images, update: Update, /) -> Self:
        """Return the state after `update`."""


class SparseState(NamedTuple):
    """The linear `State` for sparse images. Its time is proportional to their non-zero entries."""

    accumulators: Array

    @classmethod
    def create_zeros(cls, word_count: int, blob_count: int) -> Self:
        return cls(jnp.zeros((word_count, blob_count, 2), "f4"))

    def compute_score(self, images: DeviceCsr, word: Array, image: Array) -> Array:
        def add_term(total: Array, blob: Array, value: Array) -> Array:
            return total + value * _load(self.accumulators, word, blob, 0)

        return images.reduce_row(image, add_term, _ZERO)

    @staticmethod
    def compute_distance(images: DeviceCsr, positive: Array, negative: Array) -> Array:
        """Merge the two sorted rows, so that identical images give exactly 0."""
        positive_end = _load(images.offsets, positive + 1)
        negative_end = _load(images.offsets, negative + 1)

        def get_column(index: Array, end: Array) -> Array:
            return jnp.where(index < end, _load(images.columns, index), jnp.iinfo("i4").max)

        def consume_lowest_column(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            i, j, total = carry
            left, right = get_column(i, positive_end), get_column(j, negative_end)
            difference = jnp.where(left <= right, _load(images.values, i), 0)
            difference -= jnp.where(right <= left, _load(images.values, j), 0)
            return i + (left <= right), j + (right <= left), total + difference**2

        return lax.while_loop(
            lambda carry: (carry[0] < positive_end) | (carry[1] < negative_end),
            consume_lowest_column,
            (_load(images.offsets, positive), _load(images.offsets, negative), _ZERO),
        )[2]

    def apply_update(self, images: DeviceCsr, update: Update) -> Self:
        accumulators = _add_row(self.accumulators, images, update.positive, update)
        negated = update._replace(step_size=-update.step_size)
        return self._replace(accumulators=_add_row(accumulators, images, update.negative, negated))


class DenseState(NamedTuple):
    """The linear `State` for images with few zeros, which it takes as an (images, blobs) array."""

    weights: Array  # (words, blobs)
    correction: Array  # (words, blobs)

    @classmethod
    def create_zeros(cls, word_count: int, blob_count: int) -> Self:
        shape = word_count, blob_count
        return cls(jnp.zeros(shape, "f4"), jnp.zeros(shape, "f4"))

    @property
    def accumulators(self) -> Array:
        return jnp.stack(self, axis=-1)

    def compute_score(self, images: Array, word: Array, image: Array) -> Array:
        return _load(self.weights, word) @ _load(images, image)

    @staticmethod
    def compute_distance(images: Array, positive: Array, negative: Array) -> Array:
        difference = _load(images, positive) - _load(images, negative)
        return difference @ difference

    def apply_update(self, images: Array, update: Update) -> Self:
        word, positive, negative, step_size, iteration = update
        change = step_size * (_load(images, positive) - _load(images, negative))
        weights, correction = self
        return self._replace(
            weights=_store(weights, _load(weights, word) + change, word),
            correction=_store(correction, _load(correction, word) + iteration * change, word),
        )


class KernelState(NamedTuple):
    """The `State` for W = A phi(training images). It takes their kernel matrix K as the images."""

    accumulators: Array  # (words, images, 2): A and its correction.
    scores: Array  # (words, images): A K, so that a step without loss costs only the query's words.

    @classmethod
    def create_zeros(cls, word_count: int, image_count: int) -> Self:
        shape = word_count, image_count
        return cls(jnp.zeros((*shape, 2), "f4"), jnp.zeros(shape, "f4"))

    def compute_score(self, gram: Array, word: Array, image: Array) -> Array:
        return _load(self.scores, word, image)

    @staticmethod
    def compute_distance(gram: Array, positive: Array, negative: Array) -> Array:
        squared_norms = _load(gram, positive, positive) + _load(gram, negative, negative)
        return squared_norms - 2 * _load(gram, positive, negative)

    def apply_update(self, gram: Array, update: Update) -> Self:
        word, positive, negative, step_size, _ = update
        # A loop over two entries: between two consecutive stores, XLA would copy the whole array.
        signs = DeviceCsr(jnp.int32([0, 2]), jnp.stack([positive, negative]), jnp.float32([1, -1]))
        accumulators = _add_row(self.accumulators, signs, 0, update)
        change = step_size * (_load(gram, positive) - _load(gram, negative))
        scores = _store(self.scores, _load(self.scores, word) + change, word)
        return self._replace(accumulators=accumulators, scores=scores)


@partial(jax.jit, donate_argnums=0)
def run_updates[Images](
    state: State[Images],
    queries: DeviceCsr,
    images: Images,
    triplets: Array,
    count: int,
    c: float,
    first_iteration: float,
) -> State[Images]:
    """Make one passive-aggressive update for each of `triplets[:count]`.

    Args:
        state: The weights. Their memory is reused.
        queries: (queries, words).
        images: The images in the representation that `state` takes.
        triplets: (n, 3): the indices of q, p+ and p-.
        count: The number of triplets to use.
        c: The maximum step size.
        first_iteration: The number of earlier iterations.

    Returns:
        The new state.
    """

    @_compile_as_one_kernel
    def run_step(step: Array, state: State[Images]) -> State[Images]:
        triplet = [_load(triplets, step, column) for column in range(3)]
        iteration = jnp.float32(first_iteration + step)
        return _apply_triplet(state, queries, images, triplet, jnp.float32(c), iteration)

    with float32_precision():
        return _compile_as_one_kernel(partial(lax.fori_loop, 0, count, run_step))(state)


def _compile_as_one_kernel[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Ask XLA's CPU backend to emit `function` as one native function. The result is the same.

    By default it does that only for small loops, and interprets the others at ten times the cost.
    It ignores the request if a loop body or a branch inside has independent operations, unless that
    body or branch is one kernel too.
    """

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        result = jax.jit(function)(*args, **kwargs)
        return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

    return call


def _apply_triplet[Images](
    state: State[Images],
    queries: DeviceCsr,
    images: Images,
    triplet: list[Array],
    c: Array,
    iteration: Array,
) -> State[Images]:
    """Apply the rule in the module's docstring, with |V|^2 = |q|^2 |p+ - p-|^2."""
    query, positive, negative = triplet

    def add_margin(total: Array, word: Array, value: Array) -> Array:
        score = partial(state.compute_score, images, word)
        return total + value * (score(positive) - score(negative))

    loss = 1 - queries.reduce_row(query, add_margin, _ZERO)

    @_compile_as_one_kernel
    def update_weights(state: State[Images]) -> State[Images]:
        query_norm = queries.reduce_row(query, lambda total, _, value: total + value * value, _ZERO)
        squared_norm = query_norm * state.compute_distance(images, positive, negative)
        is_nonzero = squared_norm > 0
        rate = jnp.minimum(c, loss / jnp.where(is_nonzero, squared_norm, 1))
        rate = jnp.where(is_nonzero, rate, 0)

        def update_word(state: State[Images], word: Array, value: Array) -> State[Images]:
            update = Update(word, positive, negative, rate * value, iteration)
            return state.apply_update(images, update)

        return queries.reduce_row(query, update_word, state)

    return lax.cond(loss > 0, update_weights, lambda state: state, state)


def _add_row(accumulators: Array, matrix: DeviceCsr, row: Index, update: Update) -> Array:
    """Add `update.step_size * matrix[row]` to one word's weights, and update their correction."""

    def add_entry(accumulators: Array, column: Array, value: Array) -> Array:
        change = update.step_size * value * jnp.stack([jnp.float32(1), update.iteration])
        entry = _load(accumulators, update.word, column) + change
        return _store(accumulators, entry, update.word, column)

    return matrix.reduce_row(row, add_entry, accumulators)


def _load(array: Array, *index: Index) -> Array:
    """Return array[index] as a plain load. `[]` would emit a gather that wraps negative indices."""
    shape = array.shape[len(index) :]
    starts, sizes = _pad_index(array, index), (1,) * len(index) + shape
    return lax.dynamic_slice(array, starts, sizes, allow_negative_indices=False).reshape(shape)


def _store(array: Array, value: Array, *index: Index) -> Array:
    """Return array.at[index].set(value) as a plain store. A native loop cannot hold a scatter."""
    value, starts = jnp.expand_dims(value, range(len(index))), _pad_index(array, index)
    return lax.dynamic_update_slice(array, value, starts, allow_negative_indices=False)


def _pad_index(array: Array, index: tuple[Index, ...]) -> list[Array]:
    return [jnp.int32(i) for i in index + (0,) * (array.ndim - len(index))]
