"""`evaluate`: the metrics of any tool's scores or runs. NumPy only."""

from collections import Counter
from collections.abc import Mapping
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from experiments.console.log import log_warning
from experiments.console.options import pop_settings, reject_unused_options
from experiments.io.entries import is_nested_mapping
from experiments.io.judgments import read_judgments
from experiments.io.settings import ReadSettings
from experiments.io.tabular.frames import is_frame
from experiments.metrics.conventions import CONVENTIONS
from experiments.metrics.matching import RunMatcher
from experiments.metrics.measures import TITLES, Measure
from experiments.metrics.settings import EvaluationSettings
from experiments.metrics.significance import run_paired_tests
from experiments.storage.atomic import is_path
from experiments.storage.model_file import Json

READ_OPTIONS = ("qid", "label", "docid", "decimal", "encoding", "negative_labels")


class _RunResult(NamedTuple):
    qids: list[str]
    values: dict[str, np.ndarray]  # (queries,), by metric name.
    is_counted: dict[str, np.ndarray]  # (queries,): whether a query is in that metric's mean.
    summary: Json


def evaluate(data: Any, scores: Any, *, per_query: bool = False, **options: Any) -> Json:
    """Compute the mean NDCG, MAP, MRR, precision, recall and ERR. See docs/metrics.md.

    Args:
        data: The judgments: qrels, a LETOR file, a table, `Queries` or {qid: {document: label}}.
        scores: The run: a file, a frame, (rows,) scores in the order of `data`, or
            {qid: {document: score}}. Several runs are a list, or a dict by name.
        per_query: Whether to add each query's values, under the key "per_query".
        **options: The command line's, such as k=[5, 10] and convention="trec".

    Returns:
        What `--json` prints: the means and the counts of unmatched queries and documents. For
        several runs, {"runs": [...], "pairs": [...]}, with a significance test of each pair.
    """
    settings = pop_settings(EvaluationSettings, options)
    read_options = {name: options.pop(name) for name in READ_OPTIONS if name in options}
    reject_unused_options(options, {"evaluate": settings})
    if "click" in str(read_options.get("label")).lower():
        log_warning(
            "clicks as labels favor the order that was logged, because users examine its top; to "
            "compare rankers on a click log, use `clicks evaluate LOG MODEL...` (docs/clicks.md)"
        )
    judgments = read_judgments(data, **read_options)
    matcher = RunMatcher(judgments, settings, ReadSettings(**read_options))
    if (runs := _get_named_runs(scores)) is None:
        return _evaluate_run(matcher, scores, per_query).summary

    results = {name: _evaluate_run(matcher, run, per_query) for name, run in runs.items()}
    values_by_qid = {
        name: _get_counted_values(result, settings.measure) for name, result in results.items()
    }
    # A query that only other runs rank counts as 0, so omitting a hard query cannot win a test.
    ranked_qids = set().union(*values_by_qid.values())
    qids = [qid for qid in judgments.qids if qid in ranked_qids]
    aligned_values = {
        name: np.array([values.get(qid, 0.0) for qid in qids])
        for name, values in values_by_qid.items()
    }
    return {
        "runs": [{"name": name} | result.summary for name, result in results.items()],
        "pairs": [test.to_dict() for test in run_paired_tests(aligned_values)],
        "measure": settings.measure,
        "queries": len(qids),
    }


def list_measures(settings: EvaluationSettings) -> dict[str, Measure]:
    """Return the metrics by JSON key: each family with the first cutoff, and then with each."""
    measures = [Measure(family) for family in TITLES]
    measures += [Measure(family, k) for family in TITLES for k in settings.k]
    measures.append(Measure.parse(settings.measure))
    return {str(measure): measure.resolve_cutoff(settings.k[0]) for measure in measures}


def _evaluate_run(matcher: RunMatcher, run: Any, per_query: bool) -> _RunResult:
    matched, settings = matcher.match(run), matcher.settings
    ranking = matched.ranking
    measures = list_measures(settings)
    computed = {m: m.compute(ranking, settings.max_label) for m in set(measures.values())}
    values = {name: computed[measure] for name, measure in measures.items()}
    is_counted = dict.fromkeys(values, np.ones(len(matched.qids), bool))
    has_gain = ranking.judgments.ideal_dcg(settings.k[0]) > 0
    if CONVENTIONS[settings.convention].skip_empty_queries_in_err and has_gain.any():
        is_counted |= {name: has_gain for name in measures if measures[name].family == "err"}
    summary: Json = {name: float(values[name][is_counted[name]].mean()) for name in values}
    summary |= {
        "k": settings.k[0],
        "relevance_level": settings.relevance_level,
        "convention": settings.convention,
        "queries": len(matched.qids),
        "empty_queries": int(np.count_nonzero(ranking.judgments.relevant_counts == 0)),
        "unranked_queries": matched.unranked_queries,
        "unjudged_queries": matched.unjudged_queries,
        "unjudged_documents": matched.unjudged_documents,
    }
    if per_query:
        rows = zip(matched.qids, *(array.tolist() for array in values.values()), strict=True)
        summary["per_query"] = [dict(zip(("qid", *values), row, strict=True)) for row in rows]
    return _RunResult(matched.qids, values, is_counted, summary)


def _get_counted_values(result: _RunResult, metric_name: str) -> dict[str, float]:
    pairs = zip(result.qids, result.values[metric_name].tolist(), strict=True)
    return dict(compress(pairs, result.is_counted[metric_name]))


def _get_named_runs(scores: Any) -> dict[str, Any] | None:
    """Return the runs by name if `scores` is a collection of runs, or None if it is one run."""
    if isinstance(scores, Mapping) and not is_nested_mapping(scores):
        return {str(name): run for name, run in scores.items()}
    if not isinstance(scores, list | tuple) or not scores:
        return None
    if all(map(is_path, scores)):
        runs, counts = {}, Counter[str]()
        for name in map(str, scores):
            counts[name] += 1
            runs[name if counts[name] == 1 else f"{name} ({counts[name]})"] = name
        return runs
    if all(
        isinstance(run, Mapping) or is_frame(run) or (isinstance(run, np.ndarray) and run.size > 1)
        for run in scores
    ):
        return {f"run {number}": run for number, run in enumerate(scores, 1)}
    return None
