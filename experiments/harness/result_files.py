"""The file format of a saved experiment, and its migrations. JAX is not imported.

Format 1 has no held_out.json. Formats 1 and 2 have only NDCG, and other keys in some files.
"""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.errors import InputError
from experiments.harness.results import FORMAT, ExperimentResult, HeldOutQueries
from experiments.harness.runs import AlgorithmResult, ModelSummary, Run
from experiments.storage.model_file import Json, load_model

IDENTITY_FILE, CONFIG_FILE = "run.json", "config.toml"
RESULTS_FILE, HELD_OUT_FILE = "results.json", "held_out.json"
MODEL_FILE, SCORES_FILE, HISTORY_FILE = "model.npz", "test.scores.txt", "history.json"

_HISTORY_FIELDS = [spec.name for spec in fields(Run) if spec.name not in ("model", "scores")]
_LEGACY_METRIC = "NDCG@10"


class SavedExperiment(NamedTuple):
    """The contents of an output directory.

    Attributes:
        path: The directory.
        identity: Its settings and fingerprints, which distinguish it from other experiments.
        result: The result, without models and without a comparison.
        baseline_summaries: Each baseline's (mean, interval), if it has no per-query values.
    """

    path: Path
    identity: Json
    result: ExperimentResult
    baseline_summaries: dict[str, tuple[float, tuple[float, float]]]


def get_run_directory(algo: str, fold: int, seed: int, seed_count: int) -> str:
    """Return the relative path of the directory with one run's model, scores and history."""
    return f"{algo}/fold{fold}-seed{seed}" if seed_count > 1 else f"{algo}/fold{fold}"


def get_trec_run_name(algo: str, seed: int, first_seed: int) -> str:
    """Return the relative path of the TREC run of one seed, over the test queries of all folds."""
    return f"{algo}/test.run" if seed == first_seed else f"{algo}/test-seed{seed}.run"


def format_history(run: Run, qids: list[str]) -> str:
    """Return the content of history.json. `qids` are those of the run's test queries."""
    history = {name: getattr(run, name) for name in _HISTORY_FIELDS}
    history["metrics"] = {name: values.tolist() for name, values in run.metrics.items()}
    return json.dumps(history | {"qids": qids}) + "\n"


def format_held_out(result: ExperimentResult) -> str:
    """Return the content of held_out.json."""
    folds = [queries._asdict() for queries in result.held_out]
    baselines = {
        name: [values.tolist() for values in fold_values]
        for name, fold_values in result.baselines.items()
    }
    return json.dumps({"folds": folds, "baselines": baselines}) + "\n"


def format_results(content: Json) -> str:
    """Return the text of results.json, from a result's `to_dict`."""
    return json.dumps(content, indent=1) + "\n"


def read_identity(directory: Path) -> Json:
    """Read run.json, or raise `InputError` if it is corrupt or has a newer format."""
    with _open_json(directory / IDENTITY_FILE) as identity:
        if identity["format"] > FORMAT:
            raise InputError(
                f"{directory}: saved by a newer hw3 (format {identity['format']}; this one reads "
                f"{FORMAT})"
            )
        if identity["format"] < 3:
            identity["metric"] = _LEGACY_METRIC
        required_keys = ("data", "folds", "seeds", "convention", "metric")
        return identity | {key: identity[key] for key in required_keys}


def read_run(run_directory: Path, file_format: int = FORMAT) -> tuple[Run, list[str]]:
    """Read history.json. Return the run without its model and scores, and its test qids."""
    with _open_json(run_directory / HISTORY_FILE) as history:
        if file_format < 3:
            _migrate_history(history)
        qids, metrics = history["qids"], history["metrics"]
        history["metrics"] = {name: _to_query_values(metrics[name], qids) for name in metrics}
        if history["metric"] not in metrics:
            raise KeyError(history["metric"])
        return Run(**{name: history[name] for name in _HISTORY_FIELDS}), qids


