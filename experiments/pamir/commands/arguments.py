"""The arguments that several of PAMIR's commands share."""

from pathlib import Path
from typing import TYPE_CHECKING

from experiments.console.log import log_warning
from experiments.console.options import OptionValues
from experiments.extras import import_extra

if TYPE_CHECKING:
    from experiments.pamir.corpus import Corpus

CORPUS_HELP = "a directory with Corel5k's *train*.arff and *test*.arff (default: synthetic data)"
MATRIX_HELP = {
    "query": "queries x words",
    "image": "images x blobs",
    "relevance": "queries x images, of 0 and 1",
}


def require_scipy() -> None:
    """Raise `MissingExtraError` without SciPy. Call it before importing PAMIR's other modules."""
    import_extra("scipy.sparse", "pamir")


def get_matrix_paths(values: OptionValues, split: str) -> list[str]:
    """Return the query, image and relevance files of `split`: "train", "valid" or "test"."""
    return [values[f"{split}_{matrix}_f"] for matrix in MATRIX_HELP]


def load_corpus(directory: str | None) -> tuple[Corpus, list[Path]]:
    """Return the corpus in `directory` and its files, or the synthetic corpus for None."""
    from experiments.pamir.corel import find_arff_files, load_corel
    from experiments.pamir.synthetic import synthetic_corpus

    if directory is None:
        log_warning("no data is given, so a small synthetic collection is used")
        return synthetic_corpus(), []
    return load_corel(directory), find_arff_files(directory)
