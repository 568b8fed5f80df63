"""`diversity rank`: cross-validate the rankers, and save their runs and models."""

import io
import json
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from experiments.console.log import log_warning
from experiments.console.options import OptionValues, get_option_values, pop_settings
from experiments.console.parser import Parser, format_config
from experiments.diversity.commands.evaluate import add_metric_arguments
from experiments.diversity.metrics import MetricSettings
from experiments.diversity.runs import format_run_scores
from experiments.diversity.settings import (
    DaletorSettings,
    Mo4srdSettings,
    RankSettings,
    TrainingSettings,
)
from experiments.errors import InputError
from experiments.io.settings import ReadSettings
from experiments.settings.training import ExperimentSettings
from experiments.storage.model_file import write_model
from experiments.storage.outputs import OutputDirectory

if TYPE_CHECKING:
    from experiments.diversity.collection import Collection
    from experiments.harness.results import ExperimentResult
    from experiments.training import Learner

OUTPUT_KIND = "diversity result"
MODEL_FILE, RUN_FILE = "{algo}/fold{fold}.npz", "{algo}.run"


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    parser.add_settings(RankSettings)
    add_metric_arguments(parser)
    parser.add_argument("--out", metavar="DIR", help="save the runs, models and results")
    parser.add_common_flags("json", "force", "config")
    parser.add_settings(TrainingSettings, DaletorSettings, Mo4srdSettings, title="training")
    parser.add_settings(ReadSettings, skip=["negative_labels"], title="reading rows of features")


def run(values: OptionValues) -> None:
    """Cross-validate, save the outputs if `--out` is given, and print the summary."""
    from experiments.diversity.collection import contains_texts, load_collection
    from experiments.diversity.cross_validation import cross_validate
    from experiments.diversity.rankers import select_rankers
    from experiments.diversity.summary import format_summary, summarize_result
    from experiments.diversity.top_ten import TopTenComparison

    output_path, force, as_json, _ = map(values.pop, ("out", "force", "json", "config"))
    settings, read_settings = pop_settings(RankSettings, values), pop_settings(ReadSettings, values)
    metric_settings = pop_settings(MetricSettings, values)
    uses_texts = settings.data is None or contains_texts(settings.data)
    rankers = select_rankers(settings.algo, uses_texts, metric_settings.alpha, **values)
    collection = load_collection(settings.data, settings.qrels, settings.fold, read_settings)
    if collection.folds.synthetic:
        log_warning("this runs on synthetic data")
    judged_test_topics = collection.judgments.keys() & collection.list_test_topics()
    if settings.show is not None and settings.show not in judged_test_topics:
        raise InputError(f"show: no judged test topic has the id {settings.show!r}")

    directory = None if output_path is None else OutputDirectory(Path(output_path), OUTPUT_KIND)
    with directory.lock() if directory else nullcontext():
        if directory:
            names = _list_output_files(settings.algo, list(collection.folds.splits))
            directory.validate_replace_all(
                names, inputs=[settings.data, settings.qrels], force=force
            )
        experiment_settings = ExperimentSettings().resolve_holdout(values)
        result = cross_validate(collection, rankers, metric_settings, experiment_settings)
        summary = summarize_result(result, metric_settings)
        top_ten = TopTenComparison.create(collection, result, metric_settings, settings.show)
        if directory:
            config = get_option_values(settings) | get_option_values(metric_settings)
            config |= _get_training_options(rankers, list(values))
            config |= {name: v for name, v in get_option_values(read_settings).items() if v}
            config |= {n: os.path.abspath(config[n]) for n in ("data", "qrels") if config[n]}
            contents = {
                "config.toml": format_config(config),
                "results.json": json.dumps(summary, indent=1) + "\n",
                "top-ten.html": top_ten.to_html(),
            }
            directory.replace_all(contents | _serialize_runs(collection, result, settings.algo))
    if as_json:
        print(json.dumps(summary))
        return
    use_color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(f"{format_summary(summary, metric_settings)}\n\n{top_ten.to_text(use_color)}")


def _list_output_files(algorithms: Sequence[str], folds: Sequence[int]) -> list[str]:
    return [
        *("config.toml", "results.json", "top-ten.html"),
        *(RUN_FILE.format(algo=algo) for algo in algorithms),
        *(MODEL_FILE.format(algo=algo, fold=fold) for algo in algorithms for fold in folds),
    ]


def _get_training_options(rankers: Sequence[Learner], names: Sequence[str]) -> OptionValues:
    """Return the value of each of the options `names` that one of the `rankers` uses."""
    return {
        name: value
        for ranker in rankers
        for name, value in get_option_values(ranker).items()
        if name in names
    }


def _serialize_runs(
    collection: Collection, result: ExperimentResult, algorithms: Sequence[str]
) -> dict[str, str | bytes]:
    """Return each algorithm's TREC run and each fold's model, by file name."""
    from experiments.diversity.rankers import MODEL_KIND

    contents: dict[str, str | bytes] = {}
    for algo in algorithms:
        scores = collection.collect_test_scores(result[algo])
        contents[RUN_FILE.format(algo=algo)] = format_run_scores(scores, algo)
        for fold_run in result[algo].folds:
            assert fold_run.model
            write_model(buffer := io.BytesIO(), MODEL_KIND, *fold_run.model.serialize())
            contents[MODEL_FILE.format(algo=algo, fold=fold_run.fold)] = buffer.getvalue()
    return contents
