"""`tune`: cross-validation in which each fold first searches the ranker's hyperparameters."""

import json
import sys
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING

from experiments.cli.commands.cross_validate import (
    ALGO_HELP,
    add_fold_arguments,
    add_training_arguments,
)
from experiments.console.log import log_info
from experiments.console.options import Options, OptionValues, integer, option, pop_settings
from experiments.console.parser import Parser
from experiments.console.tables import Cell, Table
from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.settings.training import DEFAULT_HOLDOUT, ExperimentSettings
from experiments.storage.model_file import Json

if TYPE_CHECKING:
    from experiments.cli.workbench import Workbench
    from experiments.harness.tuning import Search


@dataclass(frozen=True, kw_only=True)
class TuneSettings(Options):
    """The options of a hyperparameter search."""

    trials: int = option(20, integer(1, 1000), "trials in each fold; the first has the defaults")


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    parser.epilog = "An option that you set is fixed. The others are searched."
    parser.add_argument("--algo", metavar="NAME", help=ALGO_HELP)
    add_fold_arguments(parser)
    out_help = "save best.toml, the trials and the results; an interrupted search resumes from it"
    parser.add_argument("--out", metavar="DIR", help=out_help)
    parser.add_settings(TuneSettings, ExperimentSettings)
    parser.add_common_flags("json", "force", "config")
    add_training_arguments(parser)


def run(values: OptionValues, workbench: Workbench) -> None:
    """Run the search, and print the test result and each fold's best settings."""
    from experiments.harness.trials import get_search_space
    from experiments.harness.tuning import BEST_CONFIG_FILE, Search
    from experiments.training.registry import select_learner

    import_extra("optuna", "tune")
    as_json, learner = values.pop("json"), select_learner(workbench.registry, values.pop("algo"))
    del values["config"]
    if values["epochs"] is not None and values["holdout"] is None:
        values["holdout"] = DEFAULT_HOLDOUT  # The epochs are a maximum here, and so in best.toml.
    trial_count = pop_settings(TuneSettings, values).trials
    space = get_search_space(learner, [name for name in values if values[name] is not None])
    if not space:
        names = ", ".join(get_search_space(learner))
        hint = f"; omit one of {names}" if names else ""
        raise InputError(f"{learner.name} has no option left to search{hint}")
    search = Search(workbench.train_and_choose, space, trial_count)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):  # A student's code may print.
        result = replace(workbench, run_jobs=search).cross_validate(algorithm=learner, **values)
    summary = _summarize_search(search, [queries.fold for queries in result.held_out])
    if as_json:
        print(json.dumps(result.to_dict() | {"tuning": summary}))
        return
    print(f"{result}\n\n{_create_table(summary, list(space)).to_text()}")
    if values["out"] is not None:
        log_info(f"wrote {BEST_CONFIG_FILE} in {values['out']}: pass it to train with --config")


def _summarize_search(search: Search, fold_numbers: list[int]) -> Json:
    """Return the value of "tuning" in the JSON output."""
    folds = []
    for fold in fold_numbers:
        trials, best = search.get_trials(fold), search.get_best_trial(fold)
        folds.append(
            {
                "fold": fold,
                "trial": best.number,
                "settings": best.settings,
                "vali_ndcg": best.value,
                "default_vali_ndcg": trials[0].value,
                "trials": Counter(trial.state for trial in trials),
            }
        )
    shared = {"settings": search.best_settings, "vali_ndcg": search.best_value}
    return {"folds": folds, "best": shared}


def _create_table(summary: Json, option_names: list[str]) -> Table:
    def create_cells(entry: Json) -> list[Cell]:
        values = (entry["settings"].get(name, "default") for name in option_names)
        texts = [",".join(map(str, v)) if isinstance(v, list) else str(v) for v in values]
        return [*texts, entry["vali_ndcg"]]

    rows: list[list[Cell]] = [
        [str(e["fold"]), *create_cells(e), e["default_vali_ndcg"], e["trials"]["pruned"]]
        for e in summary["folds"]
    ]
    default_mean = fmean(entry["default_vali_ndcg"] for entry in summary["folds"])
    rows.append(["best mean", *create_cells(summary["best"]), default_mean, None])
    return Table(["best in fold", *option_names, "validation", "with defaults", "pruned"], rows)
