"""The main command: cross-validation."""

import json
import sys
from collections.abc import Collection
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from experiments.console.options import OptionValues
from experiments.console.parser import Parser
from experiments.io.settings import TrainingReadSettings
from experiments.settings.rankers import RANKER_SETTINGS
from experiments.settings.training import (
    BaselineSettings,
    ExperimentSettings,
    MeasureSettings,
    NetworkSettings,
)
from experiments.version import VERSION

if TYPE_CHECKING:
    from experiments.cli.workbench import Workbench

ALGO_HELP = "pointwise, ranknet, lambdarank (the default), or another from docs/rankers.md"


def add_fold_arguments(parser: Parser) -> None:
    """Add the flags of every command that cross-validates."""
    parser.add_argument(
        "--data",
        metavar="PATH",
        help="a directory of folds, or one file or table to split into five folds "
        "(default: data/HP2003 or HP2003, or else the built-in set, `synthetic`)",
    )
    parser.add_argument("--fold", default="all", metavar="all|K", help="which folds to run")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run the jobs on a Dask cluster")
    parser.add_settings(BaselineSettings)


def add_training_arguments(parser: Parser, skip: Collection[str] = ()) -> None:
    """Add the flags of every command that trains a ranker, except the options in `skip`."""
    parser.add_settings(MeasureSettings, skip=skip)
    qrels_help = "all judgments of the queries; the metrics and their ideal ranking use these"
    parser.add_argument("--qrels", metavar="FILE", help=qrels_help)
    parser.add_settings(NetworkSettings, skip=skip, title="training (hw3.py sets the defaults)")
    parser.add_settings(TrainingReadSettings, skip=skip, title="reading the data")
    parser.add_settings(*RANKER_SETTINGS, skip=skip, title="additional rankers (docs/rankers.md)")


def add_init_model_argument(parser: Parser) -> None:
    """Add the flag of continued training."""
    help_text = "continue from this model, with its columns and scaling, and by default its --algo"
    parser.add_argument("--init-model", metavar="MODEL_FILE", help=help_text)


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    algo_help = f"{ALGO_HELP}; all compares the first three"
    parser.add_argument("--algo", metavar="NAME[,NAME]", help=algo_help)
    add_fold_arguments(parser)
    out_help = "save the models, scores, results and report; an interrupted run resumes from it"
    parser.add_argument("--out", metavar="DIR", help=out_help)
    parser.add_settings(ExperimentSettings)
    add_init_model_argument(parser)
    parser.add_common_flags("json", "force", "config")
    parser.add_argument("--version", action="version", version=f"hw3 {VERSION}")
    add_training_arguments(parser)


def run(values: OptionValues, workbench: Workbench) -> None:
    """Run the experiment, and print its result."""
    as_json, algorithm = values.pop("json"), values.pop("algo")
    del values["config"]
    with redirect_stdout(sys.stderr if as_json else sys.stdout):  # A student's code may print.
        result = workbench.cross_validate(algorithm=algorithm, **values)
    print(json.dumps(result.to_dict()) if as_json else result)
