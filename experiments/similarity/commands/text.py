"""`similarity text`: train a text encoder on labelled pairs."""

from functools import partial
from pathlib import Path

from experiments.console.options import OptionValues, get_option_values, pop_settings
from experiments.console.parser import Parser
from experiments.extras import import_extra
from experiments.similarity.commands.experiment import (
    ExperimentOutput,
    add_output_arguments,
    create_settings,
    format_defaults,
    format_report,
    reject_flags,
)
from experiments.similarity.dependencies import require_training_libraries
from experiments.similarity.settings import LSTM_DEFAULTS, PairTableSettings, TextSettings

SUMMARY = "{train:,} training, {dev:,} dev and {test:,} test pairs; {test_texts:,} test texts"
RETRIEVAL_COLUMNS = {
    "retrieval.recall_at_1": "Recall@1",
    "retrieval.recall_at_10": "Recall@10",
    "retrieval.mrr": "MRR",
}
LABELLED_COLUMNS = {"labelled.auc": "AUC, labels", "labelled.accuracy": "accuracy"}
RANDOM_COLUMNS = {"random.auc": "AUC, random", "random.accuracy": "accuracy"}


def add_arguments(parser: Parser) -> None:
    data_help = "a directory of train, dev and test files, or one file"
    parser.add_argument("data", nargs="?", type=Path, metavar="PATH", help=data_help)
    vectors_help = "initialize from a word2vec or GloVe text file"
    parser.add_argument("--word-vectors", type=Path, metavar="FILE", help=vectors_help)
    parser.add_settings(PairTableSettings, TextSettings)
    add_output_arguments(parser)
    parser.epilog = f"For the BiLSTM, the defaults become {format_defaults(LSTM_DEFAULTS)}."


def run(values: OptionValues) -> None:
    is_lstm = TextSettings(loss=values["loss"] or TextSettings.loss).loss != "softmax"
    settings = create_settings(TextSettings, values, LSTM_DEFAULTS if is_lstm else {})
    table_settings = pop_settings(PairTableSettings, dict(values))
    require_training_libraries()
    if values["out"]:
        import_extra("matplotlib", "similarity")
    from experiments.similarity.text.experiment import run_text_experiment
    from experiments.similarity.text.pair_files import load_pair_dataset
    from experiments.similarity.text.plot import plot_learning_curves
    from experiments.similarity.text.synthetic import generate_pair_dataset

    if values["data"]:
        dataset = load_pair_dataset(values["data"], table_settings, settings.seed)
    else:
        reason = "applies to a file of pairs, and none is given"
        reject_flags(values, get_option_values(PairTableSettings), reason)
        dataset = generate_pair_dataset()
    output = ExperimentOutput("text", values, settings, "auc.png")
    output.validate_paths([*dataset.paths, values["word_vectors"]])
    model, report = run_text_experiment(dataset, settings, values["word_vectors"])
    labelled_columns = {} if report["auc"] is None else LABELLED_COLUMNS
    text = format_report(report, SUMMARY, RETRIEVAL_COLUMNS | labelled_columns | RANDOM_COLUMNS)
    output.write_results(model, report, text, partial(plot_learning_curves, report))
