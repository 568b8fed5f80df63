"""Trains a linear scorer for each of several losses at once, on the shared step.

With few labels, compiling and reading the features take most of the time. Stacking the losses'
weights into one matrix product shares both. The scorers stay independent of each other.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from experiments.multilabel.losses import LOSSES, compute_block_loss
from experiments.multilabel.settings import MultilabelSettings
from experiments.training.averaging import get_averaged_params, track_running_average
from experiments.training.batch import Batch, pad_rows
from experiments.training.compiling import compile_program, float32_precision
from experiments.training.early_stopping import raise_if_diverged
from experiments.training.step import (
    Chunk,
    Hyperparameters,
    Trainer,
    TrainState,
    create_train_state,
    fit,
)

type Weights = dict[str, Array]  # By the name of the loss: (features, m).


@dataclass(frozen=True)
class LinearTrainer(Trainer):
    """Minimizes each of `losses` with its own weights. A batch is one block of items."""

    losses: tuple[str, ...]
    donates_state = True

    def build_optimizer(self, hyperparameters: Hyperparameters) -> optax.GradientTransformation:
        # NovoGrad has one step size for each matrix. Adam's, one for each weight, would distort
        # the kernel.
        novograd = optax.novograd(hyperparameters["learning_rate"], b2=0.99)
        return optax.chain(novograd, track_running_average())

    def compute_gradients(self, state: TrainState, batch: Batch) -> tuple[Array, Weights]:
        def compute_total_loss(weights: Weights) -> Array:
            scores = batch.features @ jnp.hstack([weights[name] for name in self.losses])
            terms = zip(self.losses, jnp.hsplit(scores, len(self.losses)), strict=True)
            return jnp.stack([compute_block_loss(LOSSES[n], s, batch) for n, s in terms]).sum()

        return jax.value_and_grad(compute_total_loss)(state.params)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class BlockChunk(Chunk):
    """One epoch. Step k trains on block `order[k]` of `blocks`, whose arrays have a block axis."""

    blocks: Batch
    order: np.ndarray

    def apply[T](
        self, step: Array, slot: Array, function: Callable[[Batch], T], skip: Callable[[], T] | None
    ) -> T:
        return function(jax.tree.map(lambda array: array[self.order[step]], self.blocks))


@dataclass(frozen=True)
class BlockSource:
    """A `BatchSource` of the blocks at `indices`. Any subset of `blocks` shares compiled code."""

    blocks: Batch
    indices: np.ndarray

    def iter_chunks(self, rng: np.random.RandomState) -> Iterator[BlockChunk]:
        capacity = len(self.blocks.mask)
        yield BlockChunk(
            blocks=self.blocks,
            order=pad_rows(rng.permutation(self.indices), capacity),
            coefficients=np.ones((capacity, 1), np.float32),  # type: ignore[arg-type]
            start=0,
            stop=len(self.indices),
        )


def iter_epoch_weights(
    losses: tuple[str, ...], source: BlockSource, settings: MultilabelSettings
) -> Iterator[Weights]:
    """Train indefinitely, from zero weights, so that early stopping acts like a ridge penalty.

    Args:
        losses: Keys of `LOSSES`.
        source: The training items.
        settings: The seed and the learning rate.

    Yields:
        After each epoch, each loss's running average of its (features, m) weights. The next epoch
        overwrites those arrays.
    """
    trainer, rng = LinearTrainer(losses), np.random.RandomState(settings.seed)
    shape = source.blocks.features.shape[2], source.blocks.labels.shape[2]
    zeros = {name: np.zeros(shape, np.float32) for name in losses}
    hyperparameters = {"learning_rate": np.float32(settings.learning_rate)}
    initial_state = create_train_state(trainer, zeros, settings.seed, hyperparameters)
    for epoch, (state, metrics) in enumerate(fit(trainer, initial_state, source, rng), 1):
        raise_if_diverged(f"{', '.join(losses)}, epoch {epoch}", metrics["loss"])
        yield get_averaged_params(state[:2])


@compile_program
def score_features(losses: tuple[str, ...], weights: Weights, features: Array) -> Array:
    """Return the (n, losses, m) scores of (n, features)."""
    with float32_precision():
        return jnp.tensordot(features, jnp.stack([weights[n] for n in losses], axis=1), 1)
