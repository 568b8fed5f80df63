"""A batch source whose steps hold a fixed number of rows, instead of a fixed number of queries."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.data.features import compute_offsets, expand_ranges
from experiments.training.batch import Batch, pad_rows, round_up_to_power_of_two
from experiments.training.device_rows import DeviceRows
from experiments.training.part import Part
from experiments.training.step import Chunk


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class PackedChunk(Chunk):
    """Steps with one slot each, which holds rows of several queries.

    Attributes:
        rows: The part's rows.
        indices: (steps, rows): the index of each row's query in `rows`.
        positions: (steps, rows): each row's position within its query.
        segments: (steps, rows): see `PackedRowSource`.
    """

    rows: DeviceRows
    indices: Array
    positions: Array
    segments: Array

    def apply[T](
        self, step: Array, slot: Array, function: Callable[[Batch], T], skip: Callable[[], T] | None
    ) -> T:
        mask = jnp.ones(self.indices.shape[1], bool)
        batch = self.rows.gather(self.indices[step], self.positions[step], mask)
        return function(batch._replace(extras={**batch.extras, "segment": self.segments[step]}))


class PackedRowSource:
    """A `BatchSource` that concatenates the shuffled queries, and splits them into equal steps.

    All steps have one shape and no padding, so their cost does not depend on the queries' lengths.
    A segment is the rows of one query in one step: a random sample, if the query spans steps. A
    batch has two additional (n,) extras: "segment", which numbers the segments in ascending order
    from 0, and "weight", the weight of each row's query, which the objective must apply.

    Args:
        part: The training queries.
        batch_rows: The number of rows in a step.
        min_steps: An epoch is one pass over `part`, rounded to full steps, or this many steps.
        sample_lengths: (queries,): a pass takes this many random rows of each. By default, all.
    """

    def __init__(
        self,
        part: Part,
        batch_rows: int,
        min_steps: int = 1,
        sample_lengths: np.ndarray | None = None,
    ) -> None:
        if part.scaling.is_query_relative:  # It needs complete queries, which a step may not have.
            part = part.materialize()
        row_weights = np.repeat(part.weights, part.lengths)
        self.part = replace(part, extras={**part.extras, "weight": row_weights})
        self.batch_rows = batch_rows
        self.sample_lengths = part.lengths if sample_lengths is None else sample_lengths
        self.step_count = max(round(self.sample_lengths.sum() / batch_rows), min_steps)

    def iter_chunks(self, rng: np.random.RandomState) -> Iterator[PackedChunk]:
        """Yield one epoch's steps as a single chunk."""
        part, row_count = self.part, self.step_count * self.batch_rows
        pass_count = -(-row_count // self.sample_lengths.sum())
        order = np.concatenate([rng.permutation(len(part)) for _ in range(pass_count)])
        order = order[: np.searchsorted(compute_offsets(self.sample_lengths[order]), row_count)]
        offsets = compute_offsets(part.lengths[order])
        queries = np.repeat(np.arange(len(order)), part.lengths[order])
        shuffled_rows = np.argsort(queries + rng.rand(len(queries)))  # Within each query.
        sampled = expand_ranges(offsets[:-1], self.sample_lengths[order])[:row_count]
        segments, positions = (
            array[sampled].reshape(self.step_count, self.batch_rows)
            for array in (queries, shuffled_rows - offsets[queries])
        )
        arrays = {
            "indices": order[segments],
            "positions": positions,
            "segments": segments - segments[:, :1],
            "coefficients": np.ones((self.step_count, 1)),
        }
        # The capacity is the same for every fold, so that they share compiled code.
        max_steps = max(part.dataset.row_count // self.batch_rows, self.step_count)
        capacity = round_up_to_power_of_two(max_steps)
        padded = {name: pad_rows(array, capacity) for name, array in arrays.items()}
        yield PackedChunk(
            rows=part.device_rows,
            start=0,
            stop=self.step_count,
            **padded,
        )
