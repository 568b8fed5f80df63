"""`Experiment`: validated data, learners and metrics, from which independent jobs run."""

import io
import json
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from experiments.console.log import log_warning
from experiments.data.folds import ROLES, FoldedDataset, Split
from experiments.data.scaling import Scaling
from experiments.data.time_splits import compute_time_ranges, validate_time_order
from experiments.errors import InputError
from experiments.harness import holdout
from experiments.harness.continuation import TrainingQueries, get_initial_model
from experiments.harness.evaluators import Evaluator, RankingEvaluator
from experiments.harness.executors import JobFunction, execute_jobs
from experiments.harness.gradient_mass import measure_gradient_mass
from experiments.harness.holdout import TrainAndChoose
from experiments.harness.judged_folds import restrict_to_judged
from experiments.harness.overlaps import OverlapFinder
from experiments.harness.runs import Run
from experiments.metrics.qrels import Qrels
from experiments.settings.training import ExperimentSettings
from experiments.training import BestSoFar, Fold, Learner, Model, Part, Tested
from experiments.training.batch import select_bucket_lengths
from experiments.training.checkpoint import CheckpointStore
from experiments.training.device_rows import compute_has_pairs
from experiments.training.part import contains_pairs, validate_training_data
from experiments.training.processes import ProcessGroup

type RunFold = Callable[[Learner, Fold], Tested]


class Job(NamedTuple):
    """One algorithm on one fold with one seed."""

    algo: str
    fold: int
    seed: int


