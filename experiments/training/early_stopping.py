"""Early stopping and the selection of the best epoch."""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np


class BestSoFar[T]:
    """Tracks the model with the highest validation value. The earliest of equal values wins.

    Args:
        patience: `stalled` becomes true after this many epochs without improvement; 0: never.
        smoothing: An epoch is ranked by the mean value from this many epochs before it to this
            many after it, which suppresses noise.

    Attributes:
        epochs: The number of epochs so far.
        curve: The validation value of each epoch.
    """

    def __init__(self, patience: int = 0, smoothing: int = 0) -> None:
        self.patience, self.smoothing = patience, smoothing
        self.epochs = 0
        self.curve: list[float] = []
        self._recent: deque[tuple[int, T]] = deque(maxlen=smoothing + 1)  # (epoch, model)
        self._best_complete: list[tuple[int, T]] = []  # The best epoch with a complete window.

    def offer(self, model: T, value: float | None) -> None:
        """Record one epoch.

        Args:
            model: The model after that epoch.
            value: Its validation value. With None, for no validation, the latest model is kept.
        """
        self.epochs += 1
        self._recent.append((self.epochs, model))
        if value is not None:
            self.curve.append(float(value))
            if len(self._recent) > self.smoothing:
                candidates = [*self._best_complete, self._recent[0]]
                self._best_complete = [max(candidates, key=self._compute_smoothed_value)]

    def _compute_smoothed_value(self, entry: tuple[int, T]) -> float:
        index = entry[0] - 1
        return fmean(self.curve[max(index - self.smoothing, 0) : index + self.smoothing + 1])

    def _get_best_entry(self) -> tuple[int, T]:
        if not self._recent:
            raise RuntimeError("no model was offered: call best.offer(model, value) in each epoch")
        if not self.curve:
            return self._recent[-1]
        return max([*self._best_complete, *self._recent], key=self._compute_smoothed_value)

    @property
    def epoch(self) -> int:
        """The best epoch, counted from 1."""
        return self._get_best_entry()[0]

    @property
    def model(self) -> T:
        """The model of the best epoch."""
        return self._get_best_entry()[1]

    @property
    def value(self) -> float | None:
        """The unsmoothed validation value of the best epoch."""
        return self.curve[self.epoch - 1] if self.curve else None

    @property
    def latest(self) -> T:
        """The model of the last epoch."""
        return self._recent[-1][1]

    @property
    def stalled(self) -> bool:
        """Whether `patience` epochs have passed since the best one."""
        return 0 < self.patience <= self.epochs - self.epoch


def select_best_stage[T](
    stages: Iterable[T],
    measure: Callable[[T], float | None],
    epochs: int,
    patience: int = 0,
    smoothing: int = 0,
) -> BestSoFar[T]:
    """Run the loop of `hw3.train_and_choose` over at most `epochs` stages of any type."""
    tracker = BestSoFar[T](patience, smoothing)
    for stage in islice(stages, epochs):
        tracker.offer(stage, measure(stage))
        if tracker.stalled:
            break
    return tracker


def raise_if_diverged(context: str, *arrays: Any) -> None:
    """Raise `FloatingPointError`, naming `context`, unless all `arrays` are finite."""
    if not all(np.isfinite(array).all() for array in arrays):
        raise FloatingPointError(
            f"training diverged ({context}): the loss or the weights are no longer finite; "
            "scale the features or lower the learning rate"
        )
