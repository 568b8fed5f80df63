"""`pamir export`: a corpus as the weighted matrices that `train` and `test` read."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from experiments.console.options import OptionValues, get_option_values, pop_settings
from experiments.console.parser import Parser, format_config
from experiments.pamir.commands.arguments import CORPUS_HELP, load_corpus, require_scipy
from experiments.pamir.settings import ExportSettings
from experiments.storage.outputs import OutputDirectory

if TYPE_CHECKING:
    from experiments.pamir.corpus import Corpus


def add_arguments(parser: Parser) -> None:
    parser.add_argument("dir", nargs="?", metavar="DIR", help=CORPUS_HELP)
    parser.add_argument("--out", required=True, metavar="DIR", help="the output directory")
    parser.add_settings(ExportSettings)
    parser.add_common_flags("json", "force", "config")


def run(values: OptionValues) -> None:
    settings = pop_settings(ExportSettings, values)
    require_scipy()
    corpus, corpus_paths = load_corpus(values["dir"])
    config = {"dir": values["dir"] and Path(values["dir"]).resolve()} | get_option_values(settings)
    contents = _serialize_matrices(corpus, settings) | {
        "words.txt": "".join(f"{column}\t{word}\n" for column, word in enumerate(corpus.words)),
        "config.toml": format_config(config, "For: hw3 pamir export"),
    }
    output = OutputDirectory(Path(values["out"]), "PAMIR export")
    output.validate(contents, inputs=corpus_paths, force=values["force"])
    for name, content in contents.items():
        output.write(name, content)
    if values["json"]:
        paths = [str(output.path / name) for name in contents]
        print(json.dumps({"files": paths, "synthetic": corpus.synthetic}))
    else:
        label = " of SYNTHETIC data" if corpus.synthetic else ""
        print(f"wrote {len(contents)} files{label} to {values['out']}")


def _serialize_matrices(corpus: Corpus, settings: ExportSettings) -> dict[str, bytes]:
    """Return the contents of the nine matrix files, by file name."""
    from experiments.pamir.corpus import drop_test_images, split_collection
    from experiments.pamir.matrices import serialize_matrix
    from experiments.pamir.task import RetrievalTask
    from experiments.pamir.weighting import Weighting

    train, validation = split_collection(drop_test_images(corpus).train, settings.seed)
    weighting = Weighting.from_counts(train.captions, train.pictures)
    matrices = {}
    for split, collection in {"train": train, "valid": validation, "test": corpus.test}.items():
        task = RetrievalTask.from_collection(collection, f"the {split} split")
        matrices[f"{split}_query"] = weighting.transform_queries(task.queries)
        matrices[f"{split}_image"] = weighting.transform_images(task.images)
        matrices[f"{split}_relevance"] = task.relevance
    return {
        f"{name}.{settings.format}": serialize_matrix(matrix, as_npz=settings.format == "npz")
        for name, matrix in matrices.items()
    }
