"""The one training step of every gradient learner, and the loop that repeats it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from numpy.typing import ArrayLike

from experiments.training.batch import Batch
from experiments.training.compiling import (
    compile_program,
    float32_precision,
    has_accelerator,
    jit_with_static_first,
    log_accelerator,
)
from experiments.training.stacking import call_stacked, is_stacked

type PyTree = Any
type Hyperparameters = Mapping[str, Any]  # Scalars, which are traced in compiled code.
type Epochs = Iterator[tuple[TrainState, dict[str, float]]]  # With each one's mean metrics.

State = tuple[PyTree, optax.OptState]  # The parameters and the optimizer's state.

# Dispatch is asynchronous, and each queued chunk holds its batches in memory.
MAX_PENDING_CHUNKS = 2


class TrainState(NamedTuple):
    """The state that each update reads and replaces.

    Attributes:
        params: Any pytree of arrays.
        optimizer_state: The state of the trainer's optimizer.
        seed: A uint32. Each query's random key derives from it and from `step`.
        step: The number of updates so far.
        hyperparameters: Data, not constants, so that changing one does not recompile.
    """

    params: PyTree
    optimizer_state: optax.OptState
    seed: Array
    step: Array
    hyperparameters: Hyperparameters


class Trainer:
    """A learner's gradient and update functions. As a static argument, it must be hashable.

    Attributes:
        metric_names: The names of the values that `compute_gradients` reports.
        skips_queries_without_pairs: Whether the gradient is 0 if all labels are equal. With one
            query in a step, the network then does not run.
        donates_state: Whether a step may overwrite the previous state. That avoids a copy of a
            large model, but the caller must copy any state that it keeps.
    """

    metric_names: tuple[str, ...] = ("loss",)
    skips_queries_without_pairs: bool = False
    donates_state: bool = False

    def build_optimizer(self, hyperparameters: Hyperparameters) -> optax.GradientTransformation:
        """Return the optimizer."""
        raise NotImplementedError

    def compute_gradients(self, state: TrainState, batch: Batch) -> tuple[Array, PyTree]:
        """Return one query's metrics, a scalar or (metrics,), and its gradient."""
        raise NotImplementedError

    def apply_gradients(self, state: TrainState, grads: PyTree) -> State:
        """Return the parameters and the optimizer state after one update."""
        optimizer = self.build_optimizer(state.hyperparameters)
        updates, optimizer_state = optimizer.update(grads, state.optimizer_state, state.params)
        return optax.apply_updates(state.params, updates), optimizer_state


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """Consecutive steps of one shape, which run in one compiled call. Subclasses are pytrees.

    Attributes:
        coefficients: (steps, slots): each query's weight divided by the number of queries in its
            step, and 0 for an unused slot.
        start: The first step to run.
        stop: The step to stop before.
        microbatch_size: How many slots are vectorized at once. It divides the number of slots.
    """

    coefficients: Array
    start: int
    stop: int
    microbatch_size: int = field(default=1, metadata={"static": True})

    holds_batches: ClassVar[bool] = True  # If False, it has only indices, and needs little memory.

    def apply[T](
        self, step: Array, slot: Array, function: Callable[[Batch], T], skip: Callable[[], T] | None
    ) -> T:
        """Return `function` of one query. If its labels are all equal, `skip()` may replace it."""
        raise NotImplementedError


type LazyChunk = Callable[[TrainState], Chunk]  # For batches that depend on the current model.


class BatchSource[Rng = np.random.RandomState](Protocol):
    """Supplies the batches of an epoch. `Rng` is the type of its random generator."""

    def iter_chunks(self, rng: Rng) -> Iterable[Chunk | LazyChunk]: ...


def create_train_state(
    trainer: Trainer, params: PyTree, seed: int, hyperparameters: Mapping[str, ArrayLike]
) -> TrainState:
    """Return the state before the first update. `seed` is below 2^32."""
    log_accelerator()
    return _initialize_state(trainer, params, np.uint32(seed), dict(hyperparameters))


@jit_with_static_first
def _initialize_state(
    trainer: Trainer, params: PyTree, seed: Array, hyperparameters: Hyperparameters
) -> TrainState:
    optimizer_state = trainer.build_optimizer(hyperparameters).init(params)
    return TrainState(params, optimizer_state, seed, jnp.zeros((), jnp.uint32), hyperparameters)


def create_zero_gradients(trainer: Trainer, state: TrainState) -> tuple[Array, PyTree]:
    """Return zeros in the shapes of the metrics and the gradient."""
    metrics = jnp.zeros(len(trainer.metric_names), jnp.float32)
    return metrics, jax.tree.map(jnp.zeros_like, state.params)


