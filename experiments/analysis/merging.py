"""Merges saved experiments that were tested on the same queries into one result."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from experiments.analysis.significance import add_comparison
from experiments.data.folds import IN_MEMORY_NAME
from experiments.errors import InputError
from experiments.harness.result_files import SavedExperiment, read_experiment
from experiments.harness.results import ExperimentResult
from experiments.harness.runs import AlgorithmResult

_DESCRIPTIONS = {  # Of the keys in which merged experiments must not differ.
    "folds": "folds",
    "data": "data",
    "metric": "metrics",
    "convention": "conventions",
    "qrels": "qrels",
}


def read_experiment_groups(directories: Sequence[Path]) -> list[list[SavedExperiment]]:
    """Read `--out` directories of any format, and group them by their data set.

    Raises:
        InputError: The experiments differ in their metric or convention.
    """
    if len({path.resolve() for path in directories}) < len(directories):
        raise InputError("the same directory is named twice; expected distinct directories")
    groups: list[list[SavedExperiment]] = []
    for experiment in map(read_experiment, directories):
        matches = [group for group in groups if _has_same_data(group[0], experiment)]
        if matches:
            matches[0].append(experiment)
        else:
            groups.append([experiment])
            _validate_comparable(groups[0][0], experiment, ["metric", "convention"])
    return groups


def merge_saved_experiments(experiments: Sequence[SavedExperiment]) -> ExperimentResult:
    """Compare all the algorithms of experiments on one data set.

    An algorithm that occurs in several directories is renamed, as in "ranknet (before)".

    Raises:
        InputError: The experiments differ in their data, folds, metric, convention or qrels.
    """
    directories = [experiment.path for experiment in experiments]
    for other in experiments[1:]:
        _validate_comparable(experiments[0], other)
    results = [experiment.result for experiment in experiments]
    labeled = dict(zip(create_path_labels(directories), results, strict=True))
    entries = _list_distinct_entries(labeled)
    name_counts = Counter(item.algo for _, item in entries)
    algorithms = [
        replace(item, algo=f"{item.algo} ({label})") if name_counts[item.algo] > 1 else item
        for label, item in entries
    ]
    settings = {
        name: value if all(result.settings.get(name) == value for result in results) else None
        for name, value in results[0].settings.items()
    }
    settings["qrels"] = results[0].settings.get("qrels")  # The others have the same content.
    settings["runs"] = {label: result.settings for label, result in labeled.items()}
    notes = list(dict.fromkeys(note for result in results for note in result.notes))
    # Format 1 lacks per-query baselines, and can lack the queries' lengths.
    most_complete = max(results, key=lambda r: (len(r.baselines), len(r.held_out[0].lengths)))
    merged = add_comparison(
        replace(most_complete, results=algorithms, settings=settings, notes=notes)
    )
    assert merged.comparison
    for experiment in experiments:
        for name, (mean, interval) in experiment.baseline_summaries.items():
            merged.comparison.means.setdefault(name, mean)
            merged.comparison.intervals.setdefault(name, interval)
    return merged


def _list_distinct_entries(
    results: Mapping[str, ExperimentResult],
) -> list[tuple[str, AlgorithmResult]]:
    """Return each algorithm with its directory's label, and then each distinct baseline once."""
    entries = [(label, item) for label, result in results.items() for item in result.results]
    baselines: dict[tuple[str, bytes], tuple[str, AlgorithmResult]] = {}
    for label, item in entries:
        if item.is_baseline:
            values = np.concatenate([run.metrics[run.metric] for run in item.first_seed_runs])
            baselines.setdefault((item.algo, values.tobytes()), (label, item))
    return [
        *((label, item) for label, item in entries if not item.is_baseline),
        *baselines.values(),
    ]


def _has_same_data(first: SavedExperiment, second: SavedExperiment) -> bool:
    """A file that has changed counts as the same data, so that merging rejects it."""
    name = first.result.data["name"]
    has_same_path = name == second.result.data["name"] and name != IN_MEMORY_NAME
    return has_same_path or first.identity["data"] == second.identity["data"]


def _validate_comparable(
    first: SavedExperiment, second: SavedExperiment, keys: Iterable[str] = _DESCRIPTIONS
) -> None:
    for key in keys:
        values = first.identity.get(key), second.identity.get(key)
        if values[0] == values[1]:
            continue
        details = f"{values[0]}; {values[1]}"
        if key == "data":
            names = first.result.data["name"], second.result.data["name"]
            details = f"{names[0]} has changed" if names[0] == names[1] else "; ".join(names)
        elif key == "qrels":
            paths = (item.result.settings.get("qrels") or "none" for item in (first, second))
            details = "; ".join(paths)
        raise InputError(
            f"{first.path} and {second.path} used different {_DESCRIPTIONS[key]} ({details}), "
            "so they cannot be compared"
        )


def create_path_labels(directories: Sequence[Path]) -> list[str]:
    """Return the shortest path suffixes of equal depth that are distinct."""
    paths, depth = [path.resolve().parts for path in directories], 1
    while len({parts[-depth:] for parts in paths}) < len(paths):
        depth += 1
    return ["/".join(parts[-depth:]) for parts in paths]