def read_experiment(directory: Path) -> SavedExperiment:
    """Read the finished experiment, of any format, that `--out` saved in `directory`."""
    if not (directory / IDENTITY_FILE).is_file():
        names = sorted(path.parent.name for path in directory.glob(f"*/{IDENTITY_FILE}"))
        hint = f"; its subdirectories {', '.join(names[:5])} do" if names else ""
        raise InputError(f"{directory}: contains no experiment that was saved with --out{hint}")
    identity = read_identity(directory)
    if not (directory / RESULTS_FILE).is_file():
        raise InputError(
            f"{directory}: the experiment has not finished; repeat its command to resume it"
        )
    results, qids_by_fold = [], dict[int, list[str]]()
    with _open_json(directory / RESULTS_FILE) as saved:
        for entry in saved["results"]:
            algo, runs, seed_count = entry["algo"], [], identity["seeds"]
            run_directories = [
                directory / get_run_directory(algo, item["fold"], item["seed"], seed_count)
                for item in entry["folds"]
            ]
            for run_directory in run_directories:
                run, qids = read_run(run_directory, identity["format"])
                qids_by_fold[run.fold] = qids
                runs.append(run)
            summary = _read_model_summary(run_directories[0] / MODEL_FILE)
            results.append(AlgorithmResult(algo, runs, float(entry["mean_ndcg"]), summary))
        data, settings, notes = dict(saved["data"]), dict(saved["settings"]), list(saved["notes"])
        if identity["format"] == 1:
            held_out = _recover_held_out(directory, qids_by_fold)
            result = ExperimentResult(results, held_out, data, settings, notes)
            summaries = _recover_baseline_summaries(saved, result.algorithms)
            return SavedExperiment(directory, identity, result, summaries)
    with _open_json(directory / HELD_OUT_FILE) as saved:
        if identity["format"] == 2:
            _migrate_held_out(saved)
        held_out = [HeldOutQueries(**fold) for fold in saved["folds"]]
        baselines = {
            name: [
                _to_query_values(values, qids_by_fold[queries.fold])
                for values, queries in zip(fold_values, held_out, strict=True)
            ]
            for name, fold_values in saved["baselines"].items()
        }
    result = ExperimentResult(results, held_out, data, settings, notes, baselines)
    return SavedExperiment(directory, identity, result, {})


@contextmanager
def _open_json(path: Path) -> Iterator[Json]:
    """Yield a file's object, and report errors from parsing or using it as a corrupt file."""
    try:
        yield dict(json.loads(path.read_bytes()).items())
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(f"{path}: corrupt, or not written by hw3") from error


def _to_query_values(values: list[float], qids: list[str]) -> np.ndarray:
    array = np.array(values, np.float64)
    if array.shape != (len(qids),) or not np.isfinite(array).all():
        raise ValueError(f"expected {len(qids)} finite values")
    return array


def _read_model_summary(path: Path) -> ModelSummary:
    """A comparison does not need the models, so a missing or corrupt one is not an error."""
    try:
        header = load_model(path, "ranking").settings
    except FileNotFoundError, InputError:
        return ModelSummary()
    return ModelSummary.create(header["scorer"], header["shapes"], header["training"])


# ---- Migrations ----------------------------------------------------------------------------------


def _migrate_history(history: Json) -> None:
    """Update a history of format 1 or 2 in place."""
    history["metric"] = _LEGACY_METRIC
    history["metrics"] = {f"NDCG@{k}": values for k, values in enumerate(history["ndcg_at"], 1)}
    history.setdefault("curves", {})
    if gradient_mass := history.get("pull"):
        gradient_mass["relevant_fraction"] = gradient_mass.pop("relevant")
    history["gradient_mass"] = gradient_mass


def _migrate_held_out(saved: Json) -> None:
    """Update a held_out.json of format 2 in place."""
    saved["baselines"] = saved["references"]
    for fold in saved["folds"]:
        fold["lengths"], fold["relevant_counts"] = fold.pop("sizes"), fold.pop("relevant")


def _recover_held_out(directory: Path, qids_by_fold: dict[int, list[str]]) -> list[HeldOutQueries]:
    """Format 1 has the queries' counts only in queries.csv, and only for several algorithms."""
    counts: dict[int, tuple[list[int], list[int]]] = {fold: ([], []) for fold in qids_by_fold}
    with suppress(FileNotFoundError, ValueError, KeyError):
        _, *rows = csv.reader((directory / "queries.csv").read_text("utf-8").splitlines())
        for fold, length, relevant_count in (map(int, row[1:4]) for row in rows):
            counts[fold][0].append(length)
            counts[fold][1].append(relevant_count)
    is_complete = all(len(counts[fold][0]) == len(qids) for fold, qids in qids_by_fold.items())
    return [
        HeldOutQueries(fold, qids, *(counts[fold] if is_complete else ([], [])))
        for fold, qids in sorted(qids_by_fold.items())
    ]


def _recover_baseline_summaries(
    saved_results: Json, algorithms: list[str]
) -> dict[str, tuple[float, tuple[float, float]]]:
    """Format 1 has only the baselines' means and intervals, and only for several algorithms."""
    comparison = saved_results.get("comparison", {"means": {}})
    return {
        name: (mean, tuple(comparison["intervals"][name]))
        for name, mean in comparison["means"].items()
        if name not in algorithms
    }
