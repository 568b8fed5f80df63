"""`clicks learn`: cross-validates on simulated logs, or trains one model on a real log."""

import json
import os

from experiments.clicks.commands.common import add_experiment_arguments, select_given_options
from experiments.clicks.log_tables import DEFAULT_NAMES
from experiments.clicks.reports import format_evaluation, format_examination
from experiments.clicks.settings import (
    EstimatorSettings,
    IpsSettings,
    LogColumns,
    OfflineSettings,
    SimulationSettings,
)
from experiments.console.log import log_info
from experiments.console.options import OptionValues, get_option_values
from experiments.console.parser import Parser
from experiments.errors import InputError
from experiments.io.letor.sidecars import find_position_file, find_sidecar_files
from experiments.io.settings import ReadSettings
from experiments.settings.rankers import RANKER_SETTINGS
from experiments.storage.model_file import validate_model_path

HELD_OUT_TITLE = (
    "On the held-out queries. They also selected the epoch, so confirm a close result with "
    "`clicks evaluate` on a new log."
)


def add_arguments(parser: Parser) -> None:
    add_experiment_arguments(parser, "naive,ips,dla,labels; with --model, ips; or any ranker")
    model_help = "train and save one model; --data is a table of features, positions and clicks"
    parser.add_argument("--model", metavar="MODEL_FILE", help=model_help)
    parser.add_settings(OfflineSettings, IpsSettings, title="training")
    skip = get_option_values(EstimatorSettings).keys() - {"estimator"}
    parser.add_settings(EstimatorSettings, skip=skip, title="evaluating the model of --model")
    parser.add_settings(*RANKER_SETTINGS, title="additional rankers (docs/rankers.md)")
    parser.add_settings(SimulationSettings, title="simulating a log from judged data")
    parser.add_settings(ReadSettings, LogColumns, title="reading the data")


def run(values: OptionValues) -> None:
    as_json, algorithm, values = (
        values.pop("json"),
        values.pop("algo"),
        select_given_options(values),
    )
    if "model" in values:
        _train_model(values, algorithm, as_json)
        return
    has_click_labels = str(values.get("label")).lower() in DEFAULT_NAMES["click"]
    has_positions = "data" in values and find_position_file(values["data"])
    log_options = values.keys() & {"estimator", *get_option_values(LogColumns)}
    if has_click_labels or has_positions or log_options:
        raise InputError("to train on a log of real clicks, name the output file with --model")
    if "logger" in values:  # The saved config must work from any directory.
        values["logger"] = os.path.abspath(values["logger"])
    from experiments.clicks import studies

    result = studies.learn(algorithm=algorithm, **values)
    print(json.dumps(result.to_dict()) if as_json else result)


def _train_model(values: OptionValues, algorithm: str | None, as_json: bool) -> None:
    if "data" not in values:
        raise InputError("--model needs --data, a table of features, positions and clicks")
    path, data, force, _ = map(values.pop, ("model", "data", "force", "command"))
    inputs = [data, *find_sidecar_files(data), values.pop("config", None)]
    validate_model_path(path, "ranking", inputs=inputs, force=force)
    from experiments.clicks import own_log

    model = own_log.train(data, algorithm, **values)
    model.save(path, force=force)
    log_info(f"saved {path}: {model.algo}, epoch {model.settings['best_epoch']}")
    keys = ("examination", "examination_intervals", "held_out")
    report = {"model": path, "algo": model.algo} | {key: model.settings[key] for key in keys}
    sections = [format_examination(report["examination"], report["examination_intervals"])]
    if report["held_out"]:
        sections += [HELD_OUT_TITLE, format_evaluation(report["held_out"])]
    print(json.dumps(report | {"settings": model.settings}) if as_json else "\n\n".join(sections))
