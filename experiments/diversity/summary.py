"""The output of `rank`: each algorithm's means over the test topics, and paired tests."""

import numpy as np

from experiments.console.tables import Table
from experiments.diversity.cross_validation import ENGINE
from experiments.diversity.metrics import MetricSettings, TopicMetrics, compute_mean_metrics
from experiments.harness.results import ExperimentResult
from experiments.metrics.significance import run_paired_tests
from experiments.storage.model_file import Json


def collect_topic_metrics(
    result: ExperimentResult, algorithm: str, settings: MetricSettings
) -> dict[str, TopicMetrics]:
    """Return one algorithm's metrics for each judged test topic."""
    topics = [topic for queries in result.held_out for topic in queries.qids]
    columns = [np.concatenate(result[algorithm].per_query(name)) for name in settings.metric_names]
    rows = zip(topics, np.column_stack(columns), strict=True)
    return {topic: TopicMetrics(*row.tolist()) for topic, row in rows if not np.isnan(row).any()}


def summarize_result(result: ExperimentResult, settings: MetricSettings) -> Json:
    """Return the object that `--json` prints. Every topic has the same weight, as in ndeval."""
    entries, alpha_ndcg = [], {}
    for algo in result.algorithms:
        metrics = collect_topic_metrics(result, algo, settings)
        means = compute_mean_metrics(metrics)._asdict()
        entries.append({"algo": algo, **means, "topics": len(metrics)})
        alpha_ndcg[algo] = np.array([row.alpha_ndcg for row in metrics.values()])
    return {
        "results": [entry for entry in entries if entry["algo"] != ENGINE],
        "references": [entry for entry in entries if entry["algo"] == ENGINE],
        "pairs": [pair.to_dict() for pair in run_paired_tests(alpha_ndcg)],
        "k": settings.k,
        "alpha": settings.alpha,
        "notes": result.notes,
        "data": result.data["name"],
        "synthetic": result.data["synthetic"],
    }


def format_summary(summary: Json, settings: MetricSettings) -> str:
    """Return the means and the paired tests of `summarize_result` as tables for a terminal."""
    mean_rows = [
        [entry["algo"], *(entry[key] for key in TopicMetrics._fields)]
        for entry in summary["results"] + summary["references"]
    ]
    tables = [Table(["ranker", *settings.metric_names], mean_rows)]
    pair_rows = [
        [
            *(pair["first"], pair["second"], pair["difference"]),
            "{wins}/{ties}/{losses}".format_map(pair),
            *(pair["p"], "yes" if pair["significant"] else "no"),
        ]
        for pair in summary["pairs"]
    ]
    if pair_rows:
        header = ["higher", "lower", "difference", "wins/ties/losses", "p (Holm)", "significant"]
        tables.append(Table(header, pair_rows))
    return "\n\n".join(table.to_text() for table in tables)
