"""Embedding models on the shared training step: AdamW, parameter averaging and early stopping."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from experiments.console.log import log_info, log_warning
from experiments.console.progress import show_progress
from experiments.similarity.mining import BatchLoss
from experiments.similarity.settings import TrainingSettings
from experiments.storage.model_file import Json
from experiments.training.averaging import get_averaged_params, track_running_average
from experiments.training.batch import Batch
from experiments.training.batching import ArrayChunk
from experiments.training.early_stopping import raise_if_diverged, select_best_stage
from experiments.training.step import (
    Hyperparameters,
    PyTree,
    Trainer,
    TrainState,
    create_train_state,
    fit,
)

AVERAGING_POWER = 10  # The average spans about the last tenth of the steps so far.
WARMUP_DIVISOR = 20
COLLAPSE_VARIANCE = 1e-4  # Unit-norm embeddings with less total variance are indistinguishable.

type Metrics = dict[str, float]  # By name. Higher is better.


@dataclass(frozen=True, kw_only=True)
class EmbeddingTrainer(Trainer):
    """The base class of the trainers. The whole batch is one slot, since its rows interact.

    Attributes:
        schedule_steps: If positive, the learning rate warms up and then decays to 0 along a cosine
            over this many steps. Otherwise it is constant.
    """

    schedule_steps: int = 0

    metric_names = (*BatchLoss._fields, "variance")
    donates_state = True

    def compute_loss(self, params: PyTree, batch: Batch) -> tuple[BatchLoss, Array]:
        """Return the loss, and the (n, embedding_dim) embeddings that are checked for collapse."""
        raise NotImplementedError

    def compute_gradients(self, state: TrainState, batch: Batch) -> tuple[Array, PyTree]:
        return self.differentiate_loss(state.params, batch)

    def differentiate_loss(self, params: PyTree, batch: Batch) -> tuple[Array, PyTree]:
        """Return the values of `metric_names`, and the gradient of `compute_loss`."""

        def compute_objective(params: PyTree) -> tuple[Array, Array]:
            loss, embeddings = self.compute_loss(params, batch)
            return loss.value, jnp.array([*loss, embeddings.var(axis=0).sum()], jnp.float32)

        grads, metrics = jax.grad(compute_objective, has_aux=True)(params)
        return metrics, grads

    def build_optimizer(self, hyperparameters: Hyperparameters) -> optax.GradientTransformation:
        schedule = optax.constant_schedule(1.0)
        if steps := self.schedule_steps:
            schedule = optax.warmup_cosine_decay_schedule(0, 1, steps // WARMUP_DIVISOR, steps)
        adamw = optax.adamw(
            lambda step: hyperparameters["learning_rate"] * schedule(step),
            weight_decay=hyperparameters["weight_decay"],
            mask=lambda params: jax.tree.map(lambda array: array.ndim > 1, params),
        )
        return optax.chain(adamw, track_running_average(AVERAGING_POWER))


@dataclass(frozen=True)
class HostBatchSource:
    """A `BatchSource` whose batches are prepared with NumPy.

    Attributes:
        name: The name of the run, for progress messages.
        step_count: The number of batches in an epoch.
        iter_batches: Yields one epoch of `Batch.features` and `Batch.labels`, as any pytrees.
    """

    name: str
    step_count: int
    iter_batches: Callable[[np.random.Generator], Iterable[tuple[PyTree, PyTree]]]

    def iter_chunks(self, rng: np.random.Generator) -> Iterator[ArrayChunk]:
        with show_progress(self.step_count, "step") as advance:
            for features, labels in self.iter_batches(rng):
                yield ArrayChunk.from_batch(Batch(features, labels, None))  # type: ignore[arg-type]
                advance(1, self.name)


class EpochRecord(NamedTuple):
    """The metrics of one epoch.

    Attributes:
        epoch: Counted from 1.
        loss: The mean training loss.
        active_fraction: Of the comparisons, those that violate their margin. None if none exist.
        is_collapsed: Whether all training embeddings are nearly equal.
        metrics: The validation metrics.
        seconds: The time since training began.
    """

    epoch: int
    loss: float
    active_fraction: float | None
    is_collapsed: bool
    metrics: Metrics
    seconds: float

    @property
    def validation(self) -> float | None:
        """The mean of the validation metrics, which selects the best epoch."""
        return fmean(self.metrics.values()) if self.metrics else None

    def to_json(self) -> Json:
        """Return an entry of a report's "history"."""
        return {
            "epoch": self.epoch,
            "loss": self.loss,
            "active": self.active_fraction,
            "collapsed": self.is_collapsed,
            "figures": self.metrics,
            "seconds": self.seconds,
            "validation": self.validation,
        }

    def __str__(self) -> str:
        fraction = self.active_fraction
        activity = "no triplet exists" if fraction is None else f"{fraction:.1%} active"
        metrics = "".join(f"{name} {value:.4f}, " for name, value in self.metrics.items())
        return (
            f"epoch {self.epoch}: loss {self.loss:.4f}, {activity}, {metrics}{self.seconds:.0f} s"
        )