class Experiment:
    """The state that all jobs share. Construction validates the data, so bad input fails early.

    Args:
        data: The folds.
        learners: The algorithms, with distinct names.
        settings: The number of seeds, the NDCG convention and the holdout fraction.
        run_fold: Trains a learner on a fold and scores its test queries, like `hw3.run_fold`.
        measure: The primary metric, as `--measure` names it.
        qrels: If given, the metrics use these judgments instead of the data's labels.
        evaluator: Defines other metrics than `measure` under `settings.convention`.
        for_report: Whether to also measure what only the report shows.
        checkpoints: Where training saves its progress, if anywhere.
        processes: The processes of a data-parallel `train`. Only the main one reads the features
            here, and it sends its results to the others.

    Attributes:
        splits: By fold number and role, without the queries that `OverlapFinder` drops, and
            without validation sets that cannot select an epoch.
        scalings: By algorithm and fold number.
        warnings: Messages about the data, for `log_warnings`.
    """

    def __init__(
        self,
        data: FoldedDataset,
        learners: Sequence[Learner],
        settings: ExperimentSettings,
        run_fold: RunFold,
        *,
        measure: str = "ndcg",
        qrels: Qrels | None = None,
        evaluator: Evaluator | None = None,
        for_report: bool = False,
        checkpoints: CheckpointStore | None = None,
        processes: ProcessGroup | None = None,
    ) -> None:
        data, warnings = restrict_to_judged(data, qrels) if qrels else (data, [])
        self.data, self.settings, self.run_fold = data, settings.resolve_holdout({}), run_fold
        max_label = float((qrels.entries.values if qrels else data.dataset.labels).max())
        self.qrels, self._time_ranges = qrels, compute_time_ranges(data.dataset)
        self.evaluator = evaluator or RankingEvaluator.create(
            measure, settings.convention, max_label
        )
        self.for_report, self.checkpoints, self.processes = for_report, checkpoints, processes
        self.learners = {learner.name: learner for learner in learners}
        self.splits: dict[int, Mapping[str, Split]] = {}
        self.scalings: dict[tuple[str, int], Scaling] = {}
        self._training_queries: dict[tuple[int, bool], np.ndarray] = {}  # By fold and refit.
        self._query_groups: dict[int, np.ndarray] = {}  # For the folds that hold out queries.
        if not processes or processes.is_main:
            warnings += data.dataset.describe_irregular_values()
            finder = OverlapFinder(data.dataset)
            queries = TrainingQueries(finder, get_initial_model(learners))
            for number in sorted(data.splits):
                warnings += self._select_splits(number, finder)
                splits = self.splits[number]
                warnings += queries.validate_splits(splits, number in self._query_groups)
                warnings += self._fit_scalings(number)
                seen = [split for role, split in splits.items() if role != "test"]
                self._training_queries[number, False] = queries.record_queries(splits["train"])
                self._training_queries[number, True] = queries.record_queries(*seen)
        self.warnings = list(dict.fromkeys(warnings))
        if processes:
            self._deserialize(processes.broadcast(self._serialize() if processes.is_main else b""))

    @property
    def fold_numbers(self) -> list[int]:
        """The numbers of the folds, in ascending order."""
        return list(self.splits)

    def log_warnings(self) -> None:
        """Log `warnings`."""
        for message in self.warnings:
            log_warning(message)

    def execute_jobs[Item, Result](
        self,
        work: JobFunction[Item, Result],
        jobs: Sequence[Item],
        scheduler: str | None,
        report_epoch: Callable[[Item], None] = lambda job: None,
    ) -> closing[Generator[Result]]:
        """Return a context for `executors.execute_jobs`, in stacks that suit the learners."""
        stack_size = min(
            self.learners[algo].get_max_stack_size(scaling.output_count)
            for (algo, _), scaling in self.scalings.items()
        )
        return closing(execute_jobs(work, jobs, scheduler, report_epoch, stack_size))

    def list_jobs(self) -> list[Job]:
        """Return one job for each fold, algorithm and seed."""
        return [
            Job(name, fold, learner.seed + offset)
            for fold in self.fold_numbers
            for name, learner in self.learners.items()
            for offset in range(self.settings.seeds)
        ]

    def create_fold(self, algo: str, number: int) -> Fold:
        """Return fold `number` with the scaling of the learner `algo`. A missing part is empty."""
        dataset, splits = self.data.dataset, self.splits[number]
        indices = [splits[role].indices if role in splits else np.zeros(0, int) for role in ROLES]
        # Buckets selected over the entire fold are the same in every fold, so they compile once.
        buckets = select_bucket_lengths(dataset.lengths[np.concatenate(indices)])
        fields = {"fold": number, "metric": self.evaluator.metric, "shared_bucket_lengths": buckets}
        fields |= {
            "checkpoints": self.checkpoints,
            "processes": self.processes,
            "qrels": self.qrels,
        }
        scaling = self.scalings[algo, number]
        return Fold(*(Part.from_indices(dataset, i, scaling, **fields) for i in indices))

    def plan_holdouts(self, fold_number: int, seed: int) -> list[np.ndarray]:
        """Return masks of the training queries to hold out; none if the fold has validation."""
        if (groups := self._query_groups.get(fold_number)) is None:
            return []
        dataset, indices = self.data.dataset, self.splits[fold_number]["train"].indices
        has_pairs = compute_has_pairs(dataset.labels, dataset.offsets[:-1])[indices]
        times = None if self._time_ranges is None else self._time_ranges[indices, 1]
        return holdout.plan_holdouts(groups, has_pairs, self.settings.holdout or 0, seed, times)

    def select_training_length(
        self, train_and_choose: TrainAndChoose, learner: Learner, train: Part
    ) -> Learner:
        """Return the learner to train on `train`, a fold's training part; see `holdout`."""
        holdouts = self.plan_holdouts(train.fold, learner.seed) if learner.uses_validation else []
        return holdout.select_training_length(train_and_choose, learner, train, holdouts)

    def run_job(
        self, job: Job, on_epoch_end: Callable[[], None], learner: Learner | None = None
    ) -> Run:
        """Train and test one job.

        Args:
            job: An entry of `list_jobs`.
            on_epoch_end: Called after each epoch.
            learner: Replaces the job's learner, such as a copy with tuned settings.

        Returns:
            The run, with its model and test scores.
        """
        learner = learner or self.learners[job.algo]
        train, vali, test = self.create_fold(job.algo, job.fold)
        fold = Fold(replace(train, on_epoch_end=on_epoch_end), vali, test)
        seeded = replace(learner, seed=job.seed)
        final_learner = self.select_training_length(self._train_and_choose, seeded, fold.train)
        tested = self._call_run_fold(final_learner, fold)
        model, gradient_mass = tested.model, None
        if self.for_report and job.seed == learner.seed:
            gradient_mass = measure_gradient_mass(learner, model, train, self.run_fold.__module__)
        curve_names = model.history[0] if model.history else ()
        curves = {name: [metrics[name] for metrics in model.history] for name in curve_names}
        return Run(
            *job,
            metric=self.evaluator.metric.name,
            metrics=self.evaluator.compute_metrics(tested.test, tested.scores),
            best_epoch=tested.best.epoch,
            epochs=tested.best.epochs,
            train_loss=curves.pop("loss", []),
            vali_curve=tested.best.curve,
            curves=curves,
            scaling=model.scaling.method,
            gradient_mass=gradient_mass,
            model=self.attach_training_queries(model, job.fold),
            scores=tested.scores,
        )

    def attach_training_queries(self, model: Model, fold_number: int) -> Model:
        """Return `model` with the hashes of the queries of that fold that it was trained on."""
        key = fold_number, bool(model.settings.get("refitted"))
        return replace(model, training_queries=self._training_queries.get(key))

    def _train_and_choose(self, learner: Learner, train: Part, vali: Part) -> BestSoFar[Model]:
        """Train through `run_fold`, without giving it the test queries."""
        return self._call_run_fold(learner, Fold(train, vali, vali)).best

    def _call_run_fold(self, learner: Learner, fold: Fold) -> Tested:
        if not isinstance(tested := self.run_fold(learner, fold), Tested):
            raise TypeError(f"run_fold must return a Tested, got {tested!r:.80}")
        return tested

    def _serialize(self) -> bytes:
        """Return what was computed for the one learner on fold 0. It is data, never a pickle."""
        [scaling] = self.scalings.values()
        metadata, arrays = scaling.serialize()
        entries: dict[str, Any] = {f"scaling/{name}": array for name, array in arrays.items()}
        entries |= {role: split.indices for role, split in self.splits[0].items()}
        if self._query_groups:
            entries["groups"] = self._query_groups[0]
        np.savez(buffer := io.BytesIO(), metadata=json.dumps(metadata), **entries)
        return buffer.getvalue()

    def _deserialize(self, content: bytes) -> None:
        with np.load(io.BytesIO(content)) as archive:
            entries = dict(archive)
        splits = self.splits[0] = {
            role: split._replace(indices=entries.pop(role))
            for role, split in self.data.splits[0].items()
            if role in entries
        }
        if "groups" in entries:
            self._query_groups[0] = entries.pop("groups")
        metadata = json.loads(entries.pop("metadata").item())
        arrays = {name.removeprefix("scaling/"): array for name, array in entries.items()}
        scaling = Scaling.deserialize(splits["train"].feature_count, metadata, arrays)
        self.scalings = {(name, 0): scaling for name in self.learners}

    def _select_splits(self, fold_number: int, finder: OverlapFinder) -> list[str]:
        """Validate one fold, and store its usable splits. Return the warnings."""
        dataset, splits = self.data.dataset, self.data.splits[fold_number]
        validate_training_data(dataset, splits["train"].indices, splits["train"].name)
        if self._time_ranges is not None:
            ordered = [
                (splits[role].name, splits[role].indices) for role in ROLES if role in splits
            ]
            validate_time_order(self._time_ranges, ordered)
        splits, warnings = finder.drop_overlaps(splits, keeps_validation=not self.settings.holdout)
        self.splits[fold_number] = splits
        if "vali" in splits and contains_pairs(dataset, splits["vali"].indices):
            return warnings
        missing = "query with two different labels" if splits.pop("vali", None) else "file"
        if self.settings.holdout:
            self._query_groups[fold_number] = finder.query_hashes[splits["train"].indices]
        if not (learners := [item for item in self.learners.values() if item.uses_validation]):
            return warnings
        if self.plan_holdouts(fold_number, seed=0):
            plan = "held-out training queries select the number of epochs to train on all queries"
        else:
            epochs = " or ".join(map(str, sorted({learner.epochs for learner in learners})))
            reason = ", and too few queries to hold any out" if self.settings.holdout else ""
            missing, plan = missing + reason, f"training runs {epochs} epochs and keeps the last"
        return [*warnings, f"no validation {missing}: {plan}"]

    def _fit_scalings(self, fold_number: int) -> list[str]:
        """Fit and validate each learner's scaling for one fold. Return the warnings."""
        dataset, splits = self.data.dataset, self.splits[fold_number]
        max_length = max(dataset.lengths[split.indices].max() for split in splits.values())
        scalings: dict[tuple[object, str], Scaling] = {}  # Learners share equal scalings.
        for learner in self.learners.values():
            initial_model, train = learner.initial_model, splits["train"]
            if (key := (initial_model or type(learner).fit_scaling, learner.scale)) not in scalings:
                if initial_model:
                    scalings[key], roles = initial_model.scaling, set(splits)
                else:
                    scalings[key] = learner.fit_scaling(dataset, train.indices, train.feature_count)
                    roles = splits.keys() - {"train"}
                for split in (splits[role] for role in sorted(roles)):
                    try:
                        scalings[key].validate(dataset, split.indices)
                    except InputError as error:
                        raise InputError(f"{split.name}, {error}") from None
            self.scalings[learner.name, fold_number] = scalings[key]
            learner.validate_data_shape(scalings[key].output_count, max_length)
        return [note for scaling in scalings.values() for note in scaling.describe()]
