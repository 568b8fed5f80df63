"""Data parallelism: each process owns a shard of the queries, and reads no other features.

All processes draw the same batches. Each computes the gradients of the queries that it owns, and
all apply their sum, so the updates are those of one process.
"""

from collections.abc import Iterable
from dataclasses import replace

import jax
import numpy as np

from experiments.data.features import expand_ranges
from experiments.errors import InputError
from experiments.training.batching import QueryChunk, QuerySource
from experiments.training.device_rows import MAX_PADDED_CELLS
from experiments.training.part import Part
from experiments.training.partial_steps import apply_summed_terms, compute_partial_terms
from experiments.training.processes import ProcessGroup
from experiments.training.scorer import Params, Scorer
from experiments.training.step import (
    BatchSource,
    Epochs,
    Trainer,
    TrainState,
    fit,
)


class Shard:
    """This process's queries: a consecutive range of the dataset, so that its pages are too.

    Attributes:
        positions: (owned,): their positions within the entire part.
        part: These queries, over a view of that range.
    """

    def __init__(self, entire: Part, processes: ProcessGroup) -> None:
        self._entire, self._processes = entire, processes
        order = np.argsort(entire.indices, stable=True)
        if len(order) < processes.count:
            raise InputError(
                f"{processes.count} processes need at least {processes.count} training queries "
                f"and as many validation queries, got {len(order)}"
            )
        self.positions = np.array_split(order, processes.count)[processes.index]
        owned = entire.select(self.positions)
        start, stop = owned.indices[0], owned.indices[-1] + 1
        if len(owned.labels) * entire.dataset.feature_count > MAX_PADDED_CELLS:
            # A large view starts at a multiple of 16 rows, so that JAX uses it without a copy.
            offsets = entire.dataset.offsets[entire.indices.min() : start + 1]
            start -= np.argmax((offsets[::-1] - offsets[0]) % 16 == 0)
        self.part = replace(
            owned,
            dataset=entire.dataset.select(np.arange(start, stop)),
            indices=owned.indices - start,
            shared_bucket_lengths=entire.bucket_lengths,
        )
        self._local_positions = np.full(len(entire), -1, np.int32)
        self._local_positions[self.positions] = np.arange(len(self.positions))

    def score(self, scorer: Scorer, params: Params) -> np.ndarray:
        """Return the flat scores of the entire part. Each process scores its shard."""
        owned_scores = scorer.score(params, self.part)
        scores = np.zeros((len(self._entire.labels), *owned_scores.shape[1:]), np.float32)
        scores[expand_ranges(self._entire.offsets[self.positions], self.part.lengths)] = (
            owned_scores
        )
        return self._processes.sum(scores)

    def run_epoch(
        self, trainer: Trainer, state: TrainState, chunks: Iterable[QueryChunk]
    ) -> tuple[TrainState, np.ndarray]:
        """Like `step.run_epoch`, with a sum over the processes in each step."""
        history = []
        for chunk in chunks:
            local_positions = self._local_positions[np.asarray(chunk.indices)]
            coefficients = np.where(local_positions < 0, 0, np.asarray(chunk.coefficients))
            for step in range(chunk.start, chunk.stop):
                rows = slice(step, step + 1)
                arrays = {
                    "indices": local_positions[rows].clip(0),
                    "coefficients": coefficients[rows],
                }
                owned = replace(chunk, **arrays)
                # Slots keep their numbers, which determine their random keys. Owned ones go first.
                slots = np.argsort(coefficients[step] == 0, stable=True).astype(np.int32)
                slot_count = np.int32(np.count_nonzero(coefficients[step]))
                terms = compute_partial_terms(
                    trainer, state, owned, np.int32(0), (slots, slot_count)
                )
                state, metrics = apply_summed_terms(trainer, state, self._processes.sum(terms))
                history.append(metrics)
        return state, np.stack(jax.device_get(history))


def fit_sharded(
    trainer: Trainer,
    state: TrainState,
    source: BatchSource,
    rng: np.random.RandomState,
    processes: ProcessGroup,
) -> Epochs:
    """Like `step.fit`, in all of `processes` at once. `source` is a `QuerySource`."""
    assert isinstance(source, QuerySource)
    shard = Shard(source.part, processes)
    source = replace(source, device_rows=shard.part.device_rows)
    return fit(trainer, state, source, rng, shard.run_epoch)
