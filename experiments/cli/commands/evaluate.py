"""`evaluate`: the metrics of any tool's scores or runs."""

import json

from experiments.console.options import OptionValues, get_option_values, pop_settings
from experiments.console.parser import Parser
from experiments.console.tables import Cell, Table
from experiments.io.settings import ReadSettings
from experiments.metrics.conventions import CONVENTIONS
from experiments.metrics.evaluation import READ_OPTIONS, evaluate, list_measures
from experiments.metrics.measures import Measure
from experiments.metrics.settings import CUTOFF_HELP, EvaluationSettings
from experiments.metrics.significance import ALPHA
from experiments.storage.model_file import Json


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "data", metavar="JUDGMENTS", help="TREC or JSON qrels, a LETOR file or a table"
    )
    parser.add_argument(
        "runs",
        metavar="RUN",
        nargs="+",
        help="a TREC or JSON run, scores, three columns, or a table; several are compared",
    )
    parser.add_argument("-k", "--k", metavar="N[,N]", help=CUTOFF_HELP)
    parser.add_argument("--per-query", action="store_true", help="also give each query's metrics")
    parser.add_settings(EvaluationSettings)
    parser.add_common_flags("json")
    unused_options = get_option_values(ReadSettings).keys() - READ_OPTIONS
    parser.add_settings(ReadSettings, skip=unused_options, title="reading the judgments")


def run(values: OptionValues) -> None:
    """Print the metrics of one run, or the comparison of several."""
    as_json, runs = values.pop("json"), values.pop("runs")
    read_settings = pop_settings(ReadSettings, values)
    read_options = {name: getattr(read_settings, name) for name in READ_OPTIONS}
    result = evaluate(scores=runs if len(runs) > 1 else runs[0], **values, **read_options)
    settings = pop_settings(EvaluationSettings, values)
    if as_json:
        print(json.dumps(result))
    elif len(runs) > 1:
        print(_format_comparison(result, settings))
    else:
        print(_format_run(result, settings))


def _list_columns(settings: EvaluationSettings) -> list[Measure]:
    """Return the metrics that the tables show. The JSON has MAP at each cutoff too."""
    measures = [Measure("ndcg", k) for k in settings.k] + [Measure("map"), Measure("mrr")]
    families = ("precision", "err", "recall", "mrr")
    measures += [Measure(family, k) for family in families for k in settings.k]
    return list(dict.fromkeys([*measures, list_measures(settings)[settings.measure]]))


def _get_cells(values: Json, columns: list[Measure]) -> list[Cell]:
    return [values[str(measure)] for measure in columns]


def _describe_rules(settings: EvaluationSettings) -> str:
    level = settings.relevance_level
    return f"Convention: {settings.convention}." + (
        f" Relevance level: {level:g}." if level else ""
    )


def _format_run(result: Json, settings: EvaluationSettings) -> str:
    columns = _list_columns(settings)
    queries = [*result.get("per_query", []), result | {"qid": "mean"}]
    rows = [[query["qid"], *_get_cells(query, columns)] for query in queries]
    table = Table(["query", *(measure.title for measure in columns)], rows)
    effect = "counted"
    if CONVENTIONS[result["convention"]].skip_unranked_queries and not settings.complete:
        effect = "left out, as trec_eval does; --complete counts them as 0"
    templates = {
        "unranked_queries": f"Judged queries that the run lacks: {{:,}} ({effect}).",
        "unjudged_queries": "Queries of the run with no judgments: {:,} (left out).",
        "unjudged_documents": "Unjudged documents: {:,} (they keep their ranks, with gain 0).",
    }
    summary = (
        f"{_describe_rules(settings)} Queries: {result['queries']:,}, "
        f"of which {result['empty_queries']:,} with no relevant document."
    )
    counts = [template.format(result[key]) for key, template in templates.items() if result[key]]
    return "\n".join([table.to_text(), "", summary, *counts])


def _format_comparison(result: Json, settings: EvaluationSettings) -> str:
    runs, columns = result["runs"], _list_columns(settings)
    titles = [measure.title for measure in columns]
    query_rows = [
        [query["qid"], run["name"], *_get_cells(query, columns)]
        for run in runs
        for query in run.get("per_query", [])
    ]
    count_keys = ("queries", "empty_queries", "unranked_queries", "unjudged_queries")
    mean_rows = [
        [run["name"], *_get_cells(run, columns), *map(run.get, count_keys)] for run in runs
    ]
    test_keys = ("first", "second", "difference", "wins", "ties", "losses", "p")
    test_rows = [
        [*map(pair.get, test_keys), "yes" if pair["significant"] else "no"]
        for pair in result["pairs"]
    ]
    count_titles = ("queries", "none relevant", "unranked", "unjudged")
    difference_title = f"{list_measures(settings)[settings.measure].title} difference"
    tables = [
        Table(["query", "run", *titles], query_rows),
        Table(["run", *titles, *count_titles], mean_rows),
        Table(["better", "worse", difference_title, *test_keys[3:], "significant"], test_rows),
    ]
    legend = (
        f"{_describe_rules(settings)} Unranked: judged queries that a run does not rank. "
        "Unjudged: its queries with no judgments.\n"
        f"p: a two-sided paired randomisation test over {result['queries']:,} queries, with "
        f"Holm's correction; significant below {ALPHA}."
    )
    if any(run["queries"] < result["queries"] for run in runs):
        legend += "\nIn the test, a query that only other runs rank counts as 0."
    return "\n\n".join([*(table.to_text() for table in tables if table.rows), legend])
