"""`Workbench`: connects the definitions of hw3.py to the harness, for Python and for commands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from experiments import cli, rankers
from experiments.cli import prediction
from experiments.cli.experiment_runner import ExperimentRunner, RunJobs, read_qrels
from experiments.console.options import (
    OptionValues,
    get_option_values,
    pop_settings,
)
from experiments.console.progress import show_progress
from experiments.errors import InputError
from experiments.harness.continuation import align_folds, inherit_read_options
from experiments.harness.cross_validation import run_jobs
from experiments.harness.data_parallel import validate_processes
from experiments.harness.experiment import Experiment, RunFold
from experiments.harness.fingerprint import Fingerprints, compute_code_fingerprint
from experiments.harness.results import ExperimentResult
from experiments.harness.runs import MeanOverFolds
from experiments.io.converted import get_conversion_options
from experiments.io.folds import load_training_data
from experiments.io.settings import TrainingReadSettings
from experiments.io.sources import DataSource
from experiments.metrics import evaluation, ranking
from experiments.settings.training import BaselineSettings, ExperimentSettings, MeasureSettings
from experiments.storage.atomic import FilePath, is_path
from experiments.training import BestSoFar, CourseRanker, Learner, Model, Part, Ranker, custom
from experiments.training.checkpoint import CheckpointStore
from experiments.training.course.adapter import adapt_to_overrides
from experiments.training.learner import finalize_best_model
from experiments.training.processes import ProcessGroup
from experiments.training.registry import (
    Algorithm,
    LearnerRegistry,
    configure_learners,
    select_learner,
    select_learners,
)
from experiments.training.scorer import ScoringFunction


def with_further_rankers(*homework: Ranker) -> dict[str, Learner]:
    """Return the three `homework` rankers and all rankers derived from them, by name."""
    return {ranker.name: ranker for ranker in homework} | rankers.derive_learners(*homework)


@dataclass(frozen=True)
class Workbench:
    """The definitions of hw3.py. Use `dataclasses.replace` to substitute one of them.

    Attributes:
        course: The course's class. Its `rankers` are the algorithms that can be selected by name.
        train_and_choose: Trains a learner on (train, vali), and returns the best epoch's tracker.
        run_fold: Trains and tests a learner on one fold.
        mean_over_folds: Maps each fold's (queries,) test values to their mean.
        run_jobs: Runs an experiment's jobs. `tune` substitutes its search.
        command_line: The command line as it was typed, or None in Python.
        config_path: The path of that command's `--config` file.
        checkpoint_directory: Where `train` keeps its checkpoints, if anywhere.
        processes: The processes that `train` runs in, if there are several.
    """

    course: type[CourseRanker]
    train_and_choose: Callable[[Learner, Part, Part], BestSoFar[Model]]
    run_fold: RunFold
    mean_over_folds: MeanOverFolds
    run_jobs: RunJobs = run_jobs
    command_line: str | None = None
    config_path: str | None = None
    checkpoint_directory: Path | None = None
    processes: ProcessGroup | None = None

    ndcg = staticmethod(ranking.ndcg)
    evaluate = staticmethod(evaluation.evaluate)

    @property
    def registry(self) -> LearnerRegistry:
        """The learners, by name."""
        return self.course.rankers

    @property
    def scorers(self) -> dict[str, ScoringFunction]:
        """The scorers that a model file can refer to, by name."""
        current = {learner.scorer.name: learner.scorer for learner in self.registry.values()}
        return current | rankers.create_legacy_scorers(self._get_base_ranker())

    def main(self, argv: Sequence[object] | None = None) -> None:
        """Run the command line `argv`, by default `sys.argv`. See `python hw3.py --help`."""
        cli.main(argv, self)

    def for_command(self, command_line: str, config_path: str | None) -> Workbench:
        """Return a copy that records `command_line`, and never overwrites `config_path`."""
        return replace(self, command_line=command_line, config_path=config_path)

    def create_learners(
        self, algorithm: Algorithm, options: OptionValues, initial_model: Model | None = None
    ) -> list[Learner]:
        """Return the selected learners with `options` applied. An unused option is an error."""
        # On a command line, subclasses in the user's script count too.
        modules = [self.course.__module__, *(["__main__"] if self.command_line else [])]
        selected = {
            learner.name: adapt_to_overrides(learner, self.course, modules)
            for learner in select_learners(self.registry, algorithm)
        }
        return configure_learners(selected, options, initial_model)

    def cross_validate(
        self,
        data: DataSource = None,
        algorithm: Algorithm = None,
        *,
        fold: int | str = "all",
        qrels: DataSource = None,
        init_model: Model | FilePath | None = None,
        out: FilePath | None = None,
        scheduler: str | None = None,
        force: bool = False,
        **options: Any,
    ) -> ExperimentResult:
        """In each fold: train, keep the epoch that is best on validation, and test it once.

        Args:
            data: A directory of folds, one file, a frame or `Queries`. By default, HP2003 if it is
                present, and otherwise the synthetic set.
            algorithm: A name, several names, or custom rankers. By default, "lambdarank".
            fold: A fold's number, or "all".
            qrels: All judgments of the queries, in any form that `evaluate` takes. The metrics
                and their ideal ranking then use these instead of the data's labels.
            init_model: A model or its file, from which each fold continues; see `train`. It must
                not have been trained on a test query.
            out: The directory for the models, scores and report. Its finished runs are reused.
            scheduler: The address of a Dask scheduler. By default, the jobs run on threads.
            force: Whether to replace the experiment in `out`, and files that hw3 did not write.
            **options: The command line's options, such as `epochs=30`.

        Returns:
            The result. Its `mean_ndcg` is the test value of `measure`, NDCG@10 by default,
            averaged over each fold's queries and then over the folds.
        """
        given_names = [name for name, value in options.items() if value is not None]
        initial_model, algorithm = self._load_initial_model(init_model, algorithm)
        options = inherit_read_options(options, initial_model, data)
        runner = ExperimentRunner(
            settings=pop_settings(ExperimentSettings, options).resolve_holdout(options),
            measure_settings=pop_settings(MeasureSettings, options),
            baseline_settings=pop_settings(BaselineSettings, options),
            read_settings=pop_settings(TrainingReadSettings, options),
            learners=self.create_learners(algorithm, options, initial_model),  # The other options.
            given_names=given_names,
            definitions=self._get_definitions(),
            run_fold=self.run_fold,
            mean_over_folds=self.mean_over_folds,
            run_jobs=self.run_jobs,
            scheduler=scheduler,
            command_line=self.command_line,
            config_path=self.config_path,
        )
        return runner.run(data, qrels, init_model, fold, out, force)

    def train(
        self,
        data: DataSource,
        vali: DataSource = None,
        algorithm: Algorithm = None,
        *,
        init_model: Model | FilePath | None = None,
        **options: Any,
    ) -> Model:
        """Train one model.

        Args:
            data: The training data: a file, a frame or `Queries`.
            vali: The validation data, which selects the best epoch. Without it, held-out
                training queries select the number of epochs, unless `epochs` is given.
            algorithm: One name, or a custom ranker. By default, "lambdarank", or the algorithm of
                `init_model`.
            init_model: A model or its file. Training continues from its parameters, with its
                columns and its scaling.
            **options: The command line's options, such as `epochs=30` or `qrels="qrels.txt"`.

        Returns:
            The model.
        """
        initial_model, algorithm = self._load_initial_model(init_model, algorithm)
        options = inherit_read_options(options, initial_model, data)
        read_options = get_option_values(pop_settings(TrainingReadSettings, options))
        settings = ExperimentSettings(holdout=options.pop("holdout", None)).resolve_holdout(options)
        measure = pop_settings(MeasureSettings, options).measure
        qrels = read_qrels(options.pop("qrels", None))
        learners = self.create_learners(
            select_learner(self.registry, algorithm), options, initial_model
        )
        source_options = read_options | get_conversion_options(data)
        learner = learners[0].with_feature_numbering(source_options["zero_based"])
        schema = initial_model and initial_model.scaling.schema
        folds = load_training_data(
            data, vali, **read_options, keep_comments=bool(qrels), schema=schema
        )
        folds = align_folds(folds, initial_model)
        fingerprints, checkpoints = (
            Fingerprints(self._get_definitions(), [learner], folds, qrels),
            None,
        )
        if self.processes:
            code = compute_code_fingerprint(self._get_definitions())
            shared = [settings, read_options, measure, fingerprints.optional_inputs]
            validate_processes(self.processes, learner, shared, code, folds)
        if self.checkpoint_directory:
            checkpoints = CheckpointStore(self.checkpoint_directory, fingerprints.combine)
        experiment = Experiment(
            folds,
            [learner],
            settings,
            self.run_fold,
            measure=measure,
            qrels=qrels,
            checkpoints=checkpoints,
            processes=self.processes,
        )
        experiment.log_warnings()
        fold = experiment.create_fold(learner.name, 0)
        with show_progress(learner.epochs, "epoch") as advance:
            train = replace(fold.train, on_epoch_end=partial(advance, 1, learner.name))
            learner = experiment.select_training_length(self.train_and_choose, learner, train)
            model = finalize_best_model(self.train_and_choose(learner, train, fold.vali))
        recorded = {"metric": train.metric.name} | source_options
        model = experiment.attach_training_queries(model, 0)
        return replace(model, settings=model.settings | recorded)

    def load_model(self, path: FilePath, scorer: ScoringFunction | None = None) -> Model:
        """Read a model file of the current or an earlier format.

        Args:
            path: The file. It holds only arrays and JSON, and refers to its scorer by name.
            scorer: The code of a custom scorer, if no ranker in `hw3.RANKERS` has it.

        Returns:
            The model.
        """
        return Model.load(path, self.scorers | ({scorer.name: scorer} if scorer else {}))

    def predict(self, model: Model | FilePath, data: DataSource, **options: Any) -> np.ndarray:
        """Score new data.

        Args:
            model: A model, or the path of its file.
            data: A file, a frame, a matrix or `Queries`.
            **options: The options of the `predict` command, such as `out` and `trec`.

        Returns:
            (rows,) float32 scores, in the order of `data`.
        """
        return prediction.predict(self.scorers, model, data, **options)

    def from_loss(self, loss: Callable[..., Any], name: str | None = None) -> Ranker:
        """Create a ranker that minimizes a custom loss.

        Args:
            loss: A JAX function `loss(scores, labels, mask=mask)` from one padded query's (n,)
                arrays to a scalar. It must ignore the rows where `mask` is False.
            name: The algorithm's name. By default, that of the function.

        Returns:
            A ranker with the network and the optimizer of "lambdarank".
        """
        return custom.create_loss_ranker(self._get_base_ranker(), loss, name)

    def from_lambdas(self, lambda_function: Callable[..., Any], name: str | None = None) -> Ranker:
        """Create a ranker that trains with custom lambdas.

        Args:
            lambda_function: A function `lambda_function(labels, scores)` from one unpadded query's
                (n,) NumPy arrays to its (n,) lambdas.
            name: The algorithm's name. By default, that of the function.

        Returns:
            A ranker with the network and the optimizer of "lambdarank".
        """
        return custom.create_lambda_ranker(self._get_base_ranker(), lambda_function, name)

    def _load_initial_model(
        self, source: Model | FilePath | None, algorithm: Algorithm
    ) -> tuple[Model | None, Algorithm]:
        """Return the value of `init_model` as a model, and `algorithm` or else that model's."""
        if is_path(source):
            selected = select_learners(self.registry, algorithm)
            source = Model.load(source, self.scorers | {x.scorer.name: x.scorer for x in selected})
        if not isinstance(source, Model | None):
            raise InputError(f"init_model must be a Model or its file, got {source!r:.80}")
        return source, source.algo if source and algorithm is None else algorithm

    def _get_definitions(self) -> list[Callable]:
        """Return the functions and classes whose modules identify the program."""
        return [self.course, self.train_and_choose, self.run_fold, self.run_jobs]

    def _get_base_ranker(self) -> Ranker:
        ranker = self.registry["lambdarank"]
        if not isinstance(ranker, Ranker):
            raise InputError("lambdarank must be a Ranker, since the others are derived from it")
        return ranker
