"""`ResultDirectory`: the `--out` directory of an experiment, from which it can be resumed."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from experiments.console.log import log_warning
from experiments.console.options import OptionValues, get_option_values
from experiments.console.parser import format_config, read_config
from experiments.errors import InputError
from experiments.harness import result_files
from experiments.harness.experiment import Experiment, Job
from experiments.harness.fingerprint import Fingerprints
from experiments.harness.result_files import (
    CONFIG_FILE,
    HELD_OUT_FILE,
    HISTORY_FILE,
    IDENTITY_FILE,
    MODEL_FILE,
    RESULTS_FILE,
    SCORES_FILE,
)
from experiments.harness.results import FORMAT, ExperimentResult
from experiments.harness.runs import AlgorithmResult, Run
from experiments.io.trec import format_dataset_run, format_scores
from experiments.storage.atomic import FilePath, is_path
from experiments.storage.model_file import Json, write_model
from experiments.storage.outputs import FileContents, OutputDirectory
from experiments.training import Model
from experiments.training.model import KIND as MODEL_KIND

OUTPUT_KIND = "experiment output"


class ResultDirectory:
    """Saves one experiment. The caller holds `outputs.lock()`, and calls `prepare` first.

    Args:
        outputs: The directory, of kind `OUTPUT_KIND`.
        experiment: The experiment to save.
        inputs: The command's input files, which are never replaced. Non-paths are ignored.
        force: Whether to replace an earlier experiment, and files that hw3 did not write.
    """

    def __init__(
        self,
        outputs: OutputDirectory,
        experiment: Experiment,
        inputs: Sequence[object],
        force: bool,
    ) -> None:
        self.outputs, self.experiment, self.force = outputs, experiment, force
        self.inputs: list[FilePath] = [path for path in inputs if is_path(path)]
        self.config: OptionValues = {}

    def prepare(
        self,
        fingerprints: Fingerprints,
        config: OptionValues,
        baseline_runs: Sequence[Run],
        report_names: Iterable[str],
    ) -> None:
        """Validate the directory. Resume the experiment that it contains, or start a new one.

        Args:
            fingerprints: They identify the program and the data.
            config: The options that repeat this experiment.
            baseline_runs: The runs that need no training.
            report_names: The files that the report may write.

        Raises:
            InputError: It contains another experiment, or a file that must not be replaced.
        """
        self.config = config
        identity = _create_identity(self.experiment, fingerprints)
        existing = self._list_existing_files()
        resumes = not self.force and self._validate_identity(identity, existing)
        keeps_config = self._has_file(CONFIG_FILE) and (resumes or self._is_config_input_complete())
        run_names = [
            name for job in self.experiment.list_jobs() for name in self._get_run_files(job)
        ]
        baseline_jobs = [Job(run.algo, run.fold, run.seed) for run in baseline_runs]
        run_names += [self._get_run_files(job)[-1] for job in baseline_jobs]
        run_names += map(self._get_trec_run_name, self.experiment.list_jobs() + baseline_jobs)
        planned = [CONFIG_FILE, RESULTS_FILE, HELD_OUT_FILE, *run_names, *report_names]
        # run.json is removed last and written first, so it describes the other files at all times.
        names = sorted({IDENTITY_FILE, *planned, *existing}, key=lambda name: name == IDENTITY_FILE)
        if keeps_config:
            names.remove(CONFIG_FILE)
        if resumes:
            self._validate_intact([name for name in existing if name != CONFIG_FILE])
        self.validate(names)
        if not resumes:
            self.outputs.remove(filter(self._has_file, names))
            self.outputs.write(IDENTITY_FILE, json.dumps(identity, indent=1) + "\n")
        if not keeps_config:
            self.outputs.write(CONFIG_FILE, format_config(config))

    def validate(self, names: Iterable[str]) -> None:
        """Raise unless the files `names` may be written."""
        self.outputs.validate(names, inputs=self.inputs, force=self.force)

    def extend_config(self, values: OptionValues) -> None:
        """Add options to config.toml, unless it is an input or the user has edited it."""
        if self.outputs.is_intact(CONFIG_FILE) and not self._is_input(CONFIG_FILE):
            self.outputs.write(CONFIG_FILE, format_config(self.config | values))

    def load_finished_runs(self) -> dict[Job, Run]:
        """Return the runs whose files all exist. `prepare` has verified their digests."""
        existing, runs = set(self._list_existing_files()), {}
        for job in self.experiment.list_jobs():
            if existing.issuperset(self._get_run_files(job)):
                path = self.outputs.path / self._get_run_directory(job)
                scorer = self.experiment.learners[job.algo].scorer
                with suppress(InputError):  # A model that this scorer cannot load is trained again.
                    model = Model.load(path / MODEL_FILE, {scorer.name: scorer})
                    scores = self._read_scores(path / SCORES_FILE, job.fold)
                    runs[job] = replace(result_files.read_run(path)[0], model=model, scores=scores)
        return runs

    def save_run(self, run: Run) -> None:
        """Write the model, test scores and history of a run that was just trained."""
        assert run.model is not None and run.scores is not None
        if self._has_file(RESULTS_FILE):  # It describes the runs that are being replaced.
            self.outputs.remove([RESULTS_FILE])
        model_name, scores_name, history_name = self._get_run_files(
            Job(run.algo, run.fold, run.seed)
        )
        with self.outputs.open(model_name) as file:
            write_model(file, MODEL_KIND, *run.model.serialize())
        scores = self.experiment.splits[run.fold]["test"].to_source_order(run.scores)
        self.outputs.write(scores_name, format_scores(scores))
        qids = self.experiment.data.get_qids(run.fold, "test")
        self.outputs.write(history_name, result_files.format_history(run, qids))

    def save_result(self, result: ExperimentResult) -> None:
        """Write the files that complete the experiment. `compare` can then read it."""
        for algorithm in result.results:
            for run in algorithm.folds if algorithm.is_baseline else ():
                name = self._get_run_files(Job(run.algo, run.fold, run.seed))[-1]
                qids = self.experiment.data.get_qids(run.fold, "test")
                self.write_files({name: result_files.format_history(run, qids)})
        self._save_trec_runs(result)
        held_out, results = (
            result_files.format_held_out(result),
            result_files.format_results(result.to_dict()),
        )
        self.write_files({HELD_OUT_FILE: held_out, RESULTS_FILE: results})

    def write_files(self, contents: FileContents) -> None:
        """Write files after validating them again, since they may have changed during training."""
        self.validate(contents)
        for name, content in contents.items():
            self.outputs.write(name, content)

    def _save_trec_runs(self, result: ExperimentResult) -> None:
        """Write the test scores of all folds as TREC runs, if the ids identify the rows."""
        qid_counts = Counter(qid for queries in result.held_out for qid in queries.qids)
        [(qid, count)] = qid_counts.most_common(1)
        if count > 1:
            return log_warning(f"test.run is not written: {count} test queries have the qid {qid}")
        tests = [self.experiment.data.select_ids(fold, "test") for fold in self.experiment.splits]
        for runs in (runs for algorithm in result.results for runs in _group_by_seed(algorithm)):
            name = self._get_trec_run_name(Job(runs[0].algo, runs[0].fold, runs[0].seed))
            self.validate([name])
            try:
                with self.outputs.open(name) as file:
                    for run, test in zip(runs, tests, strict=True):
                        assert run.scores is not None
                        file.writelines(format_dataset_run(test, run.scores, run.algo))
            except InputError as error:  # A document id occurs twice in a query.
                return log_warning(f"test.run is not written: {error}")

    def _read_scores(self, path: Path, fold: int) -> np.ndarray:
        """Return the float32 scores that `save_run` wrote, query after query."""
        saved = np.loadtxt(path, np.float32, ndmin=1)
        positions = self.experiment.splits[fold]["test"].to_source_order(np.arange(len(saved)))
        return saved[np.argsort(positions)]

    def _get_trec_run_name(self, job: Job) -> str:
        learners = self.experiment.learners
        learner = learners.get(job.algo) or next(iter(learners.values()))
        return result_files.get_trec_run_name(job.algo, job.seed, learner.seed)

    def _validate_identity(self, identity: Json, existing: list[str]) -> bool:
        """Raise if the directory contains another experiment. Return whether it has this one."""
        path, advice = self.outputs.path, "name another directory, or pass --force to replace it"
        if not self._has_file(IDENTITY_FILE):
            if set(existing) - {CONFIG_FILE}:
                raise InputError(f"{path}: contains an experiment without its run.json; {advice}")
            return False
        try:
            saved = result_files.read_identity(path)
        except InputError as error:
            raise InputError(f"{error}; {advice}") from None
        differences = [key for key in identity | saved if saved.get(key) != identity.get(key)]
        if "format" in differences:
            differences = ["its version of hw3 (`compare` can read it)"]
        if differences:
            raise InputError(
                f"{path}: contains an experiment that differs in {', '.join(differences)}; {advice}"
            )
        return True

    def _validate_intact(self, names: list[str]) -> None:
        if not self.outputs.is_intact(*names):
            name = next(name for name in names if not self.outputs.is_intact(name))
            raise InputError(
                f"{self.outputs.path / name}: was modified after hw3 wrote it, so it is not "
                "overwritten; move or delete it to resume, or pass --force to start again"
            )

    def _is_config_input_complete(self) -> bool:
        """Return whether this directory's config.toml is the input, and has all the options."""
        expected = json.loads(json.dumps(self.config, default=str))  # Tuples become lists.
        return self._is_input(CONFIG_FILE) and (
            expected.items() <= read_config(self.outputs.path / CONFIG_FILE).items()
        )

    def _is_input(self, name: str) -> bool:
        path = self.outputs.path / name
        return any(Path(other).exists() and path.samefile(other) for other in self.inputs)

    def _has_file(self, name: str) -> bool:
        return (self.outputs.path / name).is_file()

    def _list_existing_files(self) -> list[str]:
        """Return the recorded outputs that exist."""
        return list(filter(self._has_file, self.outputs.list_files()))

    def _get_run_directory(self, job: Job) -> str:
        if Path(job.algo).anchor or ".." in Path(job.algo).parts:
            raise InputError(f"the algorithm name {job.algo!r} cannot name a subdirectory")
        return result_files.get_run_directory(*job, self.experiment.settings.seeds)

    def _get_run_files(self, job: Job) -> list[str]:
        directory = self._get_run_directory(job)
        return [f"{directory}/{name}" for name in (MODEL_FILE, SCORES_FILE, HISTORY_FILE)]


def _group_by_seed(algorithm: AlgorithmResult) -> Iterator[list[Run]]:
    """Yield each seed's runs, in the order of the folds. A baseline is the same for all seeds."""
    for offset in range(1 if algorithm.is_baseline else algorithm.seed_count):
        yield algorithm.folds[offset :: algorithm.seed_count]


def _create_identity(experiment: Experiment, fingerprints: Fingerprints) -> Json:
    """Return everything that the results depend on, with JSON's types."""
    learners = experiment.learners.values()
    options = [get_option_values(learner) for learner in learners]
    option_names = sorted(set().union(*options))
    identity = {
        "format": FORMAT,
        "data": fingerprints.data,
        **fingerprints.optional_inputs,
        "folds": experiment.fold_numbers,
        "algorithms": list(experiment.learners),
        "metric": experiment.evaluator.metric.name,
        **get_option_values(experiment.settings),
        **{name: [values.get(name) for values in options] for name in option_names},
        "code": fingerprints.code,
    }
    if all("vali" in splits for splits in experiment.splits.values()):
        del identity["holdout"]  # It has no effect.
    return json.loads(json.dumps(identity))