def compute_batch_gradients(
    trainer: Trainer,
    state: TrainState,
    chunk: Chunk,
    step: Array,
    selection: tuple[Array, Array] | None = None,
) -> tuple[Array, PyTree]:
    """Return the weighted means, over one step's queries, of their metrics and their gradients.

    With `selection`, (slots,) slot numbers and a count, only the microbatches that cover that many
    of them are evaluated. The rest of the last microbatch must have a coefficient of 0.
    """
    slot_count, metric_count = chunk.coefficients.shape[1], len(trainer.metric_names)
    create_zeros = partial(create_zero_gradients, trainer, state)

    def compute_term(slot: Array) -> tuple[Array, PyTree]:
        counter = state.step * np.uint32(slot_count) + slot.astype(jnp.uint32)
        key = jax.random.wrap_key_data(jnp.stack([state.seed, counter]), impl="threefry2x32")

        def compute_query_gradients(batch: Batch) -> tuple[Array, PyTree]:
            with float32_precision():
                metrics, grads = trainer.compute_gradients(state, batch._replace(key=key))
            return jnp.asarray(metrics, jnp.float32).reshape(metric_count), grads

        can_skip = trainer.skips_queries_without_pairs and slot_count == 1
        term = chunk.apply(step, slot, compute_query_gradients, create_zeros if can_skip else None)
        coefficient = chunk.coefficients[step, slot]
        return jax.tree.map(lambda values: values * coefficient, term)

    def sum_microbatch(slots: Any) -> tuple[Array, PyTree]:
        if len(slots) == 1:  # Without vmap, control flow evaluates only the branch that it takes.
            return compute_term(slots[0])
        return jax.tree.map(lambda terms: terms.sum(axis=0), jax.vmap(compute_term)(slots))

    def accumulate(total: tuple[Array, PyTree], slots: Array) -> tuple[tuple[Array, PyTree], None]:
        return jax.tree.map(jnp.add, total, sum_microbatch(slots)), None

    if selection:
        selected = selection[0].reshape(-1, chunk.microbatch_size)
        count = -(-selection[1] // chunk.microbatch_size)
        return lax.fori_loop(
            0, count, lambda index, total: accumulate(total, selected[index])[0], create_zeros()
        )
    microbatches = np.arange(slot_count, dtype=np.int32).reshape(-1, chunk.microbatch_size)
    if len(microbatches) == 1:
        return sum_microbatch(microbatches[0])
    return lax.scan(accumulate, create_zeros(), microbatches)[0]  # type: ignore[arg-type]


def apply_update(trainer: Trainer, state: TrainState, grads: PyTree) -> TrainState:
    """Return the state after one update with `grads`."""
    params, optimizer_state = trainer.apply_gradients(state, grads)
    return state._replace(params=params, optimizer_state=optimizer_state, step=state.step + 1)


def train_step(
    trainer: Trainer, state: TrainState, chunk: Chunk, step: Array
) -> tuple[TrainState, Array]:
    """Take one update on a batch of queries. Return the new state, and the metrics before it."""
    metrics, grads = compute_batch_gradients(trainer, state, chunk, step)
    return apply_update(trainer, state, grads), metrics


def _run_steps(
    static: tuple[Trainer, int], state: TrainState, chunk: Chunk
) -> tuple[TrainState, Array]:
    """Run a chunk. Return the new state, and the steps' metrics followed by unused rows.

    `static` holds a bound on the step count, or 0 for a loop that compiles once for any count.
    """
    trainer, max_steps = static
    if len(chunk.coefficients) == 1 or max_steps == 1:
        state, metrics = train_step(trainer, state, chunk, jnp.asarray(chunk.start))
        return state, metrics[None]

    def run_step(step: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
        state, metrics = train_step(trainer, carry[0], chunk, step)
        return state, carry[1].at[step - chunk.start].set(metrics)

    def run_masked_step(state: TrainState, step: Array) -> tuple[TrainState, Array]:
        next_state, metrics = train_step(trainer, state, chunk, step)
        return optax.tree.where(step < chunk.stop, next_state, state), metrics

    if max_steps:
        return lax.scan(run_masked_step, state, chunk.start + jnp.arange(max_steps))
    history = jnp.zeros((len(chunk.coefficients), len(trainer.metric_names)), jnp.float32)
    return lax.fori_loop(chunk.start, chunk.stop, run_step, (state, history))


run_chunk = compile_program(_run_steps)
_run_chunk_in_place = compile_program(_run_steps, donate_second=True)


def needs_static_control_flow() -> bool:
    """An accelerator waits for the host at each branch, and a stack would evaluate every case."""
    return has_accelerator() or is_stacked()


def run_epoch(
    trainer: Trainer, state: TrainState, chunks: Iterable[Chunk | LazyChunk]
) -> tuple[TrainState, np.ndarray]:
    """Run every step of `chunks`. Return the new state, and the (steps, metrics) metrics."""
    run, histories = _run_chunk_in_place if trainer.donates_state else run_chunk, []
    is_static = needs_static_control_flow()
    for item in chunks:
        chunk = item if isinstance(item, Chunk) else item(state)
        step_count = chunk.stop - chunk.start
        if is_stacked() and step_count > 1:
            state, history = call_stacked(_run_steps, trainer, step_count, state, chunk)
        else:
            state, history = run((trainer, step_count if is_static else 0), state, chunk)
        histories.append((history, step_count))
        if chunk.holds_batches and len(histories) > MAX_PENDING_CHUNKS:
            jax.block_until_ready(histories[-1 - MAX_PENDING_CHUNKS][0])
    return state, np.concatenate([history[:count] for history, count in jax.device_get(histories)])


def fit[Rng](
    trainer: Trainer,
    state: TrainState,
    source: BatchSource[Rng],
    rng: Rng,
    run_steps: Callable[..., tuple[TrainState, np.ndarray]] = run_epoch,
) -> Epochs:
    """Train indefinitely.

    Args:
        trainer: The gradient and the update.
        state: The initial state, from `create_train_state`.
        source: The batches.
        rng: The generator that `source` shuffles with.
        run_steps: Replaces `run_epoch`, to sum the gradients of several processes.

    Yields:
        After each epoch, the state and the mean of each training metric, by name.
    """
    while True:
        state, metrics = run_steps(trainer, state, source.iter_chunks(rng))
        means = metrics.mean(axis=0, dtype=np.float64).tolist()
        yield state, dict(zip(trainer.metric_names, means, strict=True))
