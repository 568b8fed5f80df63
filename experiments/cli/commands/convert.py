"""`convert`: writes ranking data as a memory-mapped dataset."""

import json

from experiments.console.log import log_info
from experiments.console.options import OptionValues
from experiments.console.parser import Parser
from experiments.data.folds import FoldedDataset
from experiments.io.conversion import convert_dataset
from experiments.io.settings import TrainingReadSettings


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "data", metavar="DATA", help="a LETOR file, a table or a directory of folds"
    )
    parser.add_argument("output_directory", metavar="OUTPUT_DIR", help="use it in place of DATA")
    parser.add_common_flags("json", "force")
    parser.add_settings(TrainingReadSettings, title="reading the data")


def run(values: OptionValues) -> None:
    """Convert the data, and report its size."""
    as_json, directory = values.pop("json"), values["output_directory"]
    data = convert_dataset(**values)
    dataset, folds = (
        (data.dataset, sorted(data.splits)) if isinstance(data, FoldedDataset) else (data, [])
    )
    counts = {
        "queries": len(dataset),
        "documents": dataset.row_count,
        "features": dataset.feature_count,
    }
    log_info(f"wrote {directory}: " + ", ".join(f"{n:,} {noun}" for noun, n in counts.items()))
    if as_json:
        print(json.dumps({"directory": directory, **counts, "folds": folds}))
