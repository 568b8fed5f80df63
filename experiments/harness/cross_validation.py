"""Runs the jobs of an experiment, and combines their runs into an `ExperimentResult`."""

import threading
from collections import Counter
from collections.abc import Sequence

import numpy as np

from experiments.console.log import log_warning
from experiments.console.progress import show_progress
from experiments.data.folds import FoldedDataset
from experiments.data.time_splits import TIME_EXTRA
from experiments.harness.experiment import Experiment, Job
from experiments.harness.result_directory import ResultDirectory
from experiments.harness.results import ExperimentResult, HeldOutQueries
from experiments.harness.runs import AlgorithmResult, FoldValues, MeanOverFolds, Run
from experiments.storage.model_file import Json


def run_jobs(
    experiment: Experiment, directory: ResultDirectory | None = None, scheduler: str | None = None
) -> list[Run]:
    """Run all jobs in parallel, with a progress bar.

    Args:
        experiment: Defines the jobs.
        directory: Its saved runs are reused, and each new run is saved when it finishes.
        scheduler: The address of a Dask scheduler. By default, the jobs run on threads.

    Returns:
        The runs, in the order of `experiment.list_jobs()`.
    """
    jobs = experiment.list_jobs()
    runs = directory.load_finished_runs() if directory else {}
    if runs:
        log_warning(f"resumed {len(runs)} of {len(jobs)} runs from their saved files")
    pending = [job for job in jobs if job not in runs]
    remaining_epochs = Counter({job: experiment.learners[job.algo].epochs for job in pending})
    progress_lock = threading.Lock()
    with show_progress(remaining_epochs.total(), "epoch") as advance:

        def count_epochs(job: Job, epoch_count: int = 1) -> None:
            with progress_lock:
                epoch_count = min(epoch_count, remaining_epochs[job])
                remaining_epochs[job] -= epoch_count
                advance(epoch_count, f"{job.algo}, fold {job.fold}")

        execution = experiment.execute_jobs(experiment.run_job, pending, scheduler, count_epochs)
        with execution as finished:
            for run in finished:
                job = Job(run.algo, run.fold, run.seed)
                runs[job] = run
                count_epochs(job, remaining_epochs[job])  # Those that early stopping skipped.
                if directory:
                    directory.save_run(run)
    return [runs[job] for job in jobs]


def create_result(
    experiment: Experiment,
    runs: Sequence[Run],
    mean_over_folds: MeanOverFolds,
    settings: Json | None = None,
) -> ExperimentResult:
    """Combine runs into a result, without the comparison that `analysis.significance` adds.

    Args:
        experiment: The experiment that produced `runs`.
        runs: Ordered by fold, and then by seed within each algorithm.
        mean_over_folds: Maps each fold's (queries,) values to an algorithm's mean.
        settings: The options to record.

    Returns:
        The result. It has the evaluator's baselines if a comparison or a report will show them.
    """
    results = [
        AlgorithmResult.from_runs([run for run in runs if run.algo == algo], mean_over_folds)
        for algo in dict.fromkeys(run.algo for run in runs)
    ]
    needs_baselines = len(results) > 1 or experiment.for_report
    held_out = [_list_held_out_queries(experiment, fold) for fold in experiment.fold_numbers]
    return ExperimentResult(
        results,
        held_out,
        _describe_data(experiment.data, held_out),
        settings or {},
        experiment.warnings,
        _compute_baselines(experiment) if needs_baselines else {},
    )


def _compute_baselines(experiment: Experiment) -> dict[str, FoldValues]:
    baselines: dict[str, FoldValues] = {}
    for number in experiment.fold_numbers:
        fold = experiment.create_fold(next(iter(experiment.learners)), number)
        for name, values in experiment.evaluator.compute_baselines(fold).items():
            baselines.setdefault(name, []).append(values)
    return baselines


def _list_held_out_queries(experiment: Experiment, fold: int) -> HeldOutQueries:
    test = experiment.data.select_ids(fold, "test")
    counts = np.add.reduceat(test.labels > 0, test.offsets[:-1], dtype=np.int64)
    if experiment.qrels:
        counts = experiment.qrels.judge(test, np.arange(len(test))).judgments.relevant_counts
    return HeldOutQueries(fold, list(test.qids), test.lengths.tolist(), counts.astype(int).tolist())


def _describe_data(data: FoldedDataset, held_out: list[HeldOutQueries]) -> Json:
    """Return the data's name, and counts over the test sets, in which each query occurs once."""
    dataset = data.dataset
    indices = np.concatenate([splits["test"].indices for splits in data.splits.values()])
    labels, counts = np.unique(dataset.labels[dataset.get_rows(indices)], return_counts=True)
    return {
        "name": data.name,
        "synthetic": data.synthetic,
        "folds": len(data.splits),
        "features": dataset.feature_count,
        "test_queries": len(indices),
        "test_documents": int(counts.sum()),
        "empty_queries": sum(queries.relevant_counts.count(0) for queries in held_out),
        **({"weighted": True} if dataset.weights is not None else {}),
        **({"split_by_time": True} if TIME_EXTRA in dataset.extras else {}),
        "labels": {f"{label:g}": int(count) for label, count in zip(labels, counts, strict=True)},
    }
