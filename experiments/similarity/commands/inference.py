"""What `embed` and `search` share: their arguments, and loading the model."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from experiments.console.log import log_warning
from experiments.console.parser import Parser
from experiments.similarity.dependencies import require_search_libraries

if TYPE_CHECKING:
    from experiments.similarity.model_file import LoadedModel

MODEL_HELP = "a model.npz, or a pretrained text encoder: a Hugging Face name or a directory"
ITEMS_HELP = "documents as .jsonl; a file of texts, one per line; images; or an ARFF file"


def add_model_arguments(parser: Parser, items_help: str = ITEMS_HELP) -> None:
    """Add the positional arguments for the model and the items."""
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("items", type=Path, metavar="ITEMS", help=items_help)


def load_inference_model(source: str) -> LoadedModel:
    """Load a model, and warn if it is synthetic. Call it before importing the other modules."""
    require_search_libraries()
    from experiments.similarity.loading import load_named_model

    loaded = load_named_model(source)
    if "jax" in sys.modules:  # The dispatcher leaves JAX alone, as the n-gram model never needs it.
        from experiments.training.compiling import keep_programs

        keep_programs()
    if loaded.synthetic:
        log_warning(f"{source} was trained on SYNTHETIC data")
    return loaded
