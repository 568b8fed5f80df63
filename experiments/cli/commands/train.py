"""`train`: trains one model and saves it."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from experiments.cli.commands.cross_validate import (
    ALGO_HELP,
    add_init_model_argument,
    add_training_arguments,
)
from experiments.console.log import log_info
from experiments.console.options import OptionValues, pop_settings
from experiments.console.parser import Parser
from experiments.settings.training import HoldoutSettings, ProcessSettings
from experiments.storage.model_file import validate_model_path

if TYPE_CHECKING:
    from experiments.cli.workbench import Workbench


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("data", metavar="TRAIN_FILE")
    parser.add_argument("--vali", metavar="FILE", help="keep the epoch that is best on this file")
    parser.add_argument("--model", required=True, metavar="MODEL_FILE", help="the output file")
    parser.add_argument("--algo", metavar="NAME", help=ALGO_HELP)
    parser.add_settings(HoldoutSettings)
    add_init_model_argument(parser)
    parser.add_common_flags("json", "force", "config")
    add_training_arguments(parser)
    parser.add_settings(ProcessSettings)


def run(values: OptionValues, workbench: Workbench) -> None:
    """Train the model, and save it. With several processes, only the main one saves."""
    from experiments.training.checkpoint import delete_on_success
    from experiments.training.processes import join_processes

    path, force, as_json = values.pop("model"), values.pop("force"), values.pop("json")
    process_settings, directory = pop_settings(ProcessSettings, values), None
    inputs = [
        values["data"],
        values["vali"],
        values["qrels"],
        values["init_model"],
        values.pop("config"),
    ]
    if is_main := not process_settings.process_id:
        validate_model_path(path, "ranking", inputs=inputs, force=force)
        directory = Path(path).with_name(f".{Path(path).name[:200]}.checkpoints")
    with join_processes(process_settings) as processes, delete_on_success(directory):
        workbench = replace(workbench, checkpoint_directory=directory, processes=processes)
        with redirect_stdout(sys.stderr if as_json else sys.stdout):  # A student's code may print.
            model = workbench.train(algorithm=values.pop("algo"), **values)
        if not is_main:
            return
        model.save(path, force=force)
    message = f"saved {path}: {model.algo}, epoch {model.settings['best_epoch']}"
    if (vali_ndcg := model.settings["vali_ndcg"]) is not None:
        message += f", validation {model.settings['metric']} {vali_ndcg:.4f}"
    log_info(message)
    if as_json:
        print(json.dumps({"model": path, "algo": model.algo, "settings": model.settings}))
