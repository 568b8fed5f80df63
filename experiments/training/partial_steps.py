"""A training step in parts, whose gradients threads or processes compute and then sum."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from experiments.training.compiling import compile_program, count_cores
from experiments.training.step import (
    Chunk,
    Trainer,
    TrainState,
    apply_update,
    compute_batch_gradients,
    create_zero_gradients,
)

MIN_QUERIES_PER_THREAD = 8  # With fewer, waiting for the threads costs more than they save.
MAX_THREAD_COUNT = 8


@compile_program
def compute_partial_terms(
    trainer: Trainer,
    state: TrainState,
    chunk: Chunk,
    step: Array,
    selection: tuple[Array, Array],
) -> Array:
    """Return the weighted metrics and gradients of the slots in `selection`, as one flat vector."""
    return ravel_pytree(compute_batch_gradients(trainer, state, chunk, step, selection))[0]


@compile_program
def apply_summed_terms(
    trainer: Trainer, state: TrainState, terms: Array
) -> tuple[TrainState, Array]:
    """Like `train_step`, given the sum of `compute_partial_terms` over all slots."""
    metrics, grads = ravel_pytree(create_zero_gradients(trainer, state))[1](terms)
    return apply_update(trainer, state, grads), metrics


def count_step_threads(slot_count: int) -> int:
    """Return how many threads share a step that evaluates `slot_count` queries one at a time."""
    return max(1, min(slot_count // MIN_QUERIES_PER_THREAD, count_cores(), MAX_THREAD_COUNT))


def run_epoch_on_threads(
    trainer: Trainer, state: TrainState, chunks: Iterable[Chunk]
) -> tuple[TrainState, np.ndarray]:
    """Like `step.run_epoch`, for microbatches of one query, which XLA runs on a single core."""

    def compute_terms(state: TrainState, chunk: Chunk, step: int, slots: np.ndarray) -> np.ndarray:
        selection = np.resize(slots, chunk.coefficients.shape[1]), np.int32(len(slots))
        return np.asarray(compute_partial_terms(trainer, state, chunk, np.int32(step), selection))

    history = []
    with ThreadPoolExecutor(MAX_THREAD_COUNT) as pool:
        for chunk in chunks:
            slots = np.arange(chunk.coefficients.shape[1], dtype=np.int32)
            subsets = np.array_split(slots, count_step_threads(len(slots)))
            for step in range(chunk.start, chunk.stop):
                terms = sum(pool.map(partial(compute_terms, state, chunk, step), subsets))
                state, metrics = apply_summed_terms(trainer, state, terms)
                history.append(metrics)
    return state, np.stack(jax.device_get(history))
