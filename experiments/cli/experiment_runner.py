"""`ExperimentRunner`: loads the data of a cross-validation, runs its jobs and saves its result."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from experiments.analysis.significance import add_comparison
from experiments.console.log import log_info
from experiments.console.options import OptionValues, get_option_values
from experiments.data.folds import FoldedDataset
from experiments.harness import baselines, synthetic
from experiments.harness.continuation import align_folds, get_initial_model
from experiments.harness.cross_validation import create_result
from experiments.harness.experiment import Experiment, RunFold
from experiments.harness.fingerprint import Fingerprints
from experiments.harness.result_directory import OUTPUT_KIND, ResultDirectory
from experiments.harness.results import ExperimentResult
from experiments.harness.runs import MeanOverFolds, Run
from experiments.io.converted import get_conversion_options
from experiments.io.judgments import read_judgments
from experiments.io.settings import TrainingReadSettings
from experiments.io.sources import DataSource
from experiments.metrics.qrels import Qrels
from experiments.settings.training import (
    BaselineSettings,
    ExperimentSettings,
    MeasureSettings,
    NetworkSettings,
)
from experiments.storage import cache
from experiments.storage.atomic import FilePath, is_path
from experiments.storage.outputs import OutputDirectory
from experiments.training import Learner, Model
from experiments.training.checkpoint import CheckpointStore, delete_on_success
from experiments.training.compiling import describe_device
from experiments.version import get_versions

type RunJobs = Callable[[Experiment, ResultDirectory | None, str | None], list[Run]]


@dataclass(frozen=True, kw_only=True)
class ExperimentRunner:
    """One call of `Workbench.cross_validate`, which documents the attributes that it shares.

    Attributes:
        definitions: The functions and classes whose modules identify the program.
        given_names: The options that the user set, which config.toml repeats.
    """

    learners: Sequence[Learner]
    settings: ExperimentSettings
    measure_settings: MeasureSettings
    baseline_settings: BaselineSettings
    read_settings: TrainingReadSettings
    given_names: Sequence[str]
    definitions: Sequence[Callable]
    run_fold: RunFold
    mean_over_folds: MeanOverFolds
    run_jobs: RunJobs
    scheduler: str | None
    command_line: str | None
    config_path: str | None

    def run(
        self,
        data: DataSource,
        qrels: DataSource,
        init_model: Model | FilePath | None,
        fold: int | str,
        out: FilePath | None,
        force: bool,
    ) -> ExperimentResult:
        """Run the experiment, and save it if `out` is given."""
        outputs = None if out is None else OutputDirectory(Path(out), OUTPUT_KIND)
        checkpoint_directory = None if self.scheduler else self._get_checkpoint_directory(out)
        with outputs.lock() if outputs else nullcontext(), delete_on_success(checkpoint_directory):
            judgments = read_qrels(qrels)
            folds, scores = self._load_data(data, fold, bool(outputs), bool(judgments))
            zero_based = self.read_settings.zero_based or get_conversion_options(data).get(
                "zero_based"
            )
            learners = [item.with_feature_numbering(bool(zero_based)) for item in self.learners]
            fingerprints = Fingerprints(self.definitions, learners, folds, judgments, scores)
            checkpoints = None
            if checkpoint_directory:
                checkpoints = CheckpointStore(checkpoint_directory, fingerprints.combine)
            experiment = Experiment(
                folds,
                learners,
                self.settings,
                self.run_fold,
                measure=self.measure_settings.measure,
                qrels=judgments,
                for_report=outputs is not None,
                checkpoints=checkpoints,
            )
            experiment.log_warnings()
            baseline_runs = baselines.create_baseline_runs(experiment, scores)
            values = self._get_option_values() | {"fold": fold}
            values["qrels"] = judgments.entries.name if judgments else None
            if init_model is not None:  # A model in memory makes config.toml fail, as it should.
                values["init_model"] = (
                    _get_absolute_path(init_model) if is_path(init_model) else repr(init_model)
                )
            if not outputs:
                return self._run_jobs(experiment, baseline_runs, None, values)
            config: OptionValues = {
                "data": _get_data_option(data, folds),
                "algo": ",".join(experiment.learners),
            }
            config["qrels"] = _get_absolute_path(qrels) if is_path(qrels) else values["qrels"]
            config["init_model"] = values.get("init_model")
            config |= {name: values[name] for name in ("fold", *self.given_names)}
            config = {name: value for name, value in config.items() if value is not None}
            inputs = [config["data"], qrels, init_model, self.config_path]
            directory = ResultDirectory(outputs, experiment, inputs, force)
            return self._run_and_save(directory, fingerprints, baseline_runs, config, values)

    def _load_data(
        self, data: DataSource, fold: int | str, writes_run: bool, has_qrels: bool
    ) -> tuple[FoldedDataset, baselines.BaselineScores]:
        names, initial_model = self.baseline_settings.baseline, get_initial_model(self.learners)
        folds = synthetic.load_or_generate(
            data,
            fold,
            self.read_settings,
            keep_comments=writes_run or has_qrels,
            requires_ids=has_qrels,
            schema=initial_model and initial_model.scaling.schema,
            extra_columns=baselines.get_column_names(names),
        )
        folds, scores = baselines.extract_baseline_scores(
            folds, names, self.read_settings.zero_based
        )
        return align_folds(folds, initial_model), scores

    def _run_jobs(
        self,
        experiment: Experiment,
        baseline_runs: list[Run],
        directory: ResultDirectory | None,
        options: OptionValues,
    ) -> ExperimentResult:
        runs = self.run_jobs(experiment, directory, self.scheduler) + baseline_runs
        environment = {"versions": get_versions(), "device": describe_device()}
        settings = options | {"command": self.command_line} | environment
        result = create_result(experiment, runs, self.mean_over_folds, settings)
        return add_comparison(result) if len(result.results) > 1 else result

    def _run_and_save(
        self,
        directory: ResultDirectory,
        fingerprints: Fingerprints,
        baseline_runs: list[Run],
        config: OptionValues,
        options: OptionValues,
    ) -> ExperimentResult:
        from experiments.analysis import report  # Only `out` needs it.

        report_names = report.list_file_names(
            [*directory.experiment.learners, *fingerprints.baselines]
        )
        directory.prepare(fingerprints, config, baseline_runs, report_names)
        result = self._run_jobs(directory.experiment, baseline_runs, directory, options)
        directory.save_result(result)
        directory.write_files(report.render_report(result))
        log_info(f"wrote {directory.outputs.path / report.PAGE_FILE}")
        return result

    def _get_option_values(self) -> OptionValues:
        """Return every option's value. That of the learners is None if they differ in it."""
        shared: dict[str, set[object]] = {
            name: set() for name in get_option_values(NetworkSettings)
        }
        for learner in self.learners:
            for name, value in get_option_values(learner).items():
                shared.setdefault(name, set()).add(value)
        groups = self.settings, self.measure_settings, self.baseline_settings, self.read_settings
        values = {name: value for item in groups for name, value in get_option_values(item).items()}
        return values | {
            name: distinct.pop() if len(distinct) == 1 else None
            for name, distinct in shared.items()
        }

    def _get_checkpoint_directory(self, out: FilePath | None) -> Path | None:
        """Return a directory in `out`; without it, one in the cache, for a command line only."""
        if out is not None:
            return Path(out) / ".checkpoints"
        if self.command_line and (root := cache.get_cache_directory()):
            directory = root / "checkpoints" / cache.make_cache_key(self.command_line, os.getcwd())
            others = (path for path in root.glob("checkpoints/*/*") if path.parent != directory)
            cache.evict_oldest(others, cache.MAX_BYTES, cache.MAX_ENTRIES)
            return directory
        return None


def read_qrels(source: DataSource) -> Qrels | None:
    """Read the value of `qrels=`: any judgments that `evaluate` takes without options, or None."""
    return None if source is None else Qrels(read_judgments(source))


def _get_data_option(data: DataSource, folds: FoldedDataset) -> str:
    """Return the value of `--data` that selects this data from any working directory."""
    if folds.name == synthetic.NAME:
        return "synthetic"
    if data is None or is_path(data):
        return _get_absolute_path(folds.name)
    return folds.name  # It is not a file, so the config fails instead of using the default data.


def _get_absolute_path(path: FilePath) -> str:
    return os.path.abspath(os.path.expanduser(path))