class TrainingResult[Params](NamedTuple):
    """The averaged parameters of the best epoch, counted from 1, and the record of every epoch."""

    params: Params
    best_epoch: int
    history: list[EpochRecord]

    def to_json(self) -> Json:
        """Return the training keys of an entry of a report's "results"."""
        return {
            "validation": self.history[self.best_epoch - 1].validation,
            "best_epoch": self.best_epoch,
            "history": [record.to_json() for record in self.history],
        }


def train_embeddings[Params](
    trainer: EmbeddingTrainer,
    params: Params,
    source: HostBatchSource,
    evaluate: Callable[[Params], tuple[Params, Metrics]],
    settings: TrainingSettings,
    rng: np.random.Generator,
) -> TrainingResult[Params]:
    """Train with early stopping, and log each epoch.

    Args:
        trainer: The loss.
        params: The initial parameters. They are not modified.
        source: The batches.
        evaluate: Receives the averaged parameters after each epoch. Returns them ready for
            inference, with their validation metrics. Without metrics, the last epoch is kept.
        settings: The options of the optimizer and of early stopping.
        rng: The generator that `source` samples with.

    Returns:
        The parameters that `evaluate` returned for the best epoch, and the history.

    Raises:
        FloatingPointError: Training diverged.
    """
    history: list[EpochRecord] = []

    def iter_epochs() -> Iterator[tuple[Params, EpochRecord]]:
        start_time = time.perf_counter()
        hyperparameters = {
            "learning_rate": np.float32(settings.learning_rate),
            "weight_decay": np.float32(settings.weight_decay),
        }
        initial_state = create_train_state(trainer, params, settings.seed, hyperparameters)
        for epoch, (state, means) in enumerate(fit(trainer, initial_state, source, rng), 1):
            loss, active_count, comparison_count, variance = means.values()
            raise_if_diverged(f"{source.name}, epoch {epoch}", loss, variance)
            average = get_averaged_params((state.params, state.optimizer_state))
            # The next step overwrites the state's buffers, so the average must be copied.
            inference_params, metrics = evaluate(jax.tree.map(np.array, average))
            fraction = active_count / comparison_count if comparison_count else None
            is_collapsed, seconds = variance < COLLAPSE_VARIANCE, time.perf_counter() - start_time
            history.append(EpochRecord(epoch, loss, fraction, is_collapsed, metrics, seconds))
            _log_epoch(source.name, history[-1])
            yield inference_params, history[-1]

    tracker = select_best_stage(
        iter_epochs(), lambda stage: stage[1].validation, settings.epochs, settings.patience
    )
    return TrainingResult(tracker.model[0], tracker.epoch, history)


def _log_epoch(name: str, record: EpochRecord) -> None:
    log_info(f"{name}, {record}")
    if record.is_collapsed:
        log_warning(
            "the embeddings have collapsed to one point; lower --learning-rate, or use "
            "--mining semi-hard"
        )
