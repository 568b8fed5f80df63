"""`explain`: each feature's contribution to each score, and why a document outranks another."""

import json
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from experiments.console import figures
from experiments.console.log import log_info
from experiments.console.options import OptionValues, list_of, text
from experiments.console.parser import Parser
from experiments.console.tables import Cell, Table, format_plain_text
from experiments.io.settings import ReadSettings
from experiments.settings.explanation import ExplanationSettings
from experiments.storage.outputs import write_output

if TYPE_CHECKING:
    from experiments.cli.workbench import Workbench

PLOT_KIND = "explanation plot"


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    parser.epilog = "The output is JSON. With --documents or --plot, the default is a table."
    parser.add_argument("model", metavar="MODEL_FILE")
    parser.add_argument("data", metavar="DATA_FILE", help="LETOR rows or a table")
    parser.add_argument("--query", metavar="QID", help="explain only this query")
    parser.add_argument(
        "--documents", metavar="ID,ID", help="compare two of its documents (default: the top two)"
    )
    parser.add_argument("--plot", metavar="FILE.png", help="plot why one outranks the other")
    parser.add_settings(ExplanationSettings)
    parser.add_common_flags("json", "force")
    title = "reading the data (a model stores its column names)"
    parser.add_settings(ReadSettings, skip=("categories", "negative_labels"), title=title)


def run(values: OptionValues, workbench: Workbench) -> None:
    """Print the contributions, or the comparison of two documents."""
    from experiments.analysis.explanation import explain, plot_comparison

    model_path, plot_path, documents, as_json, force = map(
        values.pop, ("model", "plot", "documents", "json", "force")
    )
    if plot_path is not None:
        figures.validate_plot_path(plot_path, PLOT_KIND, [model_path, values["data"]], force)
    with redirect_stdout(sys.stderr):  # A student's network may print.
        explanation = explain(workbench.load_model(model_path), **values)
    if plot_path is None and documents is None:
        print(json.dumps(explanation.to_dict()))
        return
    comparison = explanation.compare_documents(*list_of(text)(documents or ()))
    if plot_path is not None:
        write_output(plot_path, PLOT_KIND, plot_comparison(comparison))
        log_info(f"wrote {plot_path}")
    if as_json:
        features = [feature._asdict() for feature in comparison.features]
        summary = comparison._asdict() | {"features": features}
        print(json.dumps(explanation.to_dict() | {"comparison": summary}))
        return
    header = ["feature", comparison.first, comparison.second, "contribution"]
    first_score, second_score = comparison.scores
    total: list[Cell] = [
        "score",
        *map(format_plain_text, comparison.scores),
        first_score - second_score,
    ]
    print(Table(header, [*comparison.features, total]).to_text())
