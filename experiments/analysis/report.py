"""The report of an experiment: one self-contained page, and its plots and tables as files."""

import base64
from collections.abc import Iterator, Sequence
from string.templatelib import Template

import numpy as np

from experiments.analysis import plots, report_tables
from experiments.analysis.significance import add_comparison
from experiments.console.html import Html, render_page
from experiments.console.log import log_warning
from experiments.console.tables import Table
from experiments.errors import MissingExtraError
from experiments.harness.results import ExperimentResult
from experiments.metrics.metric import NDCG
from experiments.storage.model_file import Json
from experiments.storage.outputs import FileContents

PAGE_FILE = "report.html"
MAX_LISTED_LABELS = 12

NDCG_TEXT = """NDCG@10 measures the first ten documents of a ranking, from 0 (none is relevant) to 1
(the ideal order). """
FOLDS_TEXT = "Each fold is tested on queries that it was not trained or validated on. "
BASELINES_TEXT = """The last two rows are baselines: sorting by the single feature that is best on
validation, and a random order. """
PAIRS_TEXT = """The intervals above are wide because queries differ in difficulty. A paired test
compares two rankers on the same queries, so it detects smaller differences. Wins and losses count
the queries on which the first ranker is better or worse. The p-value is the probability of at least
this difference between two equally good rankers, by a paired randomisation test with Holm's
correction for the number of pairs. A difference is significant if its p-value is below 0.05."""
GRADIENTS_TEXT = """A document's gradient mass is |dloss/dscore|, which is |lambda| for rankers with
lambdas. The values are fractions of each query's total at the best epoch, on up to 200 of each
fold's training queries that have two different labels. The last column is the fraction of those
queries' documents that are relevant."""
TRAINING_TEXT = """After each pass over the training queries (an epoch), the ranker is evaluated on
the validation queries, if there are any. A dot marks the epoch whose weights were tested. The
curves are those of the first seed. The losses of different rankers have different scales. For
RankNet and LambdaRank, the loss is score \N{MULTIPLICATION SIGN} lambda: its gradient is the
update, but its value need not decrease."""
WORST_QUERIES_TEXT = """The test queries with the lowest values, among those with a relevant
document. queries.csv, in the same directory as this page, lists all queries."""


def list_file_names(algorithms: Sequence[str]) -> list[str]:
    """Return the files that a report on `algorithms` may write, for validation before training."""
    names = [PAGE_FILE, "table.csv", "table.md", "table.tex", "queries.csv"]
    if len(algorithms) > 1:
        names.append("pairs.csv")
    return names + plots.list_file_names(algorithms)


def render_report(result: ExperimentResult) -> FileContents:
    """Return report.html, table.{csv,md,tex}, pairs.csv, queries.csv and figures/*.png by name.

    Without the extra `plot`, the report has no plots, and a warning says so.
    """
    if not result.comparison:
        result = add_comparison(result)
    mean_table, pair_table = result.create_comparison_tables()
    tables = [table for table in (mean_table, pair_table) if table.rows]
    labeled_rows = [[*row, result.data_label] for row in mean_table.rows]
    files: dict[str, str | bytes] = {
        "table.csv": Table([*mean_table.header, "data"], labeled_rows).to_csv(),
        "table.md": "\n".join(table.to_markdown() for table in tables),
        "table.tex": "\n".join(table.to_latex() for table in tables),
        "queries.csv": report_tables.create_query_table(result).to_csv(),
    }
    if pair_table.rows:
        files["pairs.csv"] = pair_table.to_csv()
    rendered, notes = list[plots.Plot](), list(result.notes)
    try:
        rendered = plots.render_plots(result)
    except MissingExtraError as error:
        notes.append(f"the report has no plots: {error}")
        log_warning(notes[-1])
    files |= {plot.file_name: plot.png for plot in rendered}
    subject = "Rankers compared" if pair_table.rows else result.algorithms[0]
    title = f"{subject} on {result.data_label}"
    return files | {PAGE_FILE: render_page(title, _iter_sections(result, rendered, notes))}


