"""`pamir corel`: the paper's comparison of PAMIR with its baselines."""

import json

from experiments.console.options import OptionValues, pop_settings
from experiments.console.parser import Parser
from experiments.pamir.commands.arguments import CORPUS_HELP, load_corpus, require_scipy
from experiments.pamir.settings import KERNELS, ComparisonSettings
from experiments.storage.model_file import validate_model_path


def add_arguments(parser: Parser) -> None:
    parser.add_argument("dir", nargs="?", metavar="DIR", help=CORPUS_HELP)
    parser.add_argument("--model", metavar="FILE", help="save the model chosen on validation")
    parser.add_settings(ComparisonSettings)
    parser.add_common_flags("json", "force", "config")


def run(values: OptionValues) -> None:
    settings, model_path = pop_settings(ComparisonSettings, values), values["model"]
    require_scipy()
    from experiments.pamir.comparison import compare_methods, format_report
    from experiments.pamir.model import MODEL_KIND

    corpus, corpus_paths = load_corpus(values["dir"])
    if model_path:
        inputs = [*corpus_paths, values["config"]]
        validate_model_path(model_path, MODEL_KIND, inputs=inputs, force=values["force"])
    kernels = [settings.kernel] if settings.kernel else KERNELS
    model, report = compare_methods(corpus, kernels, settings.baselines, settings.seed)
    if model_path:
        model.save(model_path)
    print(json.dumps(report) if values["json"] else format_report(report))
