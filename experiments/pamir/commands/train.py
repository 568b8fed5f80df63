"""`pamir train`: the original tool's trainImg2."""

import json
import time
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING

from experiments.console.log import log_info, log_warning
from experiments.console.options import OptionValues, iter_options, pop_settings
from experiments.console.parser import Parser
from experiments.errors import InputError
from experiments.pamir.commands.arguments import MATRIX_HELP, get_matrix_paths, require_scipy
from experiments.pamir.settings import PamirSettings, TrainCommandSettings
from experiments.storage.model_file import validate_model_path
from experiments.storage.outputs import validate_output_path, write_output

if TYPE_CHECKING:
    from experiments.pamir.model import PamirModel
    from experiments.pamir.task import RetrievalTask

MEASURE_FILE_INTERVAL = 1.0  # Seconds between writes, so that an interrupted run keeps its metrics.


def add_arguments(parser: Parser) -> None:
    def add_original_flag(name: str, metavar: str, help_text: str) -> None:
        spellings = f"-{name}", f"--{name}", f"--{name.replace('_', '-')}"
        parser.add_argument(*spellings, metavar=metavar, help=help_text)

    settings = PamirSettings, TrainCommandSettings
    option_help = {name: option.help for item in settings for name, option, _ in iter_options(item)}
    for matrix, help_text in MATRIX_HELP.items():
        parser.add_argument(f"train_{matrix}_f", help=help_text)
        add_original_flag(f"valid_{matrix}_f", "FILE", f"for validation: {help_text}")
    parser.add_argument("c", metavar="C", help=option_help["c"])
    parser.add_argument("iterations", metavar="n_iter", help=option_help["iterations"])
    model_help = "the output file for the best model on validation, or else the last"
    parser.add_argument("model_file", help=model_help)
    add_original_flag("measure_file", "FILE", "the output file for the validation metrics")
    add_original_flag("measure_freq", "N", option_help["measure_freq"])
    parser.add_settings(*settings)
    parser.add_common_flags("json", "force", "config")


def run(values: OptionValues) -> None:
    settings = pop_settings(PamirSettings, values)
    options = pop_settings(TrainCommandSettings, values)
    model_path, measure_path = values["model_file"], values["measure_file"]
    validation_paths = get_matrix_paths(values, "valid")
    if settings.gamma is not None and settings.kernel != "rbf":
        raise InputError("--gamma applies only to the RBF kernel; add --kernel rbf")
    if any([*validation_paths, measure_path, options.measure_freq]) and not all(validation_paths):
        raise InputError(
            "validation needs all three of -valid_query_f, -valid_image_f and -valid_relevance_f"
        )
    require_scipy()
    from experiments.pamir import training
    from experiments.pamir.measures import MEASURE_FILE_KIND, format_metrics
    from experiments.pamir.model import MODEL_KIND
    from experiments.pamir.task import RetrievalTask
    from experiments.pamir.weighting import Weighting, has_unit_rows

    task = RetrievalTask.from_files(*get_matrix_paths(values, "train"))
    validation = RetrievalTask.from_files(*validation_paths) if all(validation_paths) else None
    if validation:
        validation.validate_columns(task, "the training files")
    training.validate_task_size(task, settings.kernel)
    inputs, force = [*task.names, *validation_paths, values["config"]], values["force"]
    validate_model_path(model_path, MODEL_KIND, inputs=inputs, force=force)
    if measure_path:
        inputs.append(model_path)
        validate_output_path(measure_path, MEASURE_FILE_KIND, inputs=inputs, force=force)
    if not options.tfidf and not (has_unit_rows(task.queries) and has_unit_rows(task.images)):
        log_warning("rows without unit norm are used as given; if they are counts, add --tfidf")

    weighting = Weighting.from_counts(task.queries, task.images) if options.tfidf else None
    if validation:
        interval = options.measure_freq or max(1, settings.iterations // 10)
        checkpoints = training.iter_checkpoints(task, settings, interval, weighting)
        model, metrics = _select_best_checkpoint(checkpoints, validation, measure_path)
    else:
        model, metrics = training.train_model(task, settings, weighting), {}
    model.save(model_path)
    if values["json"]:
        report = {"model": model_path, "settings": asdict(model.settings), "validation": metrics}
        print(json.dumps(report))
        return
    print(f"saved {model_path}: {model.settings}")
    if metrics:
        print(f"on validation: {format_metrics(metrics)}")


def _select_best_checkpoint(
    checkpoints: Iterable[PamirModel], validation: RetrievalTask, measure_path: str | None
) -> tuple[PamirModel, dict[str, float]]:
    """Evaluate and log every checkpoint. Return the one with the highest AvgP, and its metrics."""
    from experiments.pamir.measures import MEASURE_FILE_KIND, format_measure_file, format_metrics
    from experiments.training.early_stopping import BestSoFar

    history: list[dict[str, float]] = []
    tracker: BestSoFar[PamirModel] = BestSoFar()
    last_write_time = time.monotonic()
    for model in checkpoints:
        metrics = {"iteration": model.settings.iterations} | validation.evaluate_model(model)
        log_info(f"iteration {metrics['iteration']:,}: {format_metrics(metrics)}")
        history.append(metrics)
        tracker.offer(model, metrics["avgp"])
        if measure_path and time.monotonic() > last_write_time + MEASURE_FILE_INTERVAL:
            write_output(measure_path, MEASURE_FILE_KIND, format_measure_file(history))
            last_write_time = time.monotonic()
    if measure_path:
        write_output(measure_path, MEASURE_FILE_KIND, format_measure_file(history))
    return tracker.model, history[tracker.epoch - 1]
