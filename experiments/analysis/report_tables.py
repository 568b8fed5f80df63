"""The tables that only the report shows: queries, models and gradient mass."""

import numpy as np

from experiments.console.tables import Cell, Table
from experiments.harness.results import ExperimentResult
from experiments.harness.runs import AlgorithmResult, GradientMass

QUERY_COLUMNS = ("qid", "fold", "documents", "relevant")
WORST_QUERY_COUNT = 5


def create_query_table(result: ExperimentResult) -> Table:
    """Return a row for each test query: its `QUERY_COLUMNS`, and each algorithm's value."""
    values = np.stack([np.concatenate(item.per_query()) for item in result.results], axis=1)
    rows = zip(_list_queries(result), values.tolist(), strict=True)
    return Table([*QUERY_COLUMNS, *result.algorithms], [query + row for query, row in rows])


def create_worst_query_table(result: ExperimentResult, algo: str) -> Table:
    """Return the test queries with a relevant document on which `algo` has the lowest metric."""
    queries, values = _list_queries(result), np.concatenate(result[algo].per_query())
    relevant_column = QUERY_COLUMNS.index("relevant")
    indices = [i for i in np.argsort(values, stable=True) if queries[i][relevant_column]]
    rows = [[*queries[i], float(values[i])] for i in indices[:WORST_QUERY_COUNT]]
    return Table([*QUERY_COLUMNS, result.metric], rows)


def _list_queries(result: ExperimentResult) -> list[list[Cell]]:
    """Return the `QUERY_COLUMNS` of each test query. Unknown counts are None."""
    rows: list[list[Cell]] = []
    for fold, qids, lengths, relevant_counts in result.held_out:
        unknown: list[Cell] = [None] * len(qids)
        columns = zip(qids, lengths or unknown, relevant_counts or unknown, strict=True)
        rows += [[qid, fold, length, relevant_count] for qid, length, relevant_count in columns]
    return rows


def create_model_table(result: ExperimentResult) -> Table:
    """Return a row for each algorithm: its model, and the range of its best epochs."""

    def create_row(algorithm: AlgorithmResult) -> list[Cell]:
        model, epochs = algorithm.model_summary, [run.best_epoch for run in algorithm.folds]
        return [
            algorithm.algo,
            model.scorer,
            ", ".join(map(str, model.hidden)),
            f"{model.weight_count:,}" if model.weight_count else "",
            f"{model.learning_rate:g}" if model.learning_rate else "",
            ", ".join(dict.fromkeys(run.scaling for run in algorithm.folds)),
            " to ".join(map(str, sorted({min(epochs), max(epochs)}))),
        ]

    header = ["ranker", "scorer", "hidden units", "weights", "learning rate", "scaling"]
    rows = [create_row(algorithm) for algorithm in result.results if not algorithm.is_baseline]
    return Table([*header, "best epoch"], rows)


def average_gradient_mass(result: ExperimentResult) -> dict[str, GradientMass]:
    """Return the mean over the measured runs, by algorithm. Unmeasured algorithms are omitted."""
    averages = {}
    for algorithm in result.results:
        if masses := [run.gradient_mass for run in algorithm.folds if run.gradient_mass]:
            depth = max(len(mass["by_rank"]) for mass in masses)
            by_rank = [np.pad(mass["by_rank"], (0, depth), mode="edge")[:depth] for mass in masses]
            averages[algorithm.algo] = GradientMass(
                by_rank=np.mean(by_rank, axis=0).tolist(),
                on_relevant=float(np.mean([mass["on_relevant"] for mass in masses])),
                relevant_fraction=float(np.mean([mass["relevant_fraction"] for mass in masses])),
            )
    return averages


def create_gradient_table(result: ExperimentResult) -> Table:
    """Return a row for each algorithm whose gradient mass was measured."""
    rows: list[list[Cell]] = [
        [algo, mass["by_rank"][:10][-1], mass["on_relevant"], mass["relevant_fraction"]]
        for algo, mass in average_gradient_mass(result).items()
    ]
    header = ["ranker", "on the top ten", "on relevant documents", "relevant documents"]
    return Table(header, rows)