def _iter_sections(
    result: ExperimentResult, rendered: list[plots.Plot], notes: list[str]
) -> Iterator[Template]:
    def create_images(section: plots.Section) -> list[Template]:
        return [_create_image(plot) for plot in rendered if plot.section == section]

    assert result.comparison
    mean_table, pair_table = result.create_comparison_tables()
    yield t'<p class="lead">{result.comparison.format_conclusion(result.metric)}</p>\n'
    yield from (t'<p class="warning">Note: {note}.</p>\n' for note in notes)

    text = (NDCG_TEXT if result.metric == NDCG.name else "") + FOLDS_TEXT
    if columns := [item.algo for item in result.results if item.is_baseline]:
        text += f"Existing rankings, by a column of the data: {', '.join(columns)}. "
    if "random order" in result.comparison.means:
        text += BASELINES_TEXT
    text += result.describe_evaluation()
    yield _create_section("Test results", text, mean_table, create_images("means"))
    if pair_table.rows:
        yield _create_section("Significance tests", PAIRS_TEXT, pair_table, create_images("pairs"))
    if (table := report_tables.create_gradient_table(result)).rows:
        yield _create_section("Gradient mass", GRADIENTS_TEXT, table, create_images("gradients"))
    table = report_tables.create_model_table(result)
    yield _create_section("Training", TRAINING_TEXT, table, create_images("training"))
    if any(queries.lengths for queries in result.held_out):
        panels = []
        for algo in result.algorithms:
            table = report_tables.create_worst_query_table(result, algo)
            panels.append(t"<div><h3>{algo}</h3>{table.to_html()}</div>")
        yield _create_section("Worst queries", WORST_QUERIES_TEXT, None, panels)

    items = [t"<li>{line}</li>" for line in _describe_data(result)]
    yield t"<h2>Data</h2>\n<ul>{items}</ul>\n<h2>Command and settings</h2>\n"
    for label, settings in result.settings.get("runs", {"": result.settings}).items():
        if label:
            yield t"<h3>{label}</h3>"
        yield _describe_settings(settings)


def _create_section(title: str, text: str, table: Table | None, panels: list[Template]) -> Template:
    table_html = table.to_html() if table else Html("")
    return t'<h2>{title}</h2>\n<p>{text}</p>\n{table_html}\n<div class="grid">{panels}</div>\n'


def _create_image(plot: plots.Plot) -> Template:
    encoded = base64.b64encode(plot.png).decode()
    return t'<img alt="{plot.description}" src="data:image/png;base64,{encoded}">'


def _describe_data(result: ExperimentResult) -> list[str]:
    titles = {
        "folds": "Folds",
        "features": "Features",
        "test_queries": "Test queries",
        "empty_queries": "Test queries with no relevant document",
        "test_documents": "Test documents",
    }
    data = result.data
    lines = [f"{title}: {data[key]:,}" for key, title in titles.items() if key in data]
    if lengths := [length for queries in result.held_out for length in queries.lengths]:
        length_range = f"{min(lengths):,} to {max(lengths):,}"
        lines.append(f"Documents per query: {length_range}, median {np.median(lengths):,g}")
    if counts := [f"{label}: {count:,}" for label, count in data.get("labels", {}).items()]:
        omitted = "; ..." if len(counts) > MAX_LISTED_LABELS else ""
        lines.append(f"Documents by label: {'; '.join(counts[:MAX_LISTED_LABELS])}{omitted}")
    return lines


def _describe_settings(settings: Json) -> Template:
    options = dict(settings)
    command = options.pop("command", None) or "# called from Python"
    versions = _format_values(options.pop("versions", None) or {})
    return t"""<pre>{command}</pre>
<p>Settings: {_format_values(options)}.<br>Versions: {versions}.</p>
"""


def _format_values(values: Json) -> str:
    """Format names and values as on the command line, without those that are not set."""
    texts = {
        name: ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        for name, value in values.items()
        if value is not None
    }
    return "; ".join(f"{name} {text}" for name, text in texts.items() if text)
