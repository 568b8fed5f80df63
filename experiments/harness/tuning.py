"""Hyperparameter search within each fold, on that fold's validation queries alone.

One fold's validation queries are another's test queries, so the folds' searches are independent.
A trial depends only on the seed, its number and the earlier rounds of its fold. A search that is
resumed, or that runs on a cluster, therefore tries the same settings.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

import numpy as np

from experiments.console.log import log_info, log_warning
from experiments.console.options import OptionValues, configured, get_option_values
from experiments.console.parser import format_config
from experiments.console.progress import show_progress
from experiments.errors import InputError
from experiments.harness.experiment import Experiment, Job
from experiments.harness.holdout import TrainAndChoose
from experiments.harness.result_directory import ResultDirectory
from experiments.harness.runs import Run
from experiments.harness.trials import (
    SearchSpace,
    Trial,
    TrialJob,
    compute_pruning_thresholds,
    propose_settings,
    run_trial,
)
from experiments.training import Learner

ROUND_SIZE = 4  # A round's trials run in parallel, so they are proposed from earlier rounds only.
TRIALS_FILE, BEST_CONFIG_FILE = "trials.json", "best.toml"
COPIED_OPTIONS = ("holdout", "measure", "weight", "split_by")  # best.toml repeats these.


@dataclass
class Search:
    """Replaces `run_jobs`: it searches in each fold, and then tests each fold's best settings.

    Attributes:
        train_and_choose: The training loop of hw3.py.
        space: The ranges to search.
        trial_count: The number of trials in each fold.
        trials: The finished trials.
        best_settings: After the search, the settings with the best validation mean over all folds.
        best_value: That mean.
    """

    train_and_choose: TrainAndChoose
    space: SearchSpace
    trial_count: int
    trials: list[Trial] = field(default_factory=list)
    best_settings: OptionValues = field(default_factory=dict)
    best_value: float = 0.0

    def __call__(
        self, experiment: Experiment, directory: ResultDirectory | None, scheduler: str | None
    ) -> list[Run]:
        for number, splits in experiment.splits.items():
            if "vali" not in splits and not experiment.plan_holdouts(number, seed=0):
                raise InputError(f"fold {number} has no validation queries to select settings on")
        if directory:
            directory.validate([TRIALS_FILE, BEST_CONFIG_FILE])
            self._load_trials(directory)
            directory.extend_config({"trials": self.trial_count})
        execute = partial(self._execute_trials, experiment, directory, scheduler)
        self._search_folds(experiment, execute)
        self._select_shared_settings(experiment.fold_numbers, execute)
        if directory:
            self._save_best_config(experiment, directory)
        return self._test_best_trials(experiment, directory, scheduler)

    def get_trials(self, fold: int, stop: int | None = None) -> list[Trial]:
        """Return the finished trials of one fold's search, in order, with numbers below `stop`."""
        stop = self.trial_count if stop is None else min(stop, self.trial_count)
        by_number = {trial.number: trial for trial in self.trials if trial.fold == fold}
        return [by_number[number] for number in range(stop) if number in by_number]

    def get_best_trial(self, fold: int, stop: int | None = None) -> Trial:
        """Return the earliest of the best complete trials in `get_trials(fold, stop)`."""
        complete = [trial for trial in self.get_trials(fold, stop) if trial.state == "complete"]
        return max(complete, key=lambda trial: trial.value)

    def _search_folds(self, experiment: Experiment, execute: Callable[..., None]) -> None:
        [learner], folds = experiment.learners.values(), experiment.fold_numbers
        with show_progress(self.trial_count * len(folds), "trial") as advance:
            advance(sum(len(self.get_trials(fold)) for fold in folds), "")
            for start in range(0, self.trial_count, ROUND_SIZE):
                stop = min(start + ROUND_SIZE, self.trial_count)
                jobs = [job for k in folds for job in self._plan_round(learner, k, start, stop)]
                if jobs:
                    execute(jobs, partial(advance, 1, ""))
                    mean = fmean(self.get_best_trial(fold, stop).value for fold in folds)
                    log_info(
                        f"{stop} of {self.trial_count} trials in each fold: validation "
                        f"{experiment.evaluator.metric.name} {mean:.4f}"
                    )

    def _plan_round(self, learner: Learner, fold: int, start: int, stop: int) -> list[TrialJob]:
        """Return the jobs for one fold's unfinished trials with numbers from `start` to `stop`."""
        finished = {trial.number for trial in self.get_trials(fold)}
        numbers = range(start, stop)
        if finished.issuperset(numbers):
            return []
        earlier = self.get_trials(fold, start)
        # All folds use the same seeds, so their random trials can be averaged for best.toml.
        seeds = [
            np.random.SeedSequence([learner.seed, n]).generate_state(1).item() for n in numbers
        ]
        proposals = propose_settings(self.space, earlier, seeds)
        thresholds = compute_pruning_thresholds(earlier, learner.epochs)
        return [
            TrialJob(Trial(fold, number, settings if number else {}), thresholds)
            for number, settings in zip(numbers, proposals, strict=True)
            if number not in finished
        ]

    def _execute_trials(
        self,
        experiment: Experiment,
        directory: ResultDirectory | None,
        scheduler: str | None,
        jobs: Sequence[TrialJob],
        on_trial_end: Callable[[], None] = lambda: None,
    ) -> None:
        work = partial(run_trial, experiment, self.train_and_choose)
        with experiment.execute_jobs(work, jobs, scheduler) as finished:
            for trial in finished:
                self.trials.append(trial)
                on_trial_end()
                if directory:
                    self._save_trials(directory)

    def _get_fold_values(self, settings: OptionValues) -> dict[int, float]:
        """Return the validation value of `settings` in each fold where they were not pruned."""
        return {
            trial.fold: trial.value
            for trial in self.trials
            if trial.settings == settings and trial.state != "pruned"
        }

    def _select_shared_settings(self, folds: Sequence[int], execute: Callable[..., None]) -> None:
        """Train each fold's best settings on all folds, and set `best_settings`.

        No test value depends on this selection.
        """
        jobs = [
            TrialJob(Trial(fold, None, settings))
            for settings in _deduplicate(self.get_best_trial(fold).settings for fold in folds)
            for fold in folds
            if fold not in self._get_fold_values(settings)
        ]
        if jobs:
            log_info(f"training each fold's best settings on the other folds: {len(jobs)} trials")
            execute(jobs)
        tried = _deduplicate(trial.settings for fold in folds for trial in self.get_trials(fold))
        candidates = [
            (fmean(values.values()), settings)
            for settings in tried
            if len(values := self._get_fold_values(settings)) == len(folds)
        ]
        self.best_value, self.best_settings = max(candidates, key=lambda candidate: candidate[0])

    def _test_best_trials(
        self, experiment: Experiment, directory: ResultDirectory | None, scheduler: str | None
    ) -> list[Run]:
        """Saved runs are never reused, since additional trials can change the best settings."""
        [learner] = experiment.learners.values()
        learners = {
            fold: configured(learner, self.get_best_trial(fold).settings)
            for fold in experiment.fold_numbers
        }
        work, jobs, runs = partial(_run_tuned_job, experiment, learners), experiment.list_jobs(), {}
        with experiment.execute_jobs(work, jobs, scheduler) as finished:
            for run in finished:
                runs[Job(run.algo, run.fold, run.seed)] = run
                if directory:
                    directory.save_run(run)
        return [runs[job] for job in jobs]

    def _save_best_config(self, experiment: Experiment, directory: ResultDirectory) -> None:
        """Write the searched options, and those of the learner that the user set."""
        [learner] = experiment.learners.values()
        options = get_option_values(configured(learner, self.best_settings))
        names = self.space.keys() | directory.config.keys()
        config = {"algo": learner.name} | {name: options[name] for name in options if name in names}
        config |= {name: directory.config.get(name) for name in COPIED_OPTIONS}
        comment = f"Mean validation {experiment.evaluator.metric.name} {self.best_value:.4f}."
        directory.write_files({BEST_CONFIG_FILE: format_config(config, comment)})

    def _save_trials(self, directory: ResultDirectory) -> None:
        names = json.dumps(list(self.space))
        lines = ",\n".join(json.dumps(trial._asdict()) for trial in self.trials)
        directory.outputs.write(TRIALS_FILE, f'{{"searched": {names}, "trials": [\n{lines}]}}\n')

    def _load_trials(self, directory: ResultDirectory) -> None:
        """An intact file belongs to this experiment, since starting another one removes it."""
        if not directory.outputs.is_intact(TRIALS_FILE):
            return
        path = directory.outputs.path / TRIALS_FILE
        saved = json.loads(path.read_bytes())
        if saved["searched"] != list(self.space):
            raise InputError(
                f"{path}: that search was over {', '.join(saved['searched'])}; name another "
                "directory, or pass --force to replace it"
            )
        self.trials = [Trial(**entry) for entry in saved["trials"]]
        log_warning(f"resumed {len(self.trials)} finished trials")


def _run_tuned_job(
    experiment: Experiment,
    learners_by_fold: Mapping[int, Learner],
    job: Job,
    on_epoch_end: Callable[[], None],
) -> Run:
    return experiment.run_job(job, on_epoch_end, learners_by_fold[job.fold])


def _deduplicate(settings: Iterable[OptionValues]) -> list[OptionValues]:
    return list({json.dumps(values, sort_keys=True): values for values in settings}.values())
