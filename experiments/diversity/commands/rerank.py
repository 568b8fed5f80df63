"""`diversity rerank`: rank new lists with a saved model. No judgments are read."""

import json
import sys
from pathlib import Path

import numpy as np

from experiments.console.options import OptionValues, get_option_values, pop_settings
from experiments.console.parser import Parser
from experiments.diversity import ambient
from experiments.diversity.runs import create_run_scores, format_run_scores, rank_documents
from experiments.errors import InputError
from experiments.io.settings import ReadSettings
from experiments.io.trec import RUN_KIND
from experiments.storage.outputs import validate_output_path, write_output


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("model", metavar="MODEL_FILE", help="a model that `rank --out` saved")
    add("data", metavar="DATA", help="a LETOR file, a table, or a directory of ranked texts")
    add("--out", metavar="FILE", help="write the run to this file instead of standard output")
    parser.add_common_flags("json", "force")
    parser.add_settings(ReadSettings, skip=["negative_labels"], title="reading rows of features")


def run(values: OptionValues) -> None:
    """Score the lists, and print or save their run."""
    from experiments.diversity.collection import reject_read_options
    from experiments.diversity.rankers import is_text_model, load_model
    from experiments.diversity.text_features import create_text_dataset

    data, output_path, read_settings = (
        values["data"],
        values["out"],
        pop_settings(ReadSettings, values),
    )
    if output_path is not None:
        text_files = [ambient.find_file(Path(data), name) for name in ambient.COLUMNS_BY_FILE]
        inputs = [values["model"], data, *text_files]
        validate_output_path(output_path, RUN_KIND, inputs=inputs, force=values["force"])
    model = load_model(values["model"])
    Path(data).stat()  # Raises FileNotFoundError, which is clearer than the errors below.
    if is_text_model(model):
        if not Path(data).is_dir():
            raise InputError(
                f"{data}: this model reranks a directory of topics.txt and results.txt"
            )
        reject_read_options(read_settings)
        dataset = create_text_dataset(ambient.read_result_lists(Path(data)))
    elif Path(data).is_dir():
        raise InputError(f"{data}: this model reranks a file of features")
    else:
        dataset = model.read(data, keep_comments=True, **get_option_values(read_settings))

    row_scores = model.score_dataset(dataset, data)
    source_ranks = np.argsort(np.argsort(dataset.get_source_rows()))  # Inverts `to_source_order`.
    scores = create_run_scores(
        dataset.qids, dataset.lengths, dataset.get_document_ids(), row_scores[source_ranks]
    )
    if output_path is not None:
        write_output(output_path, RUN_KIND, format_run_scores(scores, model.algo))
    if values["json"]:
        rankings = {topic: rank_documents(documents) for topic, documents in scores.items()}
        print(json.dumps({"algo": model.algo, "rankings": rankings}))
    elif output_path is None:
        sys.stdout.write(format_run_scores(scores, model.algo))
