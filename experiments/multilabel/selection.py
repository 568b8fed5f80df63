"""Selects a loss and its number of epochs on held-out items, and then trains on all items."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

import jax
import numpy as np

from experiments.console.progress import show_progress
from experiments.data.dataset import QueryDataset
from experiments.data.features import allocate_aligned
from experiments.harness.executors import execute_jobs
from experiments.multilabel.items import (
    list_validation_blocks,
)
from experiments.multilabel.linear import BlockSource, iter_epoch_weights, score_features
from experiments.multilabel.measures import LabelRanking, Trial
from experiments.multilabel.settings import MultilabelSettings
from experiments.training.batch import Batch
from experiments.training.early_stopping import BestSoFar, raise_if_diverged

MAX_STACKED_LABELS = 64  # With more, each loss trains separately, and stops as soon as it stalls.
SMOOTHING = 2  # Of the held-out curve; see `BestSoFar`.


def _pad_blocks(items: QueryDataset, mapped_features: np.ndarray) -> Batch:
    """Return the features, the labels and the mask, as (blocks, block length, ...) arrays."""
    mask = np.arange(items.lengths.max())[None] < items.lengths[:, None]
    features = allocate_aligned((*mask.shape, mapped_features.shape[1]), np.float32)
    labels = allocate_aligned((*mask.shape, items.labels.shape[1]), bool)
    features[mask], labels[mask] = mapped_features, items.labels
    return jax.device_put(Batch(features, labels, mask), may_alias=True)  # type: ignore[arg-type]


def _run_trials(
    blocks: Batch,
    held_out: Sequence[np.ndarray],
    settings: MultilabelSettings,
    losses: tuple[str, ...],
    on_epoch_end: Callable[[], None],
) -> list[Trial]:
    """Train all folds in lockstep, and select each loss's epoch by their pooled held-out items."""
    features, labels, mask = map(np.asarray, blocks[:3])
    fold_features = [jax.device_put(np.concatenate(features[indices])) for indices in held_out]
    pooled_mask = mask[np.concatenate(held_out)]
    pooled_labels = labels[np.concatenate(held_out)][pooled_mask]
    sources = (BlockSource(blocks, np.setdiff1d(range(len(mask)), indices)) for indices in held_out)
    epochs = zip(*(iter_epoch_weights(losses, source, settings) for source in sources), strict=True)
    trackers = {name: BestSoFar[None](settings.patience, SMOOTHING) for name in sorted(losses)}
    score_fold = partial(score_features, tuple(trackers))
    for fold_weights in islice(epochs, settings.epochs):
        fold_scores = list(map(score_fold, fold_weights, fold_features, strict=True))
        scores = np.concatenate(fold_scores)[pooled_mask.ravel()]
        raise_if_diverged(", ".join(losses), scores)
        for tracker, loss_scores in zip(trackers.values(), scores.swapaxes(0, 1), strict=True):
            if not (tracker.epochs and tracker.stalled):
                metrics = LabelRanking(pooled_labels, loss_scores).by_item
                tracker.offer(None, -metrics.ranking_loss.mean())
        on_epoch_end()
        if all(tracker.stalled for tracker in trackers.values()):
            break
    return [Trial(name, t.epoch, -t.curve[t.epoch - 1]) for name, t in trackers.items()]


def select_and_train(
    items: QueryDataset, features: np.ndarray, settings: MultilabelSettings
) -> tuple[list[Trial], np.ndarray]:
    """Train by gradient descent.

    Args:
        items: From `partition_into_blocks`.
        features: (items, d): their mapped features.
        settings: The losses, and the options of training.

    Returns:
        The trials from best to worst, and the best one's (d, m) final weights.
    """
    blocks, held_out = _pad_blocks(items, features), list_validation_blocks(items)
    is_stacked = blocks.labels.shape[2] <= MAX_STACKED_LABELS
    groups = [settings.loss] if is_stacked else [(name,) for name in settings.loss]
    trials: list[Trial] = []
    with show_progress(len(groups) + 1, "run") as advance:
        for group_trials in execute_jobs(partial(_run_trials, blocks, held_out, settings), groups):
            trials += group_trials
            advance(1, ", ".join(trial.loss for trial in group_trials))
        trials.sort(key=lambda trial: (trial.ranking_loss, settings.loss.index(trial.loss)))
        [group] = [group for group in groups if trials[0].loss in group]  # Already compiled.
        epochs = iter_epoch_weights(
            group, BlockSource(blocks, np.arange(len(blocks.mask))), settings
        )
        weights = np.array(next(islice(epochs, trials[0].epochs - 1, None))[trials[0].loss])
    raise_if_diverged(trials[0].loss, weights)
    return trials, weights
