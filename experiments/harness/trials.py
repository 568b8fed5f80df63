"""The trials of a hyperparameter search: proposing, running and pruning them."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from experiments.console.options import OptionValues, SearchRange, configured, iter_options
from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.harness.experiment import Experiment
from experiments.harness.holdout import TrainAndChoose, split_holdout
from experiments.training import Learner, Part
from experiments.training.part import SupportsScore

RANDOM_TRIAL_COUNT = 7  # TPE proposes the later ones.
WARMUP_EPOCHS = 5  # No trial is pruned in these epochs, or in the first third if that is fewer.

type SearchSpace = Mapping[str, SearchRange | Sequence[object]]  # By option name.


class Trial(NamedTuple):
    """One training run on one fold.

    Attributes:
        fold: The fold's number.
        number: Its index in the fold's search. Trial 0 has the default settings. None marks a
            trial of another fold's best settings.
        settings: The options that differ from the learner's.
        state: A trial has failed if it diverged, or if its settings are invalid together.
        value: Its best validation value.
        curve: The best validation value up to each epoch.
    """

    fold: int
    number: int | None
    settings: OptionValues
    state: Literal["pending", "complete", "pruned", "failed"] = "pending"
    value: float = 0.0
    curve: Sequence[float] = ()


class TrialJob(NamedTuple):
    """A pending trial. It is pruned if its curve falls below `thresholds`."""

    trial: Trial
    thresholds: Sequence[float] = ()


def get_search_space(learner: Learner, fixed_names: Iterable[str] = ()) -> SearchSpace:
    """Return the ranges that the learner's options declare, except for those in `fixed_names`."""
    fixed = set(fixed_names)
    return {
        name: option.tune
        for name, option, _ in iter_options(learner)
        if option.tune and name not in fixed
    }


def run_trial(
    experiment: Experiment,
    train_and_choose: TrainAndChoose,
    job: TrialJob,
    on_epoch_end: Callable[[], None],
) -> Trial:
    """Train the experiment's only learner with the trial's settings. Return the finished trial."""
    trial, [learner] = job.trial, experiment.learners.values()
    train, vali, _ = experiment.create_fold(learner.name, trial.fold)
    if holdouts := experiment.plan_holdouts(trial.fold, learner.seed):
        train, vali = split_holdout(train, holdouts[0])
    part_fields = {spec.name: getattr(vali, spec.name) for spec in fields(vali)}
    pruner = _PruningPart(**part_fields, thresholds=job.thresholds)
    try:
        learner = configured(learner, trial.settings)
        best = train_and_choose(learner, replace(train, on_epoch_end=on_epoch_end), pruner)
    except _TrialPrunedError:
        return trial._replace(state="pruned", value=pruner.curve[-1], curve=pruner.curve)
    except FloatingPointError, InputError:
        if trial.number == 0:
            raise
        return trial._replace(state="failed")
    return trial._replace(state="complete", value=best.value or 0.0, curve=pruner.curve)


class _TrialPrunedError(Exception):
    """Ends the epoch loop, which is in hw3.py."""


@dataclass(frozen=True, eq=False, repr=False)
class _PruningPart(Part):
    """Validation queries whose `measure` raises if the best value so far is below the threshold."""

    thresholds: Sequence[float] = ()
    curve: list[float] = field(default_factory=list)

    def measure(self, model: SupportsScore) -> float | None:
        value = super().measure(model)
        self.curve.append(max([value or 0.0, *self.curve[-1:]]))
        index = min(len(self.curve), len(self.thresholds)) - 1
        if self.thresholds and self.curve[-1] < self.thresholds[index]:
            raise _TrialPrunedError
        return value


def compute_pruning_thresholds(trials: Sequence[Trial], epochs: int) -> list[float]:
    """Apply the median stopping rule (Golovin et al., 2017).

    Unlike in Optuna's `MedianPruner`, a trial that stopped early still counts in later epochs.

    Args:
        trials: The fold's finished trials.
        epochs: The maximum number of epochs.

    Returns:
        The median of the complete trials' curves at each epoch; empty with fewer than two.
    """
    curves = [trial.curve for trial in trials if trial.state == "complete" and trial.curve]
    if len(curves) < 2:
        return []
    length = max(WARMUP_EPOCHS + 1, *map(len, curves))
    padded = [np.pad(curve, (0, length - len(curve)), "edge") for curve in curves]
    thresholds = np.median(padded, axis=0)
    thresholds[: min(WARMUP_EPOCHS, epochs // 3)] = 0
    return thresholds.tolist()


def propose_settings(
    space: SearchSpace, trials: Sequence[Trial], seeds: Iterable[int]
) -> list[OptionValues]:
    """Propose settings with TPE (Bergstra et al., 2011).

    Args:
        space: The ranges to search.
        trials: The fold's finished trials.
        seeds: One seed for each proposal.

    Returns:
        The proposals, with JSON's types, and with numbers rounded to three significant digits.
    """
    optuna = import_extra("optuna", "tune")
    # Optuna receives a choice as its index, since a choice can be a list.
    distributions = {
        name: optuna.distributions.FloatDistribution(domain.low, domain.high, log=domain.log)
        if isinstance(domain, SearchRange)
        else optuna.distributions.CategoricalDistribution(range(len(domain)))
        for name, domain in space.items()
    }

    def encode_setting(name: str, value: object) -> object:
        domain = space[name]
        return value if isinstance(domain, SearchRange) else _to_json(list(domain)).index(value)

    def decode_setting(name: str, sample: float) -> object:
        domain = space[name]
        if isinstance(domain, SearchRange):
            return min(max(float(f"{sample:.3g}"), domain.low), domain.high)
        return _to_json(domain[int(sample)])

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        study = optuna.create_study(direction="maximize")
    finally:
        optuna.logging.set_verbosity(verbosity)
    for trial in trials:
        if trial.number:  # The defaults of trial 0 may be outside the ranges.
            params = {name: encode_setting(name, value) for name, value in trial.settings.items()}
            study.add_trial(
                optuna.create_trial(params=params, distributions=distributions, value=trial.value)
            )
    proposals = []
    for seed in seeds:
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIAL_COUNT, seed=seed)
        samples = study.ask(distributions).params
        proposals.append({name: decode_setting(name, sample) for name, sample in samples.items()})
    return proposals


def _to_json(value: object) -> Any:
    """Return `value` as it would be read from trials.json, with lists instead of tuples."""
    return json.loads(json.dumps(value))
