"""`pamir test`: the original tool's testImg2."""

import json
from dataclasses import replace

from experiments.console.log import log_warning
from experiments.console.options import OptionValues, pop_settings
from experiments.console.parser import Parser
from experiments.pamir.commands.arguments import MATRIX_HELP, get_matrix_paths, require_scipy
from experiments.pamir.settings import ScoringSettings
from experiments.storage.outputs import validate_output_path, write_output


def add_arguments(parser: Parser) -> None:
    for matrix, help_text in MATRIX_HELP.items():
        parser.add_argument(f"test_{matrix}_f", help=help_text)
    parser.add_argument("measure_file", help="the output file for the metrics")
    parser.add_argument("model_file", help="from `train` or `corel`; Torch3 models are not read")
    parser.add_settings(ScoringSettings)
    parser.add_common_flags("json", "force")


def run(values: OptionValues) -> None:
    row_type = pop_settings(ScoringSettings, values).rows
    require_scipy()
    from experiments.pamir.measures import MEASURE_FILE_KIND, format_measure_file, format_metrics
    from experiments.pamir.model import PamirModel
    from experiments.pamir.task import RetrievalTask

    model_path, measure_path = values["model_file"], values["measure_file"]
    model = PamirModel.load(model_path)
    task = RetrievalTask.from_files(*get_matrix_paths(values, "test"))
    inputs = [*task.names, model_path]
    validate_output_path(measure_path, MEASURE_FILE_KIND, inputs=inputs, force=values["force"])
    task.validate_columns(model, f"the model {model_path}")
    model.validate_row_type(task.images, row_type)
    if row_type == "weighted":
        model = replace(model, weighting=None)
    metrics = {"iteration": model.settings.iterations} | task.evaluate_model(model)
    write_output(measure_path, MEASURE_FILE_KIND, format_measure_file([metrics]))
    if skipped_count := task.queries.shape[0] - metrics["queries"]:
        log_warning(f"queries skipped because they have no relevant image: {skipped_count:,}")
    if values["json"]:
        print(json.dumps(metrics | {"synthetic_model": model.synthetic}))
    else:
        print(format_metrics(metrics) + (" (a model of SYNTHETIC data)" if model.synthetic else ""))
