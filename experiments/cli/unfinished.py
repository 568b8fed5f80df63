"""The starter's workbench, which can train on one fold before step 5 is written."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from itertools import islice
from typing import Any

from experiments.cli import workbench
from experiments.console.log import log_warning
from experiments.errors import InputError
from experiments.grading.errors import LAMBDARANK_STEP, Unfinished
from experiments.harness.results import ExperimentResult
from experiments.training import BestSoFar, Fold, Learner, Model, Part, Tested

__all__ = ["Unfinished", "Workbench"]

EXPERIMENT_STEP = 5


class Workbench(workbench.Workbench):
    """On a single fold, it substitutes a fallback for each function of step 5 that is a TODO."""

    def cross_validate(
        self, *arguments: Any, fold: int | str = "all", **options: Any
    ) -> ExperimentResult:
        """Like the finished workbench's. All five folds need the student's own step 5."""
        instance = self if str(fold).lower() == "all" else self._add_fallbacks()
        try:
            return workbench.Workbench.cross_validate(instance, *arguments, fold=fold, **options)
        except Unfinished as error:
            if not self.command_line or error.step == LAMBDARANK_STEP:  # It has its own hint.
                raise
            raise InputError(f"{error}; --algo pointwise --fold 1 runs without it") from None

    def train(self, *arguments: Any, **options: Any) -> Model:
        """Like the finished workbench's. Until step 5 is written, it keeps the last epoch."""
        return workbench.Workbench.train(self._add_fallbacks(), *arguments, **options)

    def _add_fallbacks(self) -> Workbench:
        train_and_choose = _add_fallback(self.train_and_choose, _keep_last_epoch)

        def train_and_test(ranker: Learner, fold: Fold) -> Tested:
            train, vali, test = fold
            return Tested(train_and_choose(ranker, train, vali), test)

        return replace(
            self,
            train_and_choose=train_and_choose,
            run_fold=_add_fallback(self.run_fold, train_and_test),
            mean_over_folds=_add_fallback(self.mean_over_folds, lambda folds: folds[0].mean()),
        )


def _add_fallback[T](function: Callable[..., T], fallback: Callable[..., T]) -> Callable[..., T]:
    """Return a function that calls `fallback` if `function` reaches a TODO of step 5."""

    @wraps(function)
    def call_with_fallback(*arguments: object) -> T:
        try:
            return function(*arguments)
        except Unfinished as error:
            if error.step != EXPERIMENT_STEP:
                raise
        return fallback(*arguments)

    return call_with_fallback


def _keep_last_epoch(ranker: Learner, train: Part, vali: Part) -> BestSoFar[Model]:
    log_warning(f"until step 5 is done, all {ranker.epochs} epochs run, and the last is kept")
    tracker = BestSoFar[Model]()
    for model in islice(ranker.stages(train, vali), ranker.epochs):
        tracker.offer(model, None)
    return tracker
