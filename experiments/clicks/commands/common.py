"""The arguments, input and output that several click commands share."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from experiments.clicks import plots
from experiments.console.log import log_info, log_warning
from experiments.console.options import OptionValues, get_option_values
from experiments.console.parser import Parser
from experiments.console.tables import Cell, Table
from experiments.data.dataset import QueryDataset
from experiments.errors import InputError, MissingExtraError
from experiments.io.settings import ReadSettings
from experiments.io.sources import read_dataset
from experiments.settings.training import ExperimentSettings
from experiments.storage.model_file import Json
from experiments.storage.outputs import FileContents, OutputDirectory

if TYPE_CHECKING:
    from experiments.harness.results import ExperimentResult
    from experiments.harness.runs import AlgorithmResult

CURVE_NAMES = ("impressions", "test_ndcg", "seen_ndcg")
CURVE_TABLE_FILE, CURVE_PLOT_FILE = "impressions.csv", "impressions.png"


def add_experiment_arguments(parser: Parser, default_algorithms: str) -> None:
    """Add the flags of a cross-validation."""
    data_help = "a directory of folds, or one file or table to split (default: a synthetic set)"
    out_help = "save the models, scores, results and report; an interrupted run resumes from it"
    parser.add_argument("--algo", metavar="NAME[,NAME]", help=f"(default {default_algorithms})")
    parser.add_argument("--data", metavar="PATH", help=data_help)
    parser.add_argument("--fold", metavar="all|K", help="which folds to run")
    parser.add_argument("--out", metavar="DIR", help=out_help)
    parser.add_settings(ExperimentSettings)
    parser.add_common_flags("json", "force", "config")
    parser.set_defaults(command=parser.command_line)


def select_given_options(values: OptionValues) -> OptionValues:
    """Return the options that the user set."""
    return {name: value for name, value in values.items() if value is not None}


def read_judged_dataset(
    data: object, settings: ReadSettings, keep_comments: bool = False
) -> QueryDataset:
    """Read ranking data, without its unjudged rows."""
    dataset = read_dataset(data, **get_option_values(settings), keep_comments=keep_comments)
    if dataset.labels.max() < 0:
        raise InputError(f"{data}: every row is unjudged")
    return dataset.drop_unjudged()


def write_with_plot(
    outputs: OutputDirectory, contents: FileContents, plot_name: str, plot: Callable[[], bytes]
) -> None:
    """Write `contents` to a validated directory, with a plot if Matplotlib is installed."""
    try:
        contents = {**contents, plot_name: plot()}
    except MissingExtraError as error:
        log_warning(f"no plot was drawn: {error}")
    with outputs.lock():
        outputs.replace_all(contents)
    log_info(f"wrote {', '.join(contents)} in {outputs.path}")


def run_online_experiment(
    cross_validate: Callable[..., ExperimentResult],
    values: OptionValues,
    describe: Callable[[AlgorithmResult], Json] = lambda result: {},
) -> None:
    """Run and print `online` or `federated`. `describe` adds keys to an algorithm's JSON."""
    as_json, algorithm, outputs = values.pop("json"), values.pop("algo"), None
    if values["out"] is not None:
        outputs = OutputDirectory(Path(values["out"]), "learning curve")
        names, inputs = (CURVE_TABLE_FILE, CURVE_PLOT_FILE), (values["data"], values["config"])
        outputs.validate_replace_all(names, inputs=inputs, force=values["force"])
    result = cross_validate(algorithm=algorithm, **select_given_options(values))
    report, rows = result.to_dict(), list[list[Cell]]()
    for entry, algorithm_result in zip(report["results"], result.results, strict=True):
        entry |= _average_online_metrics(algorithm_result) | describe(algorithm_result)
        metrics = (entry[key] for key in ("mean_ndcg", "seen_ndcg", "expected_max_rr"))
        rows.append([entry["algo"], round(entry["curve"]["impressions"][-1]), *metrics])
    if outputs:
        curves = {entry["algo"]: entry["curve"] for entry in report["results"]}
        points = [(a, *point) for a, c in curves.items() for point in zip(*c.values(), strict=True)]
        title = "Learning from clicks" + " (synthetic data)" * result.data["synthetic"]
        contents = {CURVE_TABLE_FILE: Table(["algo", *CURVE_NAMES], points).to_csv()}
        plot = partial(plots.plot_learning_curves, curves, title)
        write_with_plot(outputs, contents, CURVE_PLOT_FILE, plot)
    header = ["ranker", "impressions", "test NDCG@10", "online NDCG@10", "expected MaxRR"]
    print(json.dumps(report) if as_json else f"{result}\n\n{Table(header, rows).to_text()}")


def _average_online_metrics(result: AlgorithmResult) -> Json:
    runs = result.folds
    curve = {name: np.mean([run.curves[name] for run in runs], axis=0) for name in CURVE_NAMES}
    online_ndcg = np.average(curve["seen_ndcg"], weights=np.diff(curve["impressions"], prepend=0))
    max_rr = np.mean([run.model.settings["expected_max_rr"] for run in runs if run.model])
    return {
        "expected_max_rr": float(max_rr),
        "seen_ndcg": float(online_ndcg),
        "curve": {name: values.tolist() for name, values in curve.items()},
    }
