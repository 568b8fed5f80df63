"""`clicks evaluate`: estimates from a log how good saved rankers are."""

import json

from experiments.clicks.commands.common import select_given_options
from experiments.clicks.reports import format_evaluation
from experiments.clicks.settings import EstimatorSettings, LogColumns
from experiments.console.options import OptionValues
from experiments.console.parser import Parser
from experiments.io.settings import ReadSettings


def add_arguments(parser: Parser) -> None:
    log_help = "a table of features, positions and clicks; or a LETOR file with a .position file"
    candidates_help = "all documents of the log's queries, shown or not (default: those shown)"
    parser.add_argument("log", metavar="LOG_FILE", help=log_help)
    parser.add_argument("models", nargs="+", metavar="MODEL_FILE")
    parser.add_argument("--candidates", metavar="FILE", help=candidates_help)
    parser.add_settings(EstimatorSettings)
    parser.add_common_flags("json", "config")
    parser.add_settings(ReadSettings, LogColumns, skip=["label"], title="reading the log")


def run(values: OptionValues) -> None:
    from experiments.clicks import evaluation

    as_json, _ = values.pop("json"), values.pop("config")
    report = evaluation.evaluate(**select_given_options(values))
    print(json.dumps(report) if as_json else format_evaluation(report))
