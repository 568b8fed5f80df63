"""Batch sources: they group queries into steps of a fixed shape."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, pairwise

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from experiments.training.batch import (
    Batch,
    get_bucket_length,
    pad_rows,
    pad_to_bucket,
    round_up_to_power_of_two,
)
from experiments.training.compiling import has_accelerator
from experiments.training.device_rows import DeviceRows, take_rows
from experiments.training.part import Part
from experiments.training.stacking import is_stacked
from experiments.training.step import Chunk, needs_static_control_flow

# The padded rows that are vectorized at once. On a CPU, their activations should fit in the cache.
CPU_MICROBATCH_ROWS, ACCELERATOR_MICROBATCH_ROWS = 1024, 2**15
# Without branches, steps of up to this many rows are all padded to the longest bucket, so that an
# epoch is one call. Larger steps are dispatched one by one, each with its own bucket.
MAX_SINGLE_BUCKET_ROWS = 4096
MIN_SEQUENTIAL_LENGTH = 64  # On a CPU, `vmap` only slows down queries of this mean length.
MAX_MICROBATCH_CELLS = 2**24  # Limits queries x inputs x units, for the per-query gradients.


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class QueryChunk(Chunk):
    """Steps whose queries are gathered from `DeviceRows`.

    Attributes:
        rows: The part's rows.
        indices: (steps, slots): the queries' indices in `rows`.
        bucket_lengths: In microbatches of one, each query branches to its bucket. In larger ones,
            there is only one bucket, because under `vmap` a branch would evaluate every case.
        branches: If False, there is one bucket, and a query without pairs is computed and masked.
    """

    rows: DeviceRows
    indices: Array
    bucket_lengths: tuple[int, ...] = field(metadata={"static": True})
    branches: bool = field(metadata={"static": True})

    holds_batches = False

    def apply[T](
        self, step: Array, slot: Array, function: Callable[[Batch], T], skip: Callable[[], T] | None
    ) -> T:
        index = self.indices[step, slot]

        def apply_at_length(length: int) -> T:
            return function(self.rows.get_query(index, length))

        branches = [partial(apply_at_length, length) for length in self.bucket_lengths]
        length = take_rows(self.rows.lengths, index)
        bucket = sum(jnp.int32(length > limit) for limit in self.bucket_lengths[:-1])
        if skip:
            has_pairs = take_rows(self.rows.has_pairs, index)
            if not self.branches:
                return optax.tree.where(has_pairs, lax.switch(bucket, branches), skip())
            return lax.switch(jnp.where(has_pairs, bucket + 1, 0), [skip, *branches])
        return lax.switch(bucket, branches)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class ArrayChunk(Chunk):
    """One step, whose batches were prepared on the host.

    Attributes:
        batches: Every array has a leading axis of slots. `features` may be any pytree.
    """

    batches: Batch

    @classmethod
    def from_batch(cls, batch: Batch) -> ArrayChunk:
        """Return the step that trains on one `batch` as it is, without padding."""
        batches = jax.tree.map(lambda array: np.asarray(array)[None], batch)
        return cls(batches=batches, coefficients=np.ones((1, 1), np.float32), start=0, stop=1)  # type: ignore[arg-type]

    @classmethod
    def from_queries(
        cls, queries: Sequence[Batch], weights: np.ndarray | None = None, slot_count: int = 0
    ) -> ArrayChunk:
        """Return the step that trains on unpadded NumPy `queries`.

        Args:
            queries: They are padded to the bucket of the longest.
            weights: (queries,). By default, all are 1.
            slot_count: The minimum number of slots, so that a smaller batch has the same shape.
        """
        length = get_bucket_length(max(len(query.mask) for query in queries))
        input_count = queries[0].features.shape[1]
        slot_count, microbatch_size = _plan_slots(
            max(slot_count, len(queries)), length, input_count
        )
        slots, coefficients = _fill_slots(np.arange(len(queries)), weights, slot_count)
        padded = [pad_to_bucket(query, length) for query in queries]
        batches = jax.tree.map(lambda *arrays: np.stack([arrays[i] for i in slots]), *padded)
        return cls(
            batches=batches,
            coefficients=coefficients[None],  # type: ignore[arg-type]
            start=0,
            stop=1,
            microbatch_size=microbatch_size,
        )

    def apply[T](
        self, step: Array, slot: Array, function: Callable[[Batch], T], skip: Callable[[], T] | None
    ) -> T:
        return function(jax.tree.map(lambda array: array[slot], self.batches))


@dataclass(frozen=True)
class QuerySource:
    """The standard `BatchSource`: each query once in each pass, in random order.

    Attributes:
        part: The training queries.
        batch_queries: The number of queries in a step.
        pass_count: The number of passes in an epoch.
        device_rows: Replaces the part's, where this process holds only a shard of it.
    """

    part: Part
    batch_queries: int = 1
    pass_count: int = 1
    device_rows: DeviceRows | None = None

    @property
    def slot_count(self) -> int:
        """The number of queries in a full step."""
        return min(self.batch_queries, len(self.part))

    @property
    def is_sequential(self) -> bool:
        """Whether a step evaluates one query at a time, each at the length of its own bucket."""
        has_long_queries = self.part.lengths.mean() >= MIN_SEQUENTIAL_LENGTH
        return (self.slot_count == 1 or has_long_queries) and not needs_static_control_flow()

    def draw_batches(self, rng: np.random.RandomState) -> list[np.ndarray]:
        """Return the queries of each step of one epoch, as positions within the part.

        Queries of one bucket share steps, to limit padding. A pass has at most one smaller step.
        """
        buckets = np.searchsorted(self.part.bucket_lengths, self.part.lengths)
        batches: list[np.ndarray] = []
        for _ in range(self.pass_count):
            order = rng.permutation(len(self.part))
            if self.slot_count == 1:
                batches += list(order[:, None])
                continue
            # The smaller step is drawn first, so that every query is equally likely to be in it.
            remainder, order = np.split(order, [len(order) % self.slot_count])
            order = order[np.argsort(buckets[order], stable=True)]
            steps = [*order.reshape(-1, self.slot_count), *[remainder][: len(remainder)]]
            batches += [steps[index] for index in rng.permutation(len(steps))]
        return batches

    def iter_chunks(self, rng: np.random.RandomState) -> Iterator[QueryChunk]:
        """Yield one epoch's steps, with one chunk for consecutive steps of the same shape."""
        batches, bucket_lengths = self.draw_batches(rng), self.part.bucket_lengths
        is_static = needs_static_control_flow()
        if is_static and self.slot_count * bucket_lengths[-1] <= MAX_SINGLE_BUCKET_ROWS:
            bucket_lengths = bucket_lengths[-1:]
        if len(bucket_lengths) == 1 or self.is_sequential:
            yield self._create_chunk(batches, bucket_lengths)
            return
        max_lengths = [self.part.lengths[batch].max() for batch in batches]
        buckets = np.searchsorted(bucket_lengths, max_lengths)
        chunks = {
            bucket: self._create_chunk(
                [batches[index] for index in np.flatnonzero(buckets == bucket)],
                bucket_lengths[bucket : bucket + 1],
            )
            for bucket in np.unique(buckets).tolist()
        }
        next_steps = dict.fromkeys(chunks, 0)
        for bucket, run in groupby(buckets.tolist()):
            start = next_steps[bucket]
            next_steps[bucket] += len(list(run))
            boundaries = (
                range(start, next_steps[bucket] + 1) if is_static else (start, next_steps[bucket])
            )
            for first, stop in pairwise(boundaries):
                yield replace(chunks[bucket], start=first, stop=stop)

    def _create_chunk(
        self, batches: Sequence[np.ndarray], bucket_lengths: tuple[int, ...]
    ) -> QueryChunk:
        weights, input_count = self.part.weights, self.part.scaling.output_count
        slot_count, microbatch_size = _plan_slots(self.slot_count, bucket_lengths[-1], input_count)
        if self.is_sequential:
            slot_count, microbatch_size = self.slot_count, 1
        if slot_count == 1:
            indices = np.concatenate(batches)[:, None]
            coefficients = weights[indices]
        else:
            filled = [_fill_slots(batch, weights[batch], slot_count) for batch in batches]
            indices, coefficients = map(np.stack, zip(*filled, strict=True))
        # The capacity is the same for every fold and epoch, so that they share compiled code.
        query_count = max(len(self.part.dataset), len(self.part))
        capacity = round_up_to_power_of_two(self.pass_count * -(-query_count // self.slot_count))
        arrays = pad_rows(indices, capacity), pad_rows(coefficients, capacity)
        # A stack transfers the arrays of all its runs at once.
        device_indices, device_coefficients = (
            arrays if is_stacked() else jax.device_put(arrays, may_alias=True)
        )
        return QueryChunk(
            rows=self.device_rows or self.part.device_rows,
            indices=device_indices,
            coefficients=device_coefficients,
            start=0,
            stop=len(indices),
            bucket_lengths=bucket_lengths,
            branches=not needs_static_control_flow(),
            microbatch_size=microbatch_size,
        )


def get_microbatch_limit(length: int, input_count: int) -> int:
    """Return how many queries of a padded `length` to vectorize at once."""
    max_rows = ACCELERATOR_MICROBATCH_ROWS if has_accelerator() else CPU_MICROBATCH_ROWS
    max_rows = min(max_rows, MAX_SINGLE_BUCKET_ROWS) if is_stacked() else max_rows
    return max(1, min(max_rows // length, MAX_MICROBATCH_CELLS // (256 * max(input_count, 1))))


def _plan_slots(query_count: int, length: int, input_count: int) -> tuple[int, int]:
    """Return the number of slots, and the size of the equal microbatches that cover them."""
    microbatch_count = -(-query_count // get_microbatch_limit(length, input_count))
    microbatch_size = -(-query_count // microbatch_count)
    return microbatch_count * microbatch_size, microbatch_size


def _fill_slots(
    indices: np.ndarray, weights: np.ndarray | None, slot_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return one step's indices and coefficients. Unused slots repeat a query, with weight 0."""
    coefficients = np.zeros(slot_count, np.float32)
    coefficients[: len(indices)] = (1 if weights is None else weights) / len(indices)
    return np.resize(indices, slot_count), coefficients
