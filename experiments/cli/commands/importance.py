"""`importance`: the drop in NDCG when each feature is shuffled."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from experiments.console.figures import validate_plot_path
from experiments.console.log import log_info
from experiments.console.options import (
    Options,
    OptionValues,
    get_option_values,
    integer,
    option,
    pop_settings,
)
from experiments.console.parser import Parser
from experiments.console.tables import Table
from experiments.io.settings import ReadSettings
from experiments.storage.outputs import write_output

if TYPE_CHECKING:
    from experiments.cli.workbench import Workbench

PLOT_KIND = "importance plot"


@dataclass(frozen=True, kw_only=True)
class ImportanceSettings(Options):
    """The options of `compute_importances`."""

    repeats: int = option(5, integer(1, 1000), "shuffle each feature N times")
    k: int = option(10, integer(1, 2**31 - 1), "the cutoff of NDCG")
    seed: int = option(0, integer(0), "seed of the shuffles")


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("model", metavar="MODEL_FILE")
    parser.add_argument("data", metavar="DATA_FILE", help="labelled rows, preferably held out")
    parser.add_argument("--plot", metavar="FILE.png", help="also plot the largest drops")
    parser.add_argument("-k", "--k", metavar="N", help="the cutoff of NDCG (default 10)")
    parser.add_settings(ImportanceSettings)
    parser.add_common_flags("json", "force")
    parser.add_settings(ReadSettings, title="reading the data (default: as in training)")


def run(values: OptionValues, workbench: Workbench) -> None:
    """Print each feature's importance, and write the plot if one is requested."""
    from experiments.analysis.importance import compute_importances, plot_importances

    settings = get_option_values(pop_settings(ImportanceSettings, values))
    read_options = get_option_values(pop_settings(ReadSettings, values))
    if (plot_path := values["plot"]) is not None:
        validate_plot_path(plot_path, PLOT_KIND, [values["model"], values["data"]], values["force"])
    model = workbench.load_model(values["model"])
    dataset = model.read(values["data"], read_labels=True, **read_options)
    result = compute_importances(model, dataset, **settings)
    if plot_path is not None:
        write_output(plot_path, PLOT_KIND, plot_importances(result))
        log_info(f"wrote {plot_path}")
    if values["json"]:
        features = [feature._asdict() for feature in result.features]
        print(json.dumps(result._asdict() | settings | {"features": features}))
        return
    print(Table(["feature", "drop", "std", "standard error"], result.features).to_text())
    print(
        f"\nNDCG@{result.k} is {result.ndcg:.4f} on {len(dataset):,} queries. A drop is its mean "
        f"decrease over {settings['repeats']} shuffles.\nThe std is over the shuffles, and the "
        "standard error over the queries."
    )
