"""Selects the length of training where there is no validation data, on held-out training queries.

The final model then trains on all queries, for the selected number of epochs.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from experiments.training import BestSoFar, Learner, Model, Part

MIN_QUERY_COUNT = 5  # With fewer distinct queries that have pairs, none is held out.
# One small holdout gives a noisy curve, so disjoint ones are added, up to this total size.
TARGET_QUERY_COUNT = 100
MAX_HOLDOUT_COUNT = 5

type TrainAndChoose = Callable[[Learner, Part, Part], BestSoFar[Model]]


def plan_holdouts(
    groups: np.ndarray,
    has_pairs: np.ndarray,
    fraction: float,
    seed: int,
    times: np.ndarray | None = None,
) -> list[np.ndarray]:
    """Draw disjoint random subsets of the training queries.

    Args:
        groups: (queries,): equal for copies of a query, which are held out together.
        has_pairs: (queries,). Other queries cannot distinguish models, so they are not held out.
        fraction: The fraction of the distinct queries with pairs in each subset.
        seed: The seed.
        times: (queries,). If they are given and differ, the only subset has the latest queries.

    Returns:
        A (queries,) mask for each subset. It is empty if `fraction` is 0, or with too few queries.
    """
    candidates = groups[np.sort(np.unique(groups, return_index=True)[1])]
    candidates = candidates[np.isin(candidates, groups[has_pairs])]
    if not fraction or len(candidates) < MIN_QUERY_COUNT:
        return []
    size = max(int(fraction * len(candidates)), 1)
    if times is not None and np.ptp(paired_times := np.sort(times[has_pairs])):
        return [(times >= paired_times[-size]) & (times > paired_times[0])]
    count = min(-(-TARGET_QUERY_COUNT // size), len(candidates) // size, MAX_HOLDOUT_COUNT)
    shuffled = np.random.default_rng(seed).permutation(candidates)
    return [np.isin(groups, subset) for subset in shuffled[: count * size].reshape(count, size)]


def split_holdout(train: Part, is_held_out: np.ndarray) -> tuple[Part, Part]:
    """Return the remaining queries, and those of the (queries,) mask `is_held_out`."""
    return train.select(np.flatnonzero(~is_held_out)), train.select(np.flatnonzero(is_held_out))


def select_training_length(
    train_and_choose: TrainAndChoose, learner: Learner, train: Part, holdouts: list[np.ndarray]
) -> Learner:
    """Train with early stopping on each holdout, and select the best epoch of their mean curve.

    Args:
        train_and_choose: The training loop of hw3.py.
        learner: Its `epochs` is the maximum.
        train: All training queries.
        holdouts: From `plan_holdouts`.

    Returns:
        `learner` with that number of `epochs`, and with the choices that it made on the first
        holdout (see `Stage.choices`). Without holdouts, it is unchanged.
    """
    curves = []
    for is_held_out in holdouts:
        tracker = train_and_choose(learner, *split_holdout(train, is_held_out))
        if not tracker.curve:  # This loop does not validate.
            break
        curves.append(tracker.curve)
        learner = replace(learner, **tracker.model.settings.get("choices", {}))
    if not curves:
        return learner
    length = max(map(len, curves))
    padded = [np.pad(curve, (0, length - len(curve)), "edge") for curve in curves]
    mean_tracker = BestSoFar[None](smoothing=learner.smoothing)
    for value in np.mean(padded, axis=0):
        mean_tracker.offer(None, value)
    return replace(learner, epochs=mean_tracker.epoch)
